"""The files that a plug-in declares. Their content counts in the run's id, and their paths do not."""

import hashlib
from functools import lru_cache
from pathlib import Path
from typing import Any

from bitmill.config.errors import InputError


def hash_files(paths: Any, key: str) -> tuple[str, ...]:
    """`paths` is an argument's value: an absolute path, a list of them, or None."""
    return tuple(_hash_file(Path(each), key) for each in ([paths] if isinstance(paths, str) else paths or ()))


def _hash_file(file: Path, key: str) -> str:
    try:
        status = file.stat()
        if not file.is_file():
            raise InputError(f"{file} is not a file. Name each file, in a list.", key)
        return _digest(file, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}.", key) from None


@lru_cache(maxsize=1024)
def _digest(file: Path, *stamp: int) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
