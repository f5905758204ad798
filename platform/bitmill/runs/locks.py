"""Locks on files, which a holder that dies gives up."""

import fcntl
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from bitmill.config.errors import InputError
from bitmill.runs.files import writing_to

WAIT_SECONDS = 1.0
"""Long enough to sit out another process's `is_locked`."""


@contextmanager
def locked(file: Path, busy: Callable[[], str], seconds: float = WAIT_SECONDS) -> Iterator[None]:
    """`busy` says who else holds it."""
    with ExitStack() as held:
        with writing_to(file.parent):
            try:
                held.enter_context(FileLock(file, timeout=seconds))
            except Timeout:
                raise InputError(f"{busy()}. Wait for it, or stop it.") from None
        yield


def is_locked(file: Path) -> bool:
    """Writes nothing, so it also works in a folder that is read-only."""
    try:
        with file.open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return False
