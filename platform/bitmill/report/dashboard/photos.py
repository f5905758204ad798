"""Thumbnails of the photos that a run refers to, read where they lie."""

import hashlib
import os
import stat
from functools import lru_cache
from pathlib import Path

from bitmill.data.pictures.decode import BadImage, decode
from bitmill.data.pictures.thumbnail import THUMBNAIL_SIDE, thumbnail
from bitmill.runs.details_file import Photo

_CHANGED = {"absence": "The photo has changed since"}


def shown(photo: Photo) -> dict[str, str]:
    """Its `thumbnail`, or the reason for its `absence`.

    Only a file with the recorded content is shown, so a run folder from someone else can name none
    that they do not already have.
    """
    try:
        status = Path(photo["file"]).stat()
        if not stat.S_ISREG(status.st_mode) or status.st_size != photo["bytes"]:
            return _CHANGED
        ends = photo.get("value_range")
        return _read(
            photo["file"], status.st_ctime_ns, photo["sha256"], ends, photo.get("background", "white")
        )
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return {"absence": "The photo is gone"}
    except (OSError, BadImage):
        return {"absence": "The photo cannot be read"}


@lru_cache(maxsize=256)  # The page asks every two seconds.
def _read(
    file: str, changed: int, sha256: str, value_range: tuple[float, float] | None, background: str
) -> dict[str, str]:
    with Path(file).open("rb") as stream:
        # In pieces first, since the name may be that of any large file.
        if (
            not os.fstat(stream.fileno()).st_size
            or hashlib.file_digest(stream, "sha256").hexdigest() != sha256
        ):
            return _CHANGED
        stream.seek(0)
        pixels, _ = decode(
            stream, 3, shorter_side=THUMBNAIL_SIDE, value_range=value_range, background=background
        )
    return {"thumbnail": thumbnail(pixels)}
