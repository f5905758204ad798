"""What is kept on this machine between runs: downloads, and what is slow to work out about the data."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from bitmill.runs.files import replacing

_HASH_BYTES = 32


def data_home() -> Path:
    """Where downloads and caches go."""
    return Path(os.environ.get("BITMILL_DATA") or "~/.cache/bitmill").expanduser()


def short_hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode(errors="backslashreplace")).hexdigest()[:16]


def stamp(paths: Sequence[str]) -> str:
    """Changes when a file is added, removed, renamed, rewritten or made readable."""
    digest = hashlib.sha256()
    for path in paths:
        digest.update(os.fsencode(path))
        with suppress(OSError):  # A broken link is reported by the inspection.
            status = os.stat(path)  # noqa: PTH116 (there may be millions)
            digest.update(f" {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}\n".encode())
    return digest.hexdigest()[:16]


@contextmanager
def cache_entry(subject: object, state: str, ending: str) -> Iterator[Path]:
    """The locked place of what is known of `subject` in this `state`: a file or a folder.

    Its earlier states are deleted, and so is what a crash left under such a name with a dot before it.
    """
    folder, prefix = data_home().absolute() / "cache", short_hash(subject)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / f"{prefix}{ending}.lock"):
        entry = folder / f"{prefix}-{state}{ending}"
        for stale in {*folder.glob(f"{prefix}-*{ending}"), *folder.glob(f".{prefix}-*{ending}.*")} - {entry}:
            if stale.is_dir():
                shutil.rmtree(stale)
            else:
                stale.unlink(missing_ok=True)
        yield entry


def kept(subject: object, state: str, ending: str, make: Callable[[], bytes]) -> bytes:
    """What `make` gives, from its entry if that is whole. A cache that cannot be written only costs time."""
    content = None
    with suppress(OSError), cache_entry(subject, state, ending) as file:
        stored = file.read_bytes() if file.is_file() else b""
        if hashlib.sha256(body := stored[:-_HASH_BYTES]).digest() == stored[-_HASH_BYTES:]:
            return body
        content = make()
        with replacing(file) as stream:
            stream.writelines((content, hashlib.sha256(content).digest()))
    return make() if content is None else content
