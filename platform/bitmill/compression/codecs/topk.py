"""Top-k sparsification."""

from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from bitmill.compression.arrays import Array, Payload, float_bytes
from bitmill.compression.codec import BadMessage, read_floats
from bitmill.compression.codecs.sparsifier import Sparsifier
from bitmill.compression.kernels import cpu_kernels, kernels_for, packed_bytes


class TopK(Sparsifier):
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
        return 4 * kept + packed_bytes(kept, width)

    def encode_flat(self, gradient: Array, key: int) -> bytes:
        (kept, width), kernels = self._kept_and_width(len(gradient)), kernels_for(gradient)
        positions = kernels.largest(gradient, kept)
        return float_bytes(kernels.take(gradient, positions)) + cpu_kernels().pack(positions, width)

    def add_decoded(self, payload: Payload, weight: float, total: Array) -> None:
        kept, width = self._kept_and_width(len(total))
        positions = cpu_kernels().unpack(payload[4 * kept :], kept, width).astype(np.int64)
        if positions[-1] >= len(total) or (positions[1:] <= positions[:-1]).any():
            raise BadMessage("its top-k positions are out of order or out of range")
        kernels_for(total).add_at(positions, read_floats(payload, kept, "values") * weight, total)
