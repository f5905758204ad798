"""The right to write to a run folder.

A command holds the folder's lock and takes the next attempt number. Its workers carry that number
and check it before each commit, so workers that outlive their command cannot write.
"""

import os
import socket
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from bitmill.runs.files import json_bytes, read_json, replacing, writing_to
from bitmill.runs.folder import RunFolder, Summary
from bitmill.runs.locks import WAIT_SECONDS, is_locked, locked
from bitmill.runs.provenance import now
from bitmill.runs.replaced import place_aside


class Superseded(RuntimeError):
    """This process no longer has the right to write to its run folder."""


@dataclass(frozen=True)
class Attempt:
    folder: RunFolder
    number: int
    token: str
    """Tells apart equal numbers, which a folder has again after `--fresh`."""

    def verify(self) -> None:
        holder = read_json(self.folder.attempt_file)
        if holder is None:
            host = socket.gethostname()
            raise Superseded(f"{host} cannot see {self.folder.path}. On a cluster, --out must be shared.")
        if holder.get("token") != self.token:
            raise Superseded(f"another launch has taken over {self.folder.path}.")

    def renewed(self) -> "Attempt":
        """The next one, under the same lock. This one's workers can then no longer write."""
        self.verify()
        return _next_attempt(self.folder)

    def replacing(
        self, path: Path, durable: bool = True, keep_as: Path | None = None
    ) -> AbstractContextManager[BinaryIO]:
        """The file that it replaces gets the name `keep_as`."""
        self.verify()
        path.parent.mkdir(parents=True, exist_ok=True)

        def guard() -> None:
            self.verify()
            if keep_as and path.exists():
                keep_as.unlink(missing_ok=True)
                try:
                    keep_as.hardlink_to(path)  # So `path` is never absent.
                except OSError:
                    path.replace(keep_as)

        return replacing(path, durable, guard)

    def write(self, path: Path, content: bytes, durable: bool = True) -> None:
        with self.replacing(path, durable) as file:
            file.write(content)

    def update_summary(self, **changes: Any) -> Summary:
        summary = (self.folder.summary() or {}) | changes | {"updated": now()}
        self.write(self.folder.summary_file, json_bytes(summary))
        return summary


def _locked(folder: RunFolder, seconds: float = WAIT_SECONDS) -> AbstractContextManager[None]:
    def busy() -> str:
        holder = read_json(folder.attempt_file) or {}
        pid, host, since = (holder.get(key, "?") for key in ("pid", "host", "since"))
        return f"{folder.path} is being trained by process {pid} on {host} since {since}"

    return locked(folder.lock_file, busy, seconds)


@contextmanager
def claim(folder: RunFolder, waits: bool = False) -> Iterator[Attempt]:
    """Hold the folder. If it `waits`, another holder is no error. A holder that dies frees the lock."""
    with _locked(folder, -1 if waits else WAIT_SECONDS):
        with writing_to(folder.path):
            attempt = _next_attempt(folder)
        yield attempt


def _next_attempt(folder: RunFolder) -> Attempt:
    for leftover in (folder.progress_file, *folder.path.glob("**/.*.partial")):
        leftover.unlink(missing_ok=True)
    attempt = Attempt(folder, (read_json(folder.attempt_file) or {}).get("number", 0) + 1, uuid.uuid4().hex)
    holder = {"pid": os.getpid(), "host": socket.gethostname(), "since": now()}
    with replacing(folder.attempt_file) as file:
        file.write(json_bytes({"number": attempt.number, "token": attempt.token} | holder))
    return attempt


def is_held(folder: RunFolder) -> bool:
    return is_locked(folder.lock_file)


def attempts_under(out: Path) -> dict[RunFolder, object]:
    """The latest attempt's token for each run of an out folder. Each claim changes it."""
    tokens: dict[RunFolder, object] = {}
    for file in out.glob("[!.]*/[!.]*/attempt.json"):
        with suppress(OSError):
            tokens[RunFolder(file.parent)] = (read_json(file) or {}).get("token")
    return tokens


def set_aside(folder: RunFolder) -> Path | None:
    """Move an existing run out of the way, and say where to."""
    if not folder.path.exists():
        return None
    with _locked(folder):
        folder.path.rename(target := place_aside(folder.path.parent, folder.id))
    return target
