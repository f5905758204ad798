"""Top-k sparsification."""

from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from bitmill.compression.codec import BadMessage, Codec, Vector
from bitmill.compression.packing import Payload, pack, packed_bytes, unpack

_FLOAT_BYTES = 4


class TopK(Codec):
    """The entries of largest magnitude, as float32 values and packed positions.

    The payload holds k values, then their rising positions at ceil(log2(size)) bits each.
    Of equal magnitudes, the earlier is kept.
    """

    name: ClassVar[str] = "topk"

    ratio: Annotated[float, Field(ge=1)] = 256.0
    """Keep one entry in this many, and at least one. It counts entries, not bytes."""

    def _kept_and_width(self, size: int) -> tuple[int, int]:
        return max(1, int(size / self.ratio)), max(1, (size - 1).bit_length())

    def payload_bytes(self, size: int) -> int:
        kept, width = self._kept_and_width(size)
        return _FLOAT_BYTES * kept + packed_bytes(kept, width)

    def encode(self, gradient: Vector) -> bytes:
        kept, width = self._kept_and_width(gradient.size)
        magnitudes = np.abs(gradient)
        threshold = np.partition(magnitudes, -kept)[-kept]
        positions = np.flatnonzero(magnitudes >= threshold)
        if surplus := len(positions) - kept:
            positions = np.delete(positions, np.flatnonzero(magnitudes[positions] == threshold)[-surplus:])
        return gradient[positions].astype("<f4").tobytes() + pack(positions, width)

    def add_decoded(self, payload: Payload, weight: float, total: Vector) -> None:
        kept, width = self._kept_and_width(total.size)
        positions = unpack(payload[_FLOAT_BYTES * kept :], kept, width)
        if positions[-1] >= total.size or (np.diff(positions) <= 0).any():
            raise BadMessage("its top-k positions are out of order or out of range")
        total[positions] += np.float32(weight) * np.frombuffer(payload, "<f4", kept)
