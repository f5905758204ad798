"""Segments as multiples of a codebook's rows. The last segment is padded with zeros."""

from collections.abc import Iterator

import numpy as np
from numba import float64, int32, uint64
from numpy.typing import NDArray

from bitmill.compression.arrays import Vector, one_blas_thread
from bitmill.compression.kernels.packing import Codes
from bitmill.compression.kernels.segments import MAGNITUDE_BITS
from bitmill.jit import kernel

Matrix = NDArray[np.float32]

# The scores of a chunk of segments are searched while they are still in the processor's cache.
_SCORES_AT_ONCE = 65536


def _scores(gradient: Vector, rows: Matrix) -> Iterator[tuple[slice, Matrix]]:
    """The products of some segments with all rows."""
    segment, columns = rows.shape[1], np.ascontiguousarray(rows.T)
    scores = np.empty((max(8, _SCORES_AT_ONCE // len(rows)), len(rows)), np.float32)
    for start in range(0, len(gradient), len(scores) * segment):
        part = gradient[start : start + len(scores) * segment]
        segments = (np.pad(part, (0, -len(part) % segment)) if len(part) % segment else part).reshape(
            -1, segment
        )
        span = slice(start // segment, start // segment + len(segments))
        yield span, np.matmul(segments, columns, out=scores[: len(segments)])


@kernel
def _pick_best(scores: Matrix, indices: Codes, coefficients: Vector) -> None:
    bits, count = scores.view(np.int32), scores.shape[1]
    for row in range(len(scores)):
        # Two integer reductions are vectorised, and an argmax is not.
        largest, first = int32(0), int32(count)
        for column in range(count):
            largest = max(largest, int32(bits[row, column] & MAGNITUDE_BITS))
        for column in range(count):
            is_largest = int32(bits[row, column] & MAGNITUDE_BITS) == largest
            first = min(first, int32(column) if is_largest else int32(count))
        indices[row], coefficients[row] = first, scores[row, first]


@kernel
def _pick_at_random(scores: Matrix, draws: Vector, indices: Codes, coefficients: Vector) -> None:
    running = np.empty(scores.shape[1])
    for row in range(len(scores)):
        total = 0.0
        for column in range(len(running)):
            total += float64(abs(scores[row, column]))
            running[column] = total
        passed = np.searchsorted(running, draws[row] * total, "right")
        chosen = min(passed, len(running) - 1) if total > 0 else 0
        indices[row], coefficients[row] = chosen, -total if scores[row, chosen] < 0 else total


def choose_codewords(gradient: Vector, rows: Matrix, draws: Vector | None) -> tuple[Codes, Vector]:
    """For each segment, a row and a coefficient.

    Without draws: the first row whose product with it has the largest magnitude, and that product.
    With them: a row drawn in proportion to those magnitudes, and their sum with that row's sign.
    """
    count = -(-len(gradient) // rows.shape[1])
    indices, coefficients = np.empty(count, np.uint32), np.empty(count, np.float32)
    with one_blas_thread():
        for span, scores in _scores(gradient, rows):
            if draws is None:
                _pick_best(scores, indices[span], coefficients[span])
            else:
                _pick_at_random(scores, draws[span], indices[span], coefficients[span])
    return indices, coefficients


@kernel
def add_codewords(indices: Codes, coefficients: Vector, codebook: Matrix, total: Vector) -> None:
    segment = codebook.shape[1]
    for row in range(len(indices)):
        start, index, coefficient = uint64(row * segment), indices[row], coefficients[row]
        for place in range(uint64(min(segment, len(total) - row * segment))):
            total[start + place] += coefficient * codebook[index, place]
