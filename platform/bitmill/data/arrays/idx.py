"""The IDX file format of MNIST and its relatives."""

import gzip
import math
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bitmill.data.arrays.split import damaged

_GZIP_MAGIC = b"\x1f\x8b"
_UNSIGNED_BYTES = b"\x00\x00\x08"


def read_idx(path: Path, dimensions: int) -> NDArray[np.uint8]:
    """An array of bytes. Compression is told by content, since browsers unzip files without renaming."""
    try:
        content = path.read_bytes()
        if content.startswith(_GZIP_MAGIC):
            content = gzip.decompress(content)
    except (OSError, EOFError, zlib.error) as error:
        raise damaged(path, f"cannot be read ({error})") from None
    header = 4 + 4 * dimensions
    if len(content) < header or content[:4] != _UNSIGNED_BYTES + bytes([dimensions]):
        raise damaged(path, f"is not an IDX file of {'labels' if dimensions == 1 else 'images'}")
    shape = np.frombuffer(content, ">u4", dimensions, offset=4).tolist()
    if len(content) - header != math.prod(shape):
        raise damaged(
            path, f"holds {len(content) - header:,} values where its header promises {math.prod(shape):,}"
        )
    if not math.prod(shape):
        raise damaged(path, "is empty")
    return np.frombuffer(content, np.uint8, offset=header).reshape(shape).copy()
