"""Fetching a data set's files."""

import hashlib
import http.client
import logging
import tarfile
import tempfile
import urllib.request
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from bitmill.config.errors import InputError
from bitmill.data.cache import short_hash
from bitmill.runs.files import replacing

_TIMEOUT_SECONDS = 30

log = logging.getLogger(__name__)


def download(target: Path, md5: str, mirrors: Iterable[str]) -> None:
    """Take `target`'s name from the first mirror that serves it whole. A broken transfer leaves no file."""
    lock = FileLock(Path(tempfile.gettempdir(), f"bitmill-{short_hash(target.absolute())}.lock"))
    with ExitStack() as held:
        # A node's workers may all find the data absent at once. Without the lock, it is only fetched twice.
        with suppress(OSError):
            held.enter_context(lock)
        if not target.is_file():
            _fetch(target, md5, mirrors)


def _fetch(target: Path, md5: str, mirrors: Iterable[str]) -> None:
    failures = []
    for url in (mirror + target.name for mirror in mirrors):
        log.info("Downloading %s to %s", url, target.parent)
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response, replacing(target) as file:
                digest = hashlib.md5(usedforsecurity=False)
                while chunk := response.read(1 << 20):
                    digest.update(chunk)
                    file.write(chunk)
                if digest.hexdigest() != md5:
                    raise OSError("the checksum is wrong")
            return
        except (OSError, http.client.HTTPException) as error:
            failures.append(f"\n  {url}: {error}")
    remedy = "\nSet data.root to a folder that holds the data set's files."
    raise InputError(f"{target} is absent, and downloading failed:{''.join(failures)}{remedy}", "data.root")


def download_and_unpack(root: Path, url: str, md5: str) -> None:
    """Unpack the archive's one folder into `root`. It appears there whole or not at all."""
    mirror, _, name = url.rpartition("/")
    archive = root / name
    download(archive, md5, [f"{mirror}/"])
    try:
        with tempfile.TemporaryDirectory(prefix=".unpacking-", dir=root) as scratch:
            with tarfile.open(archive) as content:
                content.extraction_filter = getattr(tarfile, "data_filter", None)  # From Python 3.11.4.
                content.extractall(scratch)
            for folder in Path(scratch).iterdir():
                if not (root / folder.name).exists():
                    folder.rename(root / folder.name)
    except (OSError, EOFError, tarfile.TarError) as error:
        raise InputError(f"cannot unpack {archive}: {error}.", "data.root") from None


def as_published(name: str) -> Any:
    """torchvision's class for the data set, which has its addresses and checksums."""
    import torchvision  # Slow to import.

    return getattr(torchvision.datasets, name)


def unpacked_files(root: Path, name: str, *layouts: Sequence[str]) -> list[Path]:
    """Those of a data set that is published as one archive. A layout is its folder, and then its files."""
    if (files := _find_files(root, layouts)) is None:
        published = as_published(name.upper())
        download_and_unpack(root, published.url, published.tgz_md5)
        if (files := _find_files(root, layouts)) is None:
            raise InputError(f"the archive in {root} does not hold {name}.", "data.root")
    return files


def _find_files(root: Path, layouts: Iterable[Sequence[str]]) -> list[Path] | None:
    """From the first folder that has any of them. That folder must have all."""
    for own, *names in layouts:
        for folder in (root / own, root):
            if not (missing := [name for name in names if not (folder / name).is_file()]):
                return [folder / name for name in names]
            if len(missing) < len(names):
                raise lacking(folder, missing)
    return None


def lacking(folder: Path, names: Iterable[str]) -> InputError:
    return InputError(f"{folder} holds part of the data set, and lacks {', '.join(names)}.", "data.root")
