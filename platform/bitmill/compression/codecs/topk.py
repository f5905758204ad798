"""Top-k sparsification."""

from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field, field_validator

from bitmill.compression.arrays import Payload, Vector, float_bytes
from bitmill.compression.codec import read_bounds, read_floats
from bitmill.compression.codecs.sparsifier import Sparsifier
from bitmill.compression.kernels import cpu_kernels, packed_bytes

_FLOAT_BITS = 32


class TopK(Sparsifier):
    """The entries of largest magnitude, as values and positions.

    Values of fewer than 32 bits are a sign (the lowest bit) and a level. The levels run evenly from the least
    kept magnitude to the greatest, which come first as float32. Rounding to the nearest moves no value by
    more than its own size, and leaves the greatest as it is, so the codec stays contractive.
    """

    name: ClassVar[str] = "topk"

    ratio: Annotated[float, Field(ge=1)] = 256.0
    """Keep one entry in this many, and at least one. It counts entries, not bytes."""
    positions: Literal["packed", "golomb"] = "packed"
    """`packed` takes ceil(log2(size)) bits each. `golomb` codes their gaps, in about log2(ratio) + 1.5."""
    value_bits: int = _FLOAT_BITS
    """The bits of each kept value, with its sign: 2 to 16, or 32 for plain float32."""

    @field_validator("value_bits")
    @classmethod
    def _is_a_width(cls, bits: int) -> int:
        if not (2 <= bits <= 16 or bits == _FLOAT_BITS):
            raise ValueError("must be from 2 to 16, or 32 for plain floats")
        return bits

    def kept(self, size: int) -> int:
        return max(1, int(size / self.ratio))

    @property
    def codes_gaps(self) -> bool:
        return self.positions == "golomb"

    @property
    def _intervals(self) -> int:
        return (1 << self.value_bits - 1) - 1

    def value_bytes(self, kept: int) -> int:
        return packed_bytes(kept, self.value_bits) + 8 * (self.value_bits != _FLOAT_BITS)

    def encode_values(self, values: Vector) -> bytes:
        if self.value_bits == _FLOAT_BITS:
            return float_bytes(values)
        magnitudes = np.abs(values).astype(np.float64)
        least, greatest = magnitudes.min(), magnitudes.max()
        levels = np.rint((magnitudes - least) / (greatest - least or 1) * self._intervals).astype(np.uint32)
        return float_bytes([least, greatest]) + cpu_kernels().pack(
            levels << 1 | (values < 0), self.value_bits
        )

    def decode_values(self, payload: Payload, kept: int) -> Vector:
        if self.value_bits == _FLOAT_BITS:
            return read_floats(payload, kept, "values")
        least, greatest = read_bounds(payload, floor=0)
        codes = cpu_kernels().unpack(payload[8:], kept, self.value_bits)
        magnitudes = least + (codes >> 1) / self._intervals * (greatest - least)
        return np.where(codes & 1, -magnitudes, magnitudes).astype(np.float32)
