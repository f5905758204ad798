"""What federated users keep between their rounds: one file for each user and round, never changed.

`last.pt` names the files that it needs, so a checkpoint writes only what has changed since the one before.
"""

import zlib
from collections import OrderedDict
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
from torch import Tensor

from bitmill.config.errors import InputError
from bitmill.runs.attempt import Attempt
from bitmill.runs.checkpoints import retraining_advice
from bitmill.runs.folder import RunFolder


def users_folder(folder: RunFolder) -> Path:
    return folder.checkpoint_file("last").with_name("users")


class Version(NamedTuple):
    round: int
    checksum: int


class UserFiles:
    """Every worker has one, with the same `versions`. Only the leader deletes."""

    def __init__(self, attempt: Attempt, memory_bytes: float, is_durable: bool) -> None:
        self._attempt, self._memory_bytes, self._is_durable = attempt, memory_bytes, is_durable
        self.versions: dict[int, Version] = {}
        self._recent: OrderedDict[int, tuple[Version, bytes]] = OrderedDict()
        self.bytes_in_memory = 0
        self._replaced: list[tuple[int, Path]] = []
        """Files, each with the last step whose checkpoint may name it."""
        self._committed_step = 0

    def _file(self, user: int, version: Version) -> Path:
        return users_folder(self._attempt.folder) / f"{user}-{version.round}.safetensors"

    def read(self, user: int) -> dict[str, Tensor]:
        """Empty for a user who has not yet taken part."""
        if (version := self.versions.get(user)) is None:
            return {}
        held, content = self._recent.pop(user, (None, b""))
        self.bytes_in_memory -= len(content)
        if held != version:
            file = self._file(user, version)
            if not file.is_file() or zlib.crc32(content := file.read_bytes()) != version.checksum:
                raise _lost(file)
        return safetensors.torch.load(content)

    def write(self, user: int, number: int, tensors: dict[str, Tensor]) -> Version:
        """It counts once all workers have passed it to `record`."""
        content = safetensors.torch.save(
            {name: each.detach().cpu().contiguous() for name, each in tensors.items()}
        )
        version = Version(number, zlib.crc32(content))
        self._attempt.write(self._file(user, version), content, self._is_durable)
        self._recent[user] = version, content
        self.bytes_in_memory += len(content)
        while self.bytes_in_memory > self._memory_bytes:
            self.bytes_in_memory -= len(self._recent.popitem(last=False)[1][1])
        return version

    def record(self, user: int, version: Version, deletes: bool) -> None:
        if deletes and user in self.versions:
            self._replaced.append((version.round, self._file(user, self.versions[user])))
        self.versions[user] = version

    def after_commit(self, step: int) -> None:
        """Deletes what neither this checkpoint nor the one before it names."""
        self._attempt.verify()
        for file in (file for last, file in self._replaced if last < self._committed_step):
            file.unlink(missing_ok=True)
        self._replaced = [each for each in self._replaced if each[0] >= self._committed_step]
        self._committed_step = step

    def tidy(self, step: int) -> None:
        """As an attempt starts from that step, with its checkpoint's `versions`."""
        needed = {self._file(*each) for each in self.versions.items()}
        present = set(users_folder(self._attempt.folder).glob("*-*.safetensors"))
        if absent := needed - present:
            raise _lost(min(absent))
        self._committed_step = step
        for file in present - needed:  # Of rounds that were lost, or else for the checkpoint before.
            if (number := file.stem.partition("-")[2]).isdecimal() and int(number) < step:
                self._replaced.append((step - 1, file))
            else:
                file.unlink()


def _lost(file: Path) -> InputError:
    problem = f"{file} is damaged or gone, and its user cannot go on without it."
    return InputError(f"{problem} {retraining_advice(file.parents[2])}")
