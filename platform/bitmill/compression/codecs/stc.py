"""Sparse ternary compression (Sattler and others)."""

import math
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from bitmill.compression.arrays import Payload, Vector, float_bytes
from bitmill.compression.codec import read_floats
from bitmill.compression.codecs.sparsifier import Sparsifier
from bitmill.compression.kernels import cpu_kernels, packed_bytes


class Stc(Sparsifier):
    """The entries of largest magnitude, as their mean magnitude, their signs and their coded gaps.

    A kept zero is sent as positive.
    """

    name: ClassVar[str] = "stc"
    wants_feedback: ClassVar[bool] = True

    ratio: Annotated[float, Field(ge=1)] = 400.0
    """Keep one entry in this many, rounded up. It counts entries, not bytes."""

    def kept(self, size: int) -> int:
        return math.ceil(size / self.ratio)

    @property
    def codes_gaps(self) -> bool:
        return True

    def value_bytes(self, kept: int) -> int:
        return 4 + packed_bytes(kept, 1)

    def encode_values(self, values: Vector) -> bytes:
        return float_bytes(np.abs(values).mean(dtype=np.float64)) + cpu_kernels().pack(values < 0, 1)

    def decode_values(self, payload: Payload, kept: int) -> Vector:
        [mean] = read_floats(payload, 1, "magnitudes", least=0)
        return np.where(cpu_kernels().unpack(payload[4:], kept, 1), -mean, mean)
