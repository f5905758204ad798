"""`minimize.json`: what the searches of a name have frozen and confirmed, and the latest one's result."""

import heapq
from collections.abc import Collection
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, TypeAdapter, ValidationError

from bitmill.config.errors import InputError
from bitmill.runs.files import json_bytes, read_json, replacing, writing_to
from bitmill.runs.folder import FORMAT, require_known_format
from bitmill.runs.launch import Launch
from bitmill.runs.locks import is_locked, locked

MINIMIZE_FILE, SHEET_FILE = "minimize.json", "to-label.csv"

_LOCK_FILE = ".minimize.lock"
_SAMPLED_IMAGES = 1000


@dataclass(frozen=True)
class ImageSample:
    """Enough of a test split to know it again after some images came or went."""

    images: int
    hashes: Annotated[str, Field(pattern="^[0-9a-f]+( [0-9a-f]+)*$")]
    """The lowest of its images' hashes, which are a random sample."""

    @classmethod
    def of(cls, hashes: Collection[int]) -> Self:
        return cls(len(hashes), " ".join(f"{each:x}" for each in heapq.nsmallest(_SAMPLED_IMAGES, hashes)))

    def is_mostly(self, hashes: set[int]) -> bool:
        """Whether at least half of the smaller split is in the other."""
        sample = [int(each, 16) for each in self.hashes.split()]
        shared = self.images * sum(each in hashes for each in sample) / len(sample)
        return 0 < min(self.images, len(hashes)) <= 2 * shared


@dataclass(kw_only=True)
class MinimizeRecord:
    frozen: dict[str, list[str]] = field(default_factory=dict)
    """For each search, the settings that it confirms, in their order."""
    tolerances: dict[str, float | None] = field(default_factory=dict)
    """For each search for a file, the tolerance that was frozen with its list."""
    latencies: dict[str, dict[str, float | None]] = field(default_factory=dict)
    """For each search of a measured cost, such as latency, the figures of its runs by id."""
    confirmations: dict[str, str] = field(default_factory=dict)
    """For each claim that was ever put to the test, a hash of the test images."""
    samples: dict[str, ImageSample] = field(default_factory=dict)
    """For each such hash, where the source hashes its images one by one."""
    result: dict[str, Any] | None = None
    launch: Launch | None = None
    """How the search of that result was started."""

    @classmethod
    def parse(cls, content: dict[str, Any] | None, file: Path) -> "MinimizeRecord":
        if content and "format" in content:
            require_known_format(content, file)
        try:
            return TypeAdapter(cls).validate_python(content)
        except ValidationError:
            raise damaged(file) from None

    @classmethod
    def read(cls, home: Path) -> "MinimizeRecord":
        file = home / MINIMIZE_FILE
        return cls.parse(read_json(file), file) if file.exists() else cls()

    def add_confirmation(self, claim: str, tested_on: str, hashes: Collection[int]) -> None:
        self.confirmations[claim] = tested_on
        if hashes:
            self.samples[tested_on] = ImageSample.of(set(hashes))

    def write(self, home: Path) -> None:
        """What the file has gained meanwhile, from a mirror, is kept."""
        stored = self.read(home)
        self.frozen |= stored.frozen
        self.tolerances |= stored.tolerances
        self.latencies = stored.latencies | self.latencies
        self.confirmations |= stored.confirmations
        self.samples |= stored.samples
        self.result = self.result or stored.result
        with writing_to(home), replacing(home / MINIMIZE_FILE) as file:
            file.write(json_bytes({"format": FORMAT} | asdict(self)))


def damaged(file: Path, cause: str = "") -> InputError:
    remedy = "Restore it, or delete it: the runs are kept, but its confirmations are then not counted."
    return InputError(f"{file} is damaged{cause and ': '}{cause}. {remedy}")


def searching(home: Path) -> AbstractContextManager[None]:
    """One search of a name at a time, since they share the baseline's runs and the answer's files."""
    return locked(home / _LOCK_FILE, lambda: f"another search is at work in {home}")


def is_searching(home: Path) -> bool:
    return is_locked(home / _LOCK_FILE)


def count_confirmations(out: Path, tested_on: str, hashes: Collection[int]) -> int:
    """On mostly these images. Under all names, since renaming an experiment makes them no fresher."""
    found: dict[str, str] = {}
    samples: dict[str, ImageSample] = {}
    for file in out.glob(f"[!.]*/{MINIMIZE_FILE}"):
        with suppress(InputError):
            record = MinimizeRecord.read(file.parent)
            found |= record.confirmations
            samples |= record.samples
    ours = set(hashes)
    alike = {tested_on, *(key for key, sample in samples.items() if sample.is_mostly(ours))}
    return sum(each in alike for each in found.values())
