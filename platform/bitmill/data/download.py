"""Fetching a data set's files."""

import hashlib
import http.client
import logging
import urllib.request
from collections.abc import Iterable
from pathlib import Path

from bitmill.config.errors import InputError
from bitmill.runs.files import replacing

_TIMEOUT_SECONDS = 30

log = logging.getLogger(__name__)


def download(target: Path, md5: str, mirrors: Iterable[str]) -> None:
    """Take `target`'s name from the first mirror that serves it whole. A broken transfer leaves no file."""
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
