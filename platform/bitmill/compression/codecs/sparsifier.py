"""What the codecs that keep the largest entries share."""

from abc import abstractmethod

import numpy as np

from bitmill.compression.arrays import Array, Payload, Vector
from bitmill.compression.codec import BadMessage, Codec
from bitmill.compression.kernels import cpu_kernels, kernels_for, packed_bytes


class Sparsifier(Codec):
    """Keeps about one entry in `ratio`: those of largest magnitude, and of equal ones the earlier.

    The payload holds their values, then their rising positions: at ceil(log2(size)) bits each, or as
    Golomb-Rice codes of their gaps.
    """

    ratio: float

    @abstractmethod
    def kept(self, size: int) -> int: ...

    @property
    @abstractmethod
    def codes_gaps(self) -> bool: ...

    @abstractmethod
    def value_bytes(self, kept: int) -> int: ...

    @abstractmethod
    def encode_values(self, values: Vector) -> bytes: ...

    @abstractmethod
    def decode_values(self, payload: Payload, kept: int) -> Vector: ...

    def payload_bytes(self, size: int) -> int | None:
        kept = self.kept(size)
        return None if self.codes_gaps else self.value_bytes(kept) + packed_bytes(kept, _position_bits(size))

    def encode_flat(self, gradient: Array, key: int) -> bytes:
        size = len(gradient)
        positions, entries = kernels_for(gradient).largest(gradient, self.kept(size))
        values = self.encode_values(entries)
        if self.codes_gaps:
            return values + cpu_kernels().encode_gaps(positions, size)
        return values + cpu_kernels().pack(positions, _position_bits(size))

    def add_decoded(self, payload: Payload, weight: float, total: Array) -> None:
        size, view = len(total), memoryview(payload)
        kept = self.kept(size)
        start = self.value_bytes(kept)
        # The positions come first: a payload that holds them is long enough for the values.
        if self.codes_gaps:
            if (positions := cpu_kernels().decode_gaps(view[start:], kept, size)) is None:
                raise BadMessage(f"its {len(view):,} bytes do not code {kept:,} positions among {size:,}")
        else:
            positions = cpu_kernels().unpack(view[start:], kept, _position_bits(size)).astype(np.int64)
            if positions[-1] >= size or (positions[1:] <= positions[:-1]).any():
                raise BadMessage("its top-k positions are out of order or out of range")
        kernels_for(total).add_entries(positions, self.decode_values(view[:start], kept) * weight, total)


def _position_bits(size: int) -> int:
    return max(1, (size - 1).bit_length())
