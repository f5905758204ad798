"""One number for each segment of a gradient. The last segment may be short."""

from typing import Literal

import numpy as np
from numba import float64, int32, uint64
from numpy.typing import NDArray

from bitmill.compression.arrays import Vector
from bitmill.jit import kernel, summing_kernel

Term = Literal["value", "magnitude", "square"]

MAGNITUDE_BITS = 0x7FFFFFFF
"""Without its sign, a float's bits are ordered as its magnitude is, and integer maxima are vectorised."""


@kernel
def _maxima(bits: NDArray[np.int32], segment: int, maxima: NDArray[np.int32]) -> None:
    for row in range(len(maxima)):
        largest = int32(0)
        for place in range(uint64(row * segment), uint64(min((row + 1) * segment, len(bits)))):
            largest = max(largest, int32(bits[place] & MAGNITUDE_BITS))
        maxima[row] = largest


@summing_kernel
def _sums(values: Vector, segment: int, power: int, signed: bool, sums: NDArray[np.float64]) -> None:
    for row in range(len(sums)):
        total = 0.0
        for place in range(uint64(row * segment), uint64(min((row + 1) * segment, len(values)))):
            value = float64(values[place] if signed else abs(values[place]))
            total += value * value if power == 2 else value
        sums[row] = total


def segment_maxima(gradient: Vector, segment: int) -> Vector:
    """Of the magnitudes."""
    maxima = np.empty(-(-len(gradient) // segment), np.float32)
    _maxima(gradient.view(np.int32), segment, maxima.view(np.int32))
    return maxima


def segment_sums(gradient: Vector, segment: int, term: Term) -> NDArray[np.float64]:
    sums = np.empty(-(-len(gradient) // segment))
    _sums(gradient, segment, 2 if term == "square" else 1, term == "value", sums)
    return sums
