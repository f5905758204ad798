"""Rising positions as Golomb-Rice codes of their gaps.

A gap g >= 1 is counted from -1. Its code is (g - 1) >> b ones, a zero, and the lowest b bits of g - 1.
Bits are packed least significant first.
"""

import math

import numpy as np
from numba import int64
from numpy.typing import NDArray

from bitmill.compression.arrays import Payload
from bitmill.compression.kernels.packing import octets_of
from bitmill.compression.kernels.selection import Positions
from bitmill.jit import kernel


def remainder_bits(count: int, size: int) -> int:
    """The b that suits `count` positions spread at random over `size`."""
    if count >= size:
        return 0
    return max(0, 1 + math.floor(math.log2(math.log(0.618) / math.log1p(-count / size))))


@kernel
def _write(positions: Positions, width: int, octets: NDArray[np.uint8]) -> int:
    """Returns how many bytes it wrote."""
    pending, filled, written, last = 0, 0, 0, -1
    for position in positions:
        skipped, last = position - last - 1, position
        ones = skipped >> width
        while ones + filled >= 8:
            octets[written] = (pending | 0xFF << filled) & 0xFF
            written, ones, pending, filled = written + 1, ones - (8 - filled), 0, 0
        pending |= ((1 << ones) - 1 | (skipped & (1 << width) - 1) << ones + 1) << filled
        filled += ones + 1 + width
        while filled >= 8:
            octets[written] = pending & 0xFF
            written, pending, filled = written + 1, pending >> 8, filled - 8
    octets[written] = pending
    return written + (filled > 0)


@kernel
def _read(octets: NDArray[np.uint8], width: int, size: int, positions: Positions) -> bool:
    """Returns whether the bytes are exactly the code of that many positions below `size`."""
    pending, filled, read, last = 0, 0, 0, -1
    for place in range(len(positions)):
        while True:
            while filled <= width and read < len(octets):
                pending, filled, read = pending | int64(octets[read]) << filled, filled + 8, read + 1
            if filled <= width or last >= size:
                return False
            is_one, pending, filled = pending & 1, pending >> 1, filled - 1
            if not is_one:
                break
            last += 1 << width
        last += 1 + (pending & (1 << width) - 1)
        positions[place], pending, filled = last, pending >> width, filled - width
    return last < size and read == len(octets) and pending == 0


def encode_gaps(positions: Positions, size: int) -> bytes:
    """The positions rise, and are below `size`."""
    width = remainder_bits(len(positions), size)
    octets = np.empty((len(positions) * (width + 1) + (size >> width)) // 8 + 1, np.uint8)
    return octets[: _write(np.require(positions, np.int64, ("C", "W")), width, octets)].tobytes()


def decode_gaps(payload: Payload, count: int, size: int) -> Positions | None:
    """None if no `count` positions have this code."""
    positions = np.empty(count, np.int64)
    return positions if _read(octets_of(payload), remainder_bits(count, size), size, positions) else None
