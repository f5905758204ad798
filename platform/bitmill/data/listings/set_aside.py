"""A folder that scans pass over, wherever it lies, so that it becomes no class, split or training image."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_folder: ContextVar[str | None] = ContextVar("set_aside", default=None)


@contextmanager
def setting_aside(folder: Path | None) -> Iterator[None]:
    token = _folder.set(os.path.realpath(folder) if folder else None)
    try:
        yield
    finally:
        _folder.reset(token)


def is_set_aside(entry: os.DirEntry[str]) -> bool:
    return (folder := _folder.get()) is not None and entry.is_dir() and os.path.realpath(entry) == folder


def lies_aside(image: str) -> bool:
    """For one that a label file names."""
    folder = _folder.get()
    return folder is not None and Path(image).parent.resolve().is_relative_to(folder)
