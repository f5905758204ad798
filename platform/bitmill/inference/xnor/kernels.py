"""Packing signs into 32-bit words, and convolving them by XOR and popcount.

Images are NHWC. A word holds 32 channels of one pixel, with 1 for +1, and 0 for -1 and for filler.
The vectors are LLVM's, which it splits or emulates for whichever CPU it compiles for. The intrinsics
share this file with the kernels, since numba's cache notices changes to a kernel's own file only.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from bitmill.jit import kernel, parallel_kernel

LANES = 32
"""The input channels in a word, and the output channels in a vector."""
_TILE = 4
"""Pixels whose sums are in registers together."""
_STRIP = 16 * _TILE
"""Pixels that use one vector of filters while that is in the L1 cache."""

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_INTEGERS, _FLOATS = ir.VectorType(_I32, LANES), ir.VectorType(ir.FloatType(), LANES)


class Filters(NamedTuple):
    """Output channels are filled up to whole vectors."""

    words: np.ndarray
    """int32, (vectors, words of a filter, LANES)."""
    factors: np.ndarray
    """float32, (vectors, 4, LANES): the layer's scale and bias, then the batch-norm's."""


class Geometry(NamedTuple):
    """Where a convolution reads a padded, packed image of one size. Offsets count words."""

    padding: tuple[int, int, int, int]
    """Left, right, top and bottom."""
    starts: np.ndarray
    """For each output pixel, the offset of its window."""
    taps: np.ndarray
    """For each word of a filter, its offset within the window."""
    borders: np.ndarray
    """For each output pixel, its row of `agreeing_sums`. A row stands for a set of taps in the padding."""
    agreeing_sums: np.ndarray
    """int32, (rows, output channels): the sum if no bits differed, corrected for zero padding."""


class _Vectors:
    """Writes LLVM instructions on vectors of `LANES` elements."""

    def __init__(self, context: Any, builder: Any) -> None:
        self._context, self._builder = context, builder

    def data(self, array_type: Any, array: Any) -> Any:
        return self._context.make_array(array_type)(self._context, self._builder, array).data

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        signature = ir.FunctionType(result, [each.type for each in arguments])
        function = cgutils.get_or_insert_function(self._builder.module, signature, f"llvm.{name}")
        return self._builder.call(function, arguments)

    def repeat(self, scalar: Any) -> Any:
        blank = ir.VectorType(scalar.type, LANES)(ir.Undefined)
        first = self._builder.insert_element(blank, scalar, _I32(0))
        return self._builder.shuffle_vector(first, blank, _INTEGERS(None))

    def first_lanes(self, count: Any) -> Any:
        limit = self.repeat(self._builder.trunc(count, _I32))
        return self._builder.icmp_signed("<", _INTEGERS(list(range(LANES))), limit)

    def _address(self, kind: Any, data: Any, offset: Any) -> Any:
        return self._builder.bitcast(self._builder.gep(data, [offset]), kind.as_pointer())

    def load(self, kind: Any, data: Any, offset: Any) -> Any:
        return self._builder.load(self._address(kind, data, offset), align=4)

    def load_floats(self, data: Any, offset: Any, mask: Any) -> Any:
        """Lanes outside the mask are 0, and their memory is not touched."""
        address = self._address(_FLOATS, data, offset)
        return self.call(f"masked.load.v{LANES}f32.p0", _FLOATS, address, _I32(4), mask, _FLOATS(None))

    def store_floats(self, values: Any, data: Any, offset: Any, mask: Any) -> None:
        address = self._address(_FLOATS, data, offset)
        self.call(f"masked.store.v{LANES}f32.p0", ir.VoidType(), values, address, _I32(4), mask)


@intrinsic
def _sign_word(typing: Any, values: Any, offset: Any, count: Any) -> Any:
    """The signs of up to `count` floats from a flat offset on."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors = _Vectors(context, builder)
        data, mask = vectors.data(values, arguments[0]), vectors.first_lanes(arguments[2])
        floats = vectors.load_floats(data, arguments[1], mask)
        return builder.bitcast(builder.fcmp_ordered(">", floats, _FLOATS(None)), _I32)

    return types.int32(values, types.int64, types.int64), write


@intrinsic
def _tile(typing: Any, arrays: Any, offsets: Any, pixels: Any) -> Any:
    """Computes one vector of output channels for `_TILE` pixels. See `_convolve_part` for the arguments."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vectors, members = _Vectors(context, builder), cgutils.unpack_tuple(builder, arguments[0])
        packed, taps, words, agreeing_sums, factors, shortcut, out = map(vectors.data, arrays, members)
        length, first_word, first_factor, channels, added = cgutils.unpack_tuple(builder, arguments[1])
        places = [cgutils.unpack_tuple(builder, each) for each in cgutils.unpack_tuple(builder, arguments[2])]
        windows = [builder.gep(packed, [start]) for start, _, _ in places]
        counts = [cgutils.alloca_once_value(builder, _INTEGERS(None)) for _ in places]

        with cgutils.for_range(builder, length) as loop:
            tap = builder.load(builder.gep(taps, [loop.index]))
            weights = vectors.load(
                _INTEGERS, words, builder.add(first_word, builder.mul(loop.index, _I64(LANES)))
            )
            for window, count in zip(windows, counts, strict=True):
                differing = builder.xor(vectors.repeat(builder.load(builder.gep(window, [tap]))), weights)
                bits = vectors.call(f"ctpop.v{LANES}i32", _INTEGERS, differing)
                builder.store(builder.add(builder.load(count), bits), count)

        scale, bias, norm_scale, norm_bias = (
            vectors.load(_FLOATS, factors, builder.add(first_factor, _I64(row * LANES))) for row in range(4)
        )
        stored_lanes, added_lanes = vectors.first_lanes(channels), vectors.first_lanes(added)
        for (_, border, target), count in zip(places, counts, strict=True):
            twice = builder.add(builder.load(count), builder.load(count))
            sums = builder.sitofp(builder.sub(vectors.load(_INTEGERS, agreeing_sums, border), twice), _FLOATS)
            values = builder.fadd(builder.fmul(sums, scale), bias)
            values = vectors.call(f"fma.v{LANES}f32", _FLOATS, values, norm_scale, norm_bias)
            values = builder.fadd(values, vectors.load_floats(shortcut, target, added_lanes))
            vectors.store_floats(values, out, target, stored_lanes)

    return types.void(arrays, offsets, pixels), write


@kernel
def _blank(x: np.ndarray, padding: tuple[int, int, int, int]) -> np.ndarray:
    images, height, width, channels = x.shape
    left, right, top, bottom = padding
    return np.zeros((images, top + height + bottom, left + width + right, -(-channels // LANES)), np.int32)


@kernel
def _pack_part(x: np.ndarray, packed: np.ndarray, left: int, top: int, part: int, parts: int) -> None:
    images, height, width, channels = x.shape
    rows = images * height
    for row in range(rows * part // parts, rows * (part + 1) // parts):
        image, y = row // height, row % height
        for word in range(packed.shape[3]):
            first = row * width * channels + word * LANES
            for column in range(width):
                signs = _sign_word(x, first + column * channels, channels - word * LANES)
                packed[image, top + y, left + column, word] = signs


@kernel
def _convolve_part(
    packed: np.ndarray,
    filters: Filters,
    geometry: Geometry,
    shortcut: np.ndarray,
    out: np.ndarray,
    part: int,
    parts: int,
) -> None:
    starts, taps, borders = geometry.starts, geometry.taps, geometry.borders
    arrays = (packed, taps, filters.words, geometry.agreeing_sums, filters.factors, shortcut, out)
    vectors, channels, pixels = len(filters.words), out.shape[3], len(out) * len(starts)
    image_words = packed.shape[1] * packed.shape[2] * packed.shape[3]
    tasks = -(-pixels // _STRIP) * vectors
    # For each pixel of a strip: the offsets of its window, its agreeing sums and its output.
    at, located = np.empty((_STRIP, 3), np.int64), -1
    for task in range(tasks * part // parts, tasks * (part + 1) // parts):
        first, vector = task // vectors * _STRIP, task % vectors
        if first != located:
            located = first
            for place in range(_STRIP):
                pixel = min(first + place, pixels - 1)  # A tile past the end repeats the last pixel.
                image, within = divmod(np.uint64(pixel), np.uint64(len(starts)))
                at[place, 0] = np.int64(image) * image_words + starts[within]
                at[place, 1] = borders[within] * vectors * LANES
                at[place, 2] = pixel * channels
        channel = vector * LANES
        left_over = channels - channel
        offsets = (len(taps), channel * len(taps), channel * 4, left_over, left_over if shortcut.size else 0)
        for i in range(0, min(_STRIP, pixels - first), _TILE):
            tile = (
                (at[i, 0], at[i, 1] + channel, at[i, 2] + channel),
                (at[i + 1, 0], at[i + 1, 1] + channel, at[i + 1, 2] + channel),
                (at[i + 2, 0], at[i + 2, 1] + channel, at[i + 2, 2] + channel),
                (at[i + 3, 0], at[i + 3, 1] + channel, at[i + 3, 2] + channel),
            )
            _tile(arrays, offsets, tile)


@kernel
def convolve(
    x: np.ndarray, filters: Filters, geometry: Geometry, shortcut: np.ndarray, out: np.ndarray
) -> None:
    """Fills `out` from the signs of `x`. `shortcut` is empty, or has the shape of `out` and is added."""
    packed = _blank(x, geometry.padding)
    part, parts = np.int64(0), np.int64(1)  # Literals would compile the parts a second time.
    _pack_part(x, packed, geometry.padding[0], geometry.padding[2], part, parts)
    _convolve_part(packed, filters, geometry, shortcut, out, part, parts)


@parallel_kernel
def convolve_in_parallel(
    x: np.ndarray, filters: Filters, geometry: Geometry, shortcut: np.ndarray, out: np.ndarray, parts: int
) -> None:
    packed = _blank(x, geometry.padding)
    # A parallel loop cannot take in nested tuples.
    (left, right, top, bottom), starts, taps, borders, agreeing_sums = geometry
    words, factors = filters
    for part in numba.prange(parts):
        _pack_part(x, packed, left, top, np.int64(part), parts)
    for part in numba.prange(parts):
        same = Geometry((left, right, top, bottom), starts, taps, borders, agreeing_sums)
        _convolve_part(packed, Filters(words, factors), same, shortcut, out, np.int64(part), parts)
