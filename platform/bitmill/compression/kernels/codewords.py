"""Segments as multiples of a codebook's rows. The last segment is padded with zeros."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import float64, int32, uint32, uint64
from numba.core import cgutils
from numba.core.types.containers import Tuple
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic
from numpy.typing import NDArray

from bitmill.compression.arrays import Vector, one_blas_thread
from bitmill.compression.kernels.packing import Codes
from bitmill.compression.kernels.segments import MAGNITUDE_BITS
from bitmill.jit import kernel

Matrix = NDArray[np.float32]

# The scores of a chunk of segments are searched while they are still in the processor's cache.
# BLAS rounds a product by its place in the chunk, so another size would change some codes.
_SCORES_AT_ONCE = 65536
_BLOCK, _LANES = 256, 32
"""A block of scores is read as vectors, which LLVM splits to suit the processor."""


def _chunks(gradient: Vector, at_once: int, segment: int) -> Iterator[Matrix]:
    whole = len(gradient) - len(gradient) % (at_once * segment)
    yield from gradient[:whole].reshape(-1, at_once, segment)
    if len(rest := gradient[whole:]):
        yield (np.pad(rest, (0, -len(rest) % segment)) if len(rest) % segment else rest).reshape(-1, segment)


def _aligned(height: int, width: int) -> Matrix:
    """It begins a cache line of 64 bytes, so that no vector has to be read from two."""
    room = np.empty(height * width + 16, np.float32)
    return room[-room.ctypes.data % 64 // 4 :][: height * width].reshape(height, width)


@intrinsic
def _largest_in_block(typing: Any, bits: Any, start: Any) -> Any:
    """The largest magnitude's bits, and a mask of the lanes in which it occurs."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = ir.IntType(32)
        vector = ir.VectorType(word, _LANES)
        data = context.make_array(bits)(context, builder, arguments[0]).data
        block, maxima = builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer()), vector(None)
        for place in range(_BLOCK // _LANES):
            scores = builder.load(builder.gep(block, [word(place)]), align=4)
            magnitudes = builder.and_(scores, vector([MAGNITUDE_BITS] * _LANES))
            maxima = builder.select(builder.icmp_signed(">", magnitudes, maxima), magnitudes, maxima)
        name, kind = f"llvm.vector.reduce.smax.v{_LANES}i32", ir.FunctionType(word, [vector])
        largest = builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [maxima])
        in_first_lane = builder.insert_element(vector(None), largest, word(0))
        in_every_lane = builder.shuffle_vector(in_first_lane, vector(None), vector(None))
        lanes = builder.bitcast(builder.icmp_signed("==", maxima, in_every_lane), word)
        return context.make_tuple(builder, signature.return_type, [largest, lanes])

    return Tuple([int32, uint32])(bits, uint64), write


@kernel
def _pick_best_by_blocks(scores: Matrix, indices: Codes, coefficients: Vector) -> None:
    """`_pick_best` for whole blocks. It reads each score once, and then only the lane that won."""
    values, count = scores.ravel(), uint64(scores.shape[1])
    bits = values.view(np.int32)
    for row in range(uint64(len(scores))):
        best = start = row * count
        largest, lanes = _largest_in_block(bits, start)
        for block in range(start + uint64(_BLOCK), start + count, uint64(_BLOCK)):
            rival, its_lanes = _largest_in_block(bits, block)
            if rival > largest:
                best, largest, lanes = uint64(block), rival, its_lanes
        if lanes & uint32(lanes - 1):  # Several lanes tie, as they all do for a segment of zeros.
            while int32(bits[best] & MAGNITUDE_BITS) != largest:
                best += uint64(1)
        else:
            lane = best + uint64(trailing_zeros(lanes))
            for offset in range(_BLOCK - _LANES, -1, -_LANES):
                place = lane + uint64(offset)
                best = place if int32(bits[place] & MAGNITUDE_BITS) == largest else best
        indices[row], coefficients[row] = best - start, values[best]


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
    count, at_once = -(-len(gradient) // rows.shape[1]), max(8, _SCORES_AT_ONCE // len(rows))
    indices, coefficients = np.empty(count, np.uint32), np.empty(count, np.float32)
    columns, room = np.ascontiguousarray(rows.T), _aligned(at_once, len(rows))
    pick_best = _pick_best if len(rows) % _BLOCK else _pick_best_by_blocks
    with one_blas_thread():
        for place, segments in enumerate(_chunks(gradient, at_once, rows.shape[1])):
            scores, start = np.matmul(segments, columns, room[: len(segments)]), place * at_once
            if draws is None:
                pick_best(scores, indices[start:], coefficients[start:])
            else:
                _pick_at_random(scores, draws[start:], indices[start:], coefficients[start:])
    return indices, coefficients


@kernel
def add_codewords(indices: Codes, coefficients: Vector, codebook: Matrix, total: Vector) -> None:
    segment = codebook.shape[1]
    for row in range(len(indices)):
        start, index, coefficient = uint64(row * segment), indices[row], coefficients[row]
        for place in range(uint64(min(segment, len(total) - row * segment))):
            total[start + place] += coefficient * codebook[index, place]
