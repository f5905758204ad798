"""Rounding noise: a hash of a key and an entry's position, so that every device draws the same."""

import numpy as np
from numba import float32, int32, uint32

from bitmill.compression.arrays import Vector
from bitmill.data import keyed
from bitmill.jit import kernel

MULTIPLIERS = (0x7FEB352D, 0x846CA68B)
"""Those of Wellons's 32-bit integer hash, lowbias32."""


def halves(key: int) -> tuple[int, int]:
    return divmod(keyed.derive("noise", key), 2**32)  # Hashed, since similar halves give related noise.


@kernel
def fill_with_noise(noise: Vector, first_position: int, low_key: int, high_key: int) -> None:
    # numba widens all integer arithmetic to 64 bits. The casts keep it in 32-bit vector lanes.
    for place in range(len(noise)):
        bits = uint32(first_position + low_key + place)
        bits = uint32(uint32(bits ^ (bits >> uint32(16))) * uint32(MULTIPLIERS[0]))
        bits = uint32(bits ^ (bits >> uint32(15)) ^ uint32(high_key))
        bits = uint32(bits * uint32(MULTIPLIERS[1]))
        noise[place] = float32(int32(bits >> uint32(8))) * float32(2.0**-24)


def uniform(key: int, count: int) -> Vector:
    """In [0, 1)."""
    noise = np.empty(count, np.float32)
    fill_with_noise(noise, 0, *halves(key))
    return noise
