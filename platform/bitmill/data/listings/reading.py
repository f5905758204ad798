"""Telling a folder's layout looks at the same files many times. Within one reading, each is read once."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar, cast

T = TypeVar("T")

_kept: ContextVar[dict[tuple[Hashable, tuple[Hashable, ...]], Any] | None] = ContextVar("kept", default=None)


@contextmanager
def one_reading() -> Iterator[None]:
    """Nothing is kept beyond the outermost, since the files may change."""
    outer = _kept.get()
    token = _kept.set({} if outer is None else outer)
    try:
        yield
    finally:
        _kept.reset(token)


def once(read: Callable[..., T], *arguments: Hashable) -> T:
    if (kept := _kept.get()) is None:
        return read(*arguments)
    if (key := (read, arguments)) not in kept:
        kept[key] = read(*arguments)
    return cast(T, kept[key])


def forget(file: Path) -> None:
    """What was read from it, by whatever path, since it has been written."""
    kept = _kept.get() or {}
    for read, arguments in [*kept]:
        if any(isinstance(each, Path) and each.name == file.name for each in arguments):
            del kept[read, arguments]
