"""`minimize.json`: what the searches of a name have frozen and confirmed, and the latest one's result."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import TypeAdapter, ValidationError

from bitmill.config.errors import InputError
from bitmill.runs.attempt import is_locked
from bitmill.runs.files import json_bytes, read_json, replacing
from bitmill.runs.folder import FORMAT, require_known_format

MINIMIZE_FILE = "minimize.json"

_LOCK_FILE = ".minimize.lock"
_LOCK_WAIT_SECONDS = 2


@dataclass(kw_only=True)
class MinimizeRecord:
    frozen: dict[str, list[str]] = field(default_factory=dict)
    """For each search, the settings that it confirms, in their order."""
    latencies: dict[str, dict[str, float | None]] = field(default_factory=dict)
    """For each search, the milliseconds of its runs, by id."""
    confirmations: dict[str, str] = field(default_factory=dict)
    """For each claim that was ever put to the test, a hash of the test images."""
    result: dict[str, Any] | None = None

    @classmethod
    def parse(cls, content: dict[str, Any] | None, file: Path) -> "MinimizeRecord":
        if content and "format" in content:
            require_known_format(content, file)
        try:
            return TypeAdapter(cls).validate_python(content)
        except ValidationError:
            remedy = (
                "Restore it, or delete it: the runs are kept, but its confirmations are then not counted."
            )
            raise InputError(f"{file} is damaged. {remedy}") from None

    @classmethod
    def read(cls, home: Path) -> "MinimizeRecord":
        file = home / MINIMIZE_FILE
        return cls.parse(read_json(file), file) if file.exists() else cls()

    def write(self, home: Path) -> None:
        """What the file has gained meanwhile, from a mirror, is kept."""
        stored = self.read(home)
        self.frozen |= stored.frozen
        self.latencies = stored.latencies | self.latencies
        self.confirmations |= stored.confirmations
        self.result = self.result or stored.result
        try:
            home.mkdir(parents=True, exist_ok=True)
            with replacing(home / MINIMIZE_FILE) as file:
                file.write(json_bytes({"format": FORMAT} | asdict(self)))
        except OSError as error:
            raise InputError(f"cannot write to {home}: {error.strerror}. Choose another --out.") from None


@contextmanager
def searching(home: Path) -> Iterator[None]:
    """One search of a name at a time, since they share the baseline's runs and the answer's files."""
    lock = FileLock(home / _LOCK_FILE, timeout=_LOCK_WAIT_SECONDS)
    try:
        home.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(f"another search is at work in {home}. Wait for it, or stop it.") from None
    except OSError as error:
        raise InputError(f"cannot write to {home}: {error.strerror}. Choose another --out.") from None
    try:
        yield
    finally:
        lock.release()


def is_searching(home: Path) -> bool:
    return is_locked(home / _LOCK_FILE)


def count_confirmations(out: Path, tested_on: str) -> int:
    """Under all names, since renaming an experiment makes its test images no fresher."""
    found: dict[str, str] = {}
    for file in out.glob(f"[!.]*/{MINIMIZE_FILE}"):
        with suppress(InputError):
            found |= MinimizeRecord.read(file.parent).confirmations
    return sum(each == tested_on for each in found.values())
