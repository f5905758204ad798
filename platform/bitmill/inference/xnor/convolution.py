"""One layer, with its weights laid out for the kernels."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from bitmill.inference.xnor import kernels
from bitmill.inference.xnor.kernels import LANES, Filters, Geometry
from bitmill.jit import kernel_threads

_NO_SHORTCUT = np.empty((0, 0, 0, 0), np.float32)
# With fewer products of words than this, waking other threads takes longer than the work.
_PARALLEL_PRODUCTS = 1_000_000
_REMEMBERED_SIZES = 8


def _filled(array: np.ndarray, axis: int) -> np.ndarray:
    """With zeros up to a multiple of `LANES` along the axis."""
    return np.pad(array, [(0, -size % LANES * (dim == axis)) for dim, size in enumerate(array.shape)])


def _by_vectors(rows: np.ndarray) -> np.ndarray:
    vectors = _filled(rows, 0).reshape(-1, LANES, rows.shape[1]).transpose(0, 2, 1)
    return torch.tensor(vectors.copy()).numpy()  # torch's memory is aligned to cache lines.


def _nhwc(x: Tensor) -> np.ndarray:
    """Contiguous."""
    array = x.numpy(force=True).transpose(0, 2, 3, 1)
    return array if array.flags.c_contiguous else x.permute(0, 2, 3, 1).contiguous().numpy(force=True)


class Convolution(ABC):
    """A `Conv2d` with one group and zero padding, or a `Linear` as a 1x1 convolution.

    `norm` is a scale and a bias for each channel, applied to its outputs in one fused multiply-add.
    """

    _channels_per_word: ClassVar[int]

    def __init__(self, layer: nn.Conv2d | nn.Linear, norm: tuple[Tensor, Tensor] | None = None) -> None:
        weight = layer.weight.detach()
        if isinstance(layer, nn.Conv2d):
            self._stride, self._dilation = layer.stride, layer.dilation
            self._padding = layer._reversed_padding_repeated_twice  # Left, right, top and bottom.
        else:
            self._stride, self._dilation, self._padding = (1, 1), (1, 1), [0, 0, 0, 0]
            weight = weight[:, :, None, None]
        self._outputs, self._inputs, *self._kernel = weight.shape
        words, scale = self._words_and_scale(_nhwc(weight))
        ones, zeros = torch.ones(self._outputs), torch.zeros(self._outputs)
        bias = zeros if layer.bias is None else layer.bias
        factors = np.stack([scale, *(each.detach() for each in (bias, *(norm or (ones, zeros))))], 1)
        self._filters = Filters(_by_vectors(words.reshape(self._outputs, -1)), _by_vectors(factors))
        self._geometries: dict[tuple[int, int], tuple[Geometry, tuple[int, int]]] = {}

    @abstractmethod
    def _words_and_scale(self, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...

    @abstractmethod
    def _padded(self, x: Tensor) -> np.ndarray: ...

    def _agreeing_sums(self, inside: np.ndarray) -> np.ndarray:
        """`inside` has a row for each kind of window, which tells its taps within the image."""
        return np.empty((0, 0), np.int32)

    def takes(self, x: Tensor) -> bool:
        return x.ndim == 4 and x.shape[1] == self._inputs and x.dtype == torch.float32

    def __call__(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        """From NCHW in any layout to NCHW in `channels_last`. `shortcut` is added to the result."""
        if not self.takes(x):  # The kernels check no bounds.
            raise ValueError(
                f"A layer takes float32 with {self._inputs} channels, and got {x.dtype} of shape "
                f"{tuple(x.shape)}."
            )
        images, _, height, width = x.shape
        geometry, size = self._geometries.get((height, width)) or self._new_geometry(height, width)
        result = torch.empty(
            images, self._outputs, *size, dtype=torch.float32, memory_format=torch.channels_last
        )
        out, added = _nhwc(result), _NO_SHORTCUT if shortcut is None else _nhwc(shortcut)
        if shortcut is not None and (added.shape != out.shape or added.dtype != out.dtype):
            return self(x) + shortcut
        arguments, threads = (self._padded(x), self._filters, geometry, added, out), torch.get_num_threads()
        if threads == 1 or out.size * len(geometry.taps) < _PARALLEL_PRODUCTS:
            kernels.convolve(*arguments, 0, 1)
        else:
            with kernel_threads(threads) as parts:
                kernels.convolve_in_parallel(*arguments, parts)
            if torch.get_num_threads() != threads:
                torch.set_num_threads(threads)
        return result

    def _new_geometry(self, height: int, width: int) -> tuple[Geometry, tuple[int, int]]:
        left, right, top, bottom = self._padding
        rows, row_kinds, rows_inside = self._along(0, height, top, bottom)
        columns, column_kinds, columns_inside = self._along(1, width, left, right)
        words = -(-self._inputs // self._channels_per_word)
        row_words = (left + width + right) * words
        starts = np.add.outer(rows[:, 0] * row_words, columns[:, 0] * words)
        taps = np.add.outer(np.add.outer(rows[0] * row_words, columns[0] * words), np.arange(words))
        borders = np.add.outer(row_kinds * len(columns_inside), column_kinds)
        inside = rows_inside[:, None, :, None] & columns_inside[None, :, None, :]
        agreeing_sums = self._agreeing_sums(inside.reshape(len(rows_inside) * len(columns_inside), -1))
        geometry = Geometry(starts.ravel(), taps.ravel(), borders.ravel(), agreeing_sums)
        if len(self._geometries) >= _REMEMBERED_SIZES:
            self._geometries.clear()
        self._geometries[height, width] = found = geometry, (len(rows), len(columns))
        return found

    def _along(self, axis: int, size: int, before: int, after: int) -> tuple[np.ndarray, ...]:
        """Each window's padded positions, its kind, and for each kind which taps are inside the image."""
        taps = np.arange(self._kernel[axis]) * self._dilation[axis]
        positions = np.add.outer(np.arange(0, before + size + after - taps[-1], self._stride[axis]), taps)
        if not len(positions):
            raise ValueError(
                f"An input of {size} pixels is too small for a kernel that spans {taps[-1] + 1}."
            )
        inside, kinds = np.unique(
            (positions >= before) & (positions < before + size), axis=0, return_inverse=True
        )
        return positions, kinds.ravel(), inside


class XnorConvolution(Convolution):
    """Takes the signs of its input. The weights must be ±scale in each output channel."""

    _channels_per_word = LANES

    def _words_and_scale(self, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        positive = weight > 0
        self._tap_sums = _filled(2 * positive.sum(3).reshape(self._outputs, -1) - self._inputs, 0)
        words = np.ascontiguousarray(np.packbits(_filled(positive, 3), 3, "little")).view(np.int32)
        return words, np.abs(weight[:, 0, 0, 0])

    def _padded(self, x: Tensor) -> np.ndarray:
        return kernels.padded_signs(_nhwc(x), *self._padding)

    def _agreeing_sums(self, inside: np.ndarray) -> np.ndarray:
        # The padding's bits are 0, so the kernel takes it for -1. Its taps' weights are added back.
        return np.ascontiguousarray(inside.shape[1] * self._inputs + ~inside @ self._tap_sums.T, np.int32)


class FloatConvolution(Convolution):
    """Adds its products one after another, by row, column and channel. It suits short filters."""

    _channels_per_word = 1

    def _words_and_scale(self, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return weight, np.ones(len(weight), np.float32)

    def _padded(self, x: Tensor) -> np.ndarray:
        if not any(self._padding):
            return _nhwc(x)
        return kernels.padded_floats(x.numpy(force=True).transpose(0, 2, 3, 1), *self._padding)
