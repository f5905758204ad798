"""Choosing a few entries of a gradient, and changing only those."""

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from bitmill.compression.arrays import Vector
from bitmill.compression.kernels.segments import segment_maxima
from bitmill.jit import kernel

Positions = NDArray[np.int64]

_BLOCK = 32


@kernel
def _candidates(gradient: Vector, blocks: Positions, least: float) -> Positions:
    found, count = np.empty(len(blocks) * _BLOCK, np.int64), uint64(0)
    for block in blocks:
        for place in range(uint64(block * _BLOCK), uint64(min((block + 1) * _BLOCK, len(gradient)))):
            found[count] = place
            count += uint64(abs(gradient[place]) >= least)
    return found[:count]


def _largest_of(magnitudes: Vector, count: int) -> tuple[Positions, np.float32]:
    least = np.partition(magnitudes, -count)[-count]
    positions = np.flatnonzero(magnitudes >= least)
    if (surplus := len(positions) - count) > 0:
        positions = np.delete(positions, np.flatnonzero(magnitudes[positions] == least)[-surplus:])
    return positions, least


def largest(gradient: Vector, count: int) -> tuple[Positions, Vector]:
    """The entries of largest magnitude, as rising positions and values. Of equal ones, the earlier."""
    if count * _BLOCK > len(gradient):
        positions = _largest_of(np.abs(gradient), count)[0]
    else:  # They all lie in the `count` blocks with the largest maxima, and reach the least of those.
        candidates = _candidates(gradient, *_largest_of(segment_maxima(gradient, _BLOCK), count))
        positions = candidates[_largest_of(np.abs(gradient[candidates]), count)[0]]
    return positions, gradient[positions]


def add_entries(positions: Positions, values: Vector, total: Vector) -> None:
    """The positions are distinct."""
    total[positions] += values


def clear_where_sent(values: Vector, sent: Vector) -> None:
    values[sent != 0] = 0


@kernel
def distinct_positions(size: int, draws: NDArray[np.float64]) -> Positions:
    """A uniform subset with one member for each uniform draw, by Floyd's algorithm."""
    taken, positions = np.zeros(size // 8 + 1, np.uint8), np.empty(len(draws), np.int64)
    for place, draw in enumerate(draws):
        last = size - len(draws) + place
        chosen = min(int(draw * (last + 1)), last)
        positions[place] = chosen = last if taken[chosen >> 3] >> (chosen & 7) & 1 else chosen
        taken[chosen >> 3] |= 1 << (chosen & 7)
    return positions
