"""Packing signs into 32-bit words, and convolving them by XOR and popcount.

Images are NHWC. A word holds 32 channels of one pixel, with 1 for +1, and 0 for -1 and for filler.
The same loops convolve floats, for a network's first layer: a word is then one channel.
The vectors are LLVM's, which it splits or emulates for whichever CPU it compiles for. The intrinsics
share this file with the kernels, since numba's cache notices changes to a kernel's own file only.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, registry, types
from numba.extending import intrinsic

from bitmill.jit import kernel, parallel_kernel

LANES = 32
"""The input channels in a word, and the output channels in a vector."""
_TILE = 7
"""Pixels whose sums are in registers together. It divides the layers' sizes at 224 pixels."""
_STRIP = 8 * _TILE
"""Pixels that use one vector of filters while that is in the L1 cache."""

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_INTEGERS, _FLOATS = ir.VectorType(_I32, LANES), ir.VectorType(ir.FloatType(), LANES)


def has_avx512() -> bool:
    """Whether the kernels are compiled for it. Without it, a tile's sums do not fit the registers."""
    return "+avx512f" in registry.cpu_target.target_context.codegen().magic_tuple()[2]


class Filters(NamedTuple):
    """Output channels are filled up to whole vectors."""

    words: np.ndarray
    """int32 or float32, (vectors, words of a filter, LANES)."""
    factors: np.ndarray
    """float32, (vectors, 4, LANES): the layer's scale and bias, then the batch-norm's."""


class Geometry(NamedTuple):
    """Where a convolution reads a padded image of one size. Offsets count words."""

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

    def add_products(self, total: Any, word: Any, weights: Any) -> Any:
        """For packed signs, `total` counts the bits that differ."""
        if weights.type == _FLOATS:
            return self.call(f"fma.v{LANES}f32", _FLOATS, self.repeat(word), weights, total)
        differing = self._builder.xor(self.repeat(word), weights)
        return self._builder.add(total, self.call(f"ctpop.v{LANES}i32", _INTEGERS, differing))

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
def _tile(typing: Any, arrays: Any, offsets: Any) -> Any:
    """Computes one vector of output channels for `_TILE` pixels. See `convolve` for the arguments."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vectors, members = _Vectors(context, builder), cgutils.unpack_tuple(builder, arguments[0])
        padded, taps, words, agreeing_sums, factors, shortcut, out, at = map(vectors.data, arrays, members)
        first, length, channel, channels, has_shortcut = cgutils.unpack_tuple(builder, arguments[1])
        first_word, first_factor = builder.mul(channel, length), builder.mul(channel, _I64(4))

        def offset(pixel: int, column: int) -> Any:
            index = builder.add(builder.mul(first, _I64(3)), _I64(3 * pixel + column))
            return builder.load(builder.gep(at, [index]))

        windows = [builder.gep(padded, [offset(pixel, 0)]) for pixel in range(_TILE)]
        kind = _INTEGERS if arrays[0].dtype == types.int32 else _FLOATS
        totals = [cgutils.alloca_once_value(builder, kind(None)) for _ in windows]

        with cgutils.for_range(builder, length) as loop:
            tap = builder.load(builder.gep(taps, [loop.index]))
            weights = vectors.load(kind, words, builder.add(first_word, builder.mul(loop.index, _I64(LANES))))
            for window, total in zip(windows, totals, strict=True):
                word = builder.load(builder.gep(window, [tap]))
                builder.store(vectors.add_products(builder.load(total), word, weights), total)

        scale, bias, norm_scale, norm_bias = (
            vectors.load(_FLOATS, factors, builder.add(first_factor, _I64(row * LANES))) for row in range(4)
        )
        lanes, result = vectors.first_lanes(channels), cgutils.alloca_once(builder, _FLOATS)
        for pixel, total in enumerate(totals):
            border, target = builder.add(offset(pixel, 1), channel), builder.add(offset(pixel, 2), channel)
            sums = builder.load(total)
            if kind == _INTEGERS:
                agreeing = vectors.load(_INTEGERS, agreeing_sums, border)
                sums = builder.sitofp(builder.sub(agreeing, builder.add(sums, sums)), _FLOATS)
            values = builder.fadd(builder.fmul(sums, scale), bias)
            values = vectors.call(f"fma.v{LANES}f32", _FLOATS, values, norm_scale, norm_bias)
            builder.store(values, result)
            with builder.if_then(has_shortcut):
                builder.store(builder.fadd(values, vectors.load_floats(shortcut, target, lanes)), result)
            vectors.store_floats(builder.load(result), out, target, lanes)

    return types.void(arrays, offsets), write


@kernel
def padded_signs(x: np.ndarray, left: int, right: int, top: int, bottom: int) -> np.ndarray:
    """`x` is contiguous."""
    images, height, width, channels = x.shape
    words = -(-channels // LANES)
    padded = np.zeros((images, top + height + bottom, left + width + right, words), np.int32)
    for image, row, word in np.ndindex(images, height, words):
        first = (image * height + row) * width * channels + word * LANES
        target = padded[image, top + row, left:, word]
        for column in range(width):
            target[column] = _sign_word(x, first + column * channels, channels - word * LANES)
    return padded


@kernel
def padded_floats(x: np.ndarray, left: int, right: int, top: int, bottom: int) -> np.ndarray:
    """`x` may have any strides."""
    images, height, width, channels = x.shape
    padded = np.zeros((images, top + height + bottom, left + width + right, channels), np.float32)
    for image, row, channel in np.ndindex(images, height, channels):
        source, target = x[image, row, :, channel], padded[image, top + row, left:, channel]
        for column in range(width):
            target[column] = source[column]
    return padded


@kernel
def convolve(
    padded: np.ndarray,
    filters: Filters,
    geometry: Geometry,
    shortcut: np.ndarray,
    out: np.ndarray,
    part: int,
    parts: int,
) -> None:
    """Fills one of `parts` shares of `out`. `shortcut` is added, unless it is empty."""
    starts, taps, borders = geometry.starts, geometry.taps, geometry.borders
    vectors, channels, pixels = len(filters.words), out.shape[3], len(out) * len(starts)
    image_words = padded.shape[1] * padded.shape[2] * padded.shape[3]
    tasks = -(-pixels // _STRIP) * vectors
    # For each pixel of a strip: the offsets of its window, its agreeing sums and its output.
    at, located = np.empty((_STRIP, 3), np.int64), -1
    arrays = (padded, taps, filters.words, geometry.agreeing_sums, filters.factors, shortcut, out, at)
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
        for place in range(0, min(_STRIP, pixels - first), _TILE):
            _tile(arrays, (place, len(taps), channel, channels - channel, shortcut.size > 0))


@parallel_kernel
def convolve_in_parallel(
    padded: np.ndarray,
    filters: Filters,
    geometry: Geometry,
    shortcut: np.ndarray,
    out: np.ndarray,
    parts: int,
) -> None:
    for part in numba.prange(parts):
        convolve(padded, filters, geometry, shortcut, out, np.int64(part), parts)
