"""Writing files so that a reader, or a crash, never meets half of one."""

import errno
import json
import os
import uuid
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from bitmill.config.errors import InputError


@contextmanager
def replacing(
    path: Path, durable: bool = True, guard: Callable[[], None] | None = None
) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole. `guard` may raise to prevent that."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if guard:
            guard()
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Makes a folder under `--out`, and blames that option for what cannot be written."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}. Choose another --out.") from None


def is_whole_archive(file: Path | BinaryIO) -> bool:
    """Checkpoints are zip files. torch.load skips their checksums, and would load flipped bits."""
    try:
        with zipfile.ZipFile(file) as archive:
            return archive.testzip() is None
    except OSError as error:
        if error.errno not in (None, errno.ENOENT, errno.EINVAL):
            raise  # The fault is the disk's or the network's, and may pass.
    except Exception as error:
        if isinstance(error, MemoryError):
            raise
    return False


def json_bytes(value: Any, indent: int | None = 2) -> bytes:
    return (json.dumps(value, indent=indent, allow_nan=False) + "\n").encode()


def read_json(path: Path) -> dict[str, Any] | None:
    """The object in the file, or None if the file is absent or holds something else."""
    try:
        value = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        return None
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG):
            return None
        raise
    return value if isinstance(value, dict) else None
