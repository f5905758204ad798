"""Where a split's pictures come from: their files, or a decoded copy on disk."""

import io
import os
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bitmill.config.errors import InputError
from bitmill.data.cache import cache_entry, data_home
from bitmill.data.images import Framing
from bitmill.data.keyed import Indices
from bitmill.data.pictures.decode import Pixels
from bitmill.data.pictures.framing import decode_for, resize
from bitmill.data.pictures.inspection import content_hash
from bitmill.data.progress import in_parallel
from bitmill.runs.files import replacing

_CHECK_BYTES = 4


@dataclass(frozen=True, eq=False)
class FileStore:
    encoded_paths: NDArray[np.bytes_]
    """One array, not a list: a forked loader process would slowly copy a list by counting references."""
    sizes: NDArray[np.int32]
    hashes: NDArray[np.uint64]
    framing: Framing
    max_pixels: int

    def paths(self, rows: Indices) -> list[str]:
        return list(map(os.fsdecode, self.encoded_paths[rows]))

    def picture(self, row: int, shorter_side: float) -> Pixels:
        """The bytes that are decoded are those of the run's id, or no step is taken with them."""
        path = Path(os.fsdecode(self.encoded_paths[row]))
        try:
            content = path.read_bytes()
        except OSError as error:
            raise InputError(
                f"{path} cannot be read: {error.strerror}. It has changed since it was checked.", "data"
            ) from None
        if content_hash(content) != self.hashes[row]:
            problem = f"{path} is not used, as it has changed since it was checked."
            raise InputError(
                f"{problem} Restore it to continue this run. With the new file it is another run.", "data"
            )
        return decode_for(io.BytesIO(content), self.framing, self.max_pixels, shorter_side)[0]


class DecodedStore:
    """All pictures in one memory-mapped file, shrunk to the shorter side that validation needs.

    Processes on one machine share its pages, and the operating system evicts them as it must.
    A checksum follows each picture, since hashing all of a large file would delay every start.
    """

    def __init__(self, files: FileStore, subject: object, state: str) -> None:
        self.paths, self._files, framing = files.paths, files, files.framing
        self.sizes = cached_sizes(files.sizes, framing)
        lengths = self.sizes.prod(1, np.int64) * framing.shape[0] + _CHECK_BYTES
        self._offsets = np.concatenate([[0], np.cumsum(lengths)])
        try:
            with cache_entry(subject, state, ".pixels") as self._file:
                if not self._file.exists() or self._file.stat().st_size != self._offsets[-1]:
                    with replacing(self._file) as stream:
                        stream.writelines(in_parallel(self._record, len(self.sizes), "Caching"))
                self._map()
        except OSError as error:
            problem = f"cannot write {self._offsets[-1] / 1e9:.1f} GB to {data_home()}: {error.strerror}."
            raise InputError(f"{problem} BITMILL_DATA names another folder.", "data.cache") from None

    def _record(self, row: int) -> bytes:
        (height, width), framing = self.sizes[row].tolist(), self._files.framing
        pixels = resize(self._files.picture(row, framing.resize), height, width, framing.interpolation)
        return (content := pixels.tobytes()) + _checksum(content, row)

    def _map(self) -> None:
        self._pixels = np.asarray(np.memmap(self._file, np.uint8, "r"))

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_pixels"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._map()

    def picture(self, row: int, shorter_side: float) -> Pixels:
        record = self._pixels[self._offsets[row] : self._offsets[row + 1]]
        if _checksum(record[:-_CHECK_BYTES].data, row) != record[-_CHECK_BYTES:].tobytes():
            record = np.frombuffer(self._record(row), np.uint8)
            # In place, since other processes have the file mapped. They would write the same bytes.
            with suppress(OSError), self._file.open("r+b") as stream:
                stream.seek(self._offsets[row])
                stream.write(record.data)
        return record[:-_CHECK_BYTES].reshape(*self.sizes[row], -1)


def cached_sizes(sizes: NDArray[np.int32], framing: Framing) -> NDArray[np.int32]:
    """Rounded down as in `plain_view`, so that validation sees the same pixels, but for long strips."""
    if framing.view == "whole":
        return np.full(sizes.shape, framing.shape[1:], np.int32)
    shorter = sizes.min(1, keepdims=True).astype(np.int64)
    return (sizes * np.minimum(shorter, framing.resize) // shorter).astype(np.int32)


def _checksum(pixels: bytes | memoryview, row: int) -> bytes:
    return zlib.crc32(pixels, int(row)).to_bytes(_CHECK_BYTES, "little")
