"""`sweep.json`: which runs make up the latest sweep of a name, and what its searches have decided."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

from filelock import FileLock
from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from bitmill.config.errors import InputError
from bitmill.runs.files import json_bytes, read_json, replacing, writing_to
from bitmill.runs.folder import FORMAT, require_known_format
from bitmill.runs.launch import Launch
from bitmill.runs.locks import WAIT_SECONDS, is_locked

SWEEP_FILE, BEST_FILE = "sweep.json", "best.yaml"
"""A sweep's own files, beside its runs' folders."""
_LOCK_FILE = ".sweep.lock"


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
    stops_early: bool = False
    """If so, a point's other seeds run only once its first has finished."""
    eliminated: list[str] | None = None
    """The runs that early stopping has ended for good. The first release did not say."""
    planned_points: int | None = None
    """How many points a searcher is to suggest."""
    sampled: list[str] = field(default_factory=list)
    """The keys whose values are drawn from a distribution. Earlier releases did not say."""
    deadline: float | None = None
    """When `max_minutes` ends its command, in seconds since 1970."""
    launch: Launch | None = None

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
        with writing_to(home), replacing(home / SWEEP_FILE) as file:
            file.write(json_bytes(self.content()))


@contextmanager
def sweeping(home: Path) -> Iterator[None]:
    """Tells readers that a command is at work. It shuts no other out, since each run has its own lock."""
    with ExitStack() as held:
        with suppress(OSError):  # Its Timeout is one too.
            held.enter_context(FileLock(home / _LOCK_FILE, timeout=WAIT_SECONDS))
        yield


def is_sweeping(home: Path) -> bool:
    return is_locked(home / _LOCK_FILE)
