"""Entries as a sign and a level of their segment's scale, rounded and packed in one pass."""

import numpy as np
from numba import float32, int32, uint32, uint64
from numpy.typing import NDArray

from bitmill.compression.arrays import Payload, Vector
from bitmill.compression.kernels import level_width
from bitmill.compression.kernels.noise import fill_with_noise, halves
from bitmill.compression.kernels.packing import (
    CHUNK,
    Codes,
    leading_bytes,
    octets_of,
    pack_chunk,
    room_for,
    unpack_chunk,
)
from bitmill.jit import kernel


@kernel
def _spread(scales: Vector, segment: int, start: int, count: int, by_entry: Vector) -> None:
    """The scale of each entry of a chunk, so that the loops over it ignore segments."""
    for row in range(start // segment, (start + count - 1) // segment + 1):
        scale = scales[row]
        first, stop = max(0, row * segment - start), min(count, (row + 1) * segment - start)
        for place in range(uint64(first), uint64(stop)):
            by_entry[place] = scale


@kernel
def _encode(
    gradient: Vector,
    scales: Vector,
    segment: int,
    intervals: int,
    width: int,
    threshold: float,
    key: tuple[int, int],
    words: Codes,
) -> None:
    codes, spare = np.empty(CHUNK, np.uint32), np.empty(CHUNK, np.uint32)
    divisors, thresholds = np.empty(CHUNK, np.float32), np.full(CHUNK, threshold, np.float32)
    for start in range(0, len(gradient), CHUNK):
        part = gradient[start : start + CHUNK]
        _spread(scales, segment, start, len(part), divisors)
        if threshold < 0:
            fill_with_noise(thresholds, start, key[0], key[1])
        for place in range(len(part)):
            share = abs(part[place]) / divisors[place]
            exact = (share if share < 1 else float32(1)) * float32(intervals)
            level = int32(exact)
            level = int32(level + (exact - float32(level) > thresholds[place]))
            codes[place] = uint32(level << 1) | uint32(part[place] < 0)
        codes[len(part) :] = 0
        pack_chunk(codes, spare, width, words[start * width // 32 :])


@kernel
def _add(
    octets: NDArray[np.uint8], scales: Vector, segment: int, intervals: int, width: int, total: Vector
) -> int:
    first, second = np.empty(CHUNK + 2, np.uint32), np.empty(CHUNK + 2, np.uint32)
    factors, highest = np.empty(CHUNK, np.float32), int32(0)
    for start in range(0, len(total), CHUNK):
        part = total[start : start + CHUNK]
        codes = unpack_chunk(octets[start * width // 8 :], width, first, second)
        _spread(scales, segment, start, len(part), factors)
        for place in range(len(part)):
            level = int32(codes[place] >> uint32(1))
            magnitude = float32(level) / float32(intervals) * factors[place]
            part[place] += -magnitude if codes[place] & uint32(1) else magnitude
            highest = max(highest, level)
    return highest


def encode_levels(
    gradient: Vector, scales: Vector, segment: int, intervals: int, threshold: float | None, key: int
) -> bytes:
    """Each magnitude as a share of its scale, at most 1, in `intervals` steps.

    It is rounded up if its fraction is above the threshold or, without one, above keyed noise.
    """
    width = level_width(intervals)
    words, divisors = room_for(len(gradient), width), np.where(scales > 0, scales, np.float32(1))
    rounding = -1.0 if threshold is None else threshold
    _encode(gradient, divisors, segment, intervals, width, rounding, halves(key), words)
    return leading_bytes(words, len(gradient), width)


def add_levels(payload: Payload, scales: Vector, segment: int, intervals: int, total: Vector) -> int:
    """Returns the highest level that it met."""
    return _add(octets_of(payload), scales, segment, intervals, level_width(intervals), total)
