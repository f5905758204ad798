"""`sweep.json`: which runs make up the latest sweep of a name, and what its searches have decided."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from bitmill.config.errors import InputError
from bitmill.runs.files import json_bytes, read_json, replacing
from bitmill.runs.folder import FORMAT, require_known_format

SWEEP_FILE, BEST_FILE = "sweep.json", "best.yaml"
"""A sweep's own files, beside its runs' folders."""


class Member(TypedDict):
    id: str
    point: dict[str, Any]
    seed: int


class Verdict(TypedDict):
    rule: str
    """A hash of the scheduler that stopped the run. Under another, the verdict does not hold."""
    epoch: int


class DamagedSweepFile(InputError):
    pass


@dataclass(frozen=True, kw_only=True)
class SweepRecord:
    metric: str
    mode: Literal["max", "min"]
    baseline: str | None = None
    rungs: list[int] = field(default_factory=list)
    members: list[Member]
    searched: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By its first seed's id, every point that a searcher has suggested under this name."""
    stopped: dict[str, Verdict] = field(default_factory=dict)
    """By id, the runs that one of Tune's schedulers has stopped."""

    @classmethod
    def parse(cls, content: dict[str, Any] | None, file: Path) -> "SweepRecord":
        if content and "format" in content:
            require_known_format(content, file)
        try:
            return TypeAdapter(cls).validate_python(content)
        except ValidationError:
            raise DamagedSweepFile(f"{file} is damaged. Repeating the sweep writes it anew.") from None

    @classmethod
    def read(cls, home: Path) -> "SweepRecord | None":
        file = home / SWEEP_FILE
        return cls.parse(read_json(file), file) if file.exists() else None

    def with_decisions_of(self, other: "SweepRecord") -> Self:
        return replace(self, searched=other.searched | self.searched, stopped=other.stopped | self.stopped)

    def content(self) -> dict[str, Any]:
        return {"format": FORMAT} | asdict(self)

    def write(self, home: Path) -> None:
        try:
            home.mkdir(parents=True, exist_ok=True)
            with replacing(home / SWEEP_FILE) as file:
                file.write(json_bytes(self.content()))
        except OSError as error:
            raise InputError(f"cannot write to {home}: {error.strerror}. Choose another --out.") from None
