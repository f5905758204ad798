"""One binary layer, with its weights packed for the kernels."""

import numpy as np
import torch
from torch import Tensor, nn

from bitmill.inference.xnor.kernels import LANES, Filters, Geometry, convolve, convolve_in_parallel
from bitmill.jit import kernel_threads

_NO_SHORTCUT = np.empty((0, 0, 0, 0), np.float32)
# With fewer products than this, waking other threads takes longer than the work.
_PARALLEL_PRODUCTS = 20_000_000
_REMEMBERED_SIZES = 8


def _filled(array: np.ndarray, axis: int) -> np.ndarray:
    """With zeros up to a multiple of `LANES` along the axis."""
    return np.pad(array, [(0, -size % LANES * (dim == axis)) for dim, size in enumerate(array.shape)])


def _nhwc(x: Tensor) -> np.ndarray:
    return x.permute(0, 2, 3, 1).contiguous().numpy(force=True)


class XnorConvolution:
    """A `Conv2d` on the signs of its input, or a `Linear` as a 1x1 convolution.

    Its weights must be ±scale in each output channel. `norm` is a scale and a bias for each channel,
    which are applied to the layer's outputs in one fused multiply-add.
    """

    def __init__(self, layer: nn.Conv2d | nn.Linear, norm: tuple[Tensor, Tensor] | None = None) -> None:
        weight = layer.weight.detach()
        self._stride: tuple[int, ...] = (1, 1)
        self._dilation: tuple[int, ...] = (1, 1)
        left = right = top = bottom = 0
        if isinstance(layer, nn.Conv2d):
            self._stride, self._dilation = layer.stride, layer.dilation
            left, right, top, bottom = layer._reversed_padding_repeated_twice  # Also for "same".
        else:
            weight = weight[:, :, None, None]
        self._padding = (left, right, top, bottom)
        self._outputs, self._inputs, *self._kernel = weight.shape

        positive = _nhwc(weight) > 0
        words = np.packbits(_filled(positive, 3), 3, "little").view(np.int32).reshape(self._outputs, -1)
        ones, zeros = torch.ones(self._outputs), torch.zeros(self._outputs)
        bias = zeros if layer.bias is None else layer.bias.detach()
        factors = torch.stack([weight[:, 0, 0, 0].abs(), bias, *(norm or (ones, zeros))], 1).numpy()
        self._filters = Filters(*map(self._by_vectors, (words, factors)))
        self._tap_sums = _filled(2 * positive.sum(3).reshape(self._outputs, -1) - self._inputs, 0)
        self._products = weight.numel()
        self._geometries: dict[tuple[int, int], tuple[Geometry, tuple[int, int]]] = {}

    @staticmethod
    def _by_vectors(rows: np.ndarray) -> np.ndarray:
        return _filled(rows, 0).reshape(-1, LANES, rows.shape[1]).transpose(0, 2, 1).copy()

    def __call__(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        """From NCHW in any layout to NCHW in `channels_last`. `shortcut` is added to the result."""
        # The kernels check no bounds.
        if x.ndim != 4 or x.shape[1] != self._inputs or x.dtype != torch.float32:
            raise ValueError(
                f"A binary layer takes float32 with {self._inputs} channels, and got {x.dtype} of shape "
                f"{tuple(x.shape)}."
            )
        images, _, height, width = x.shape
        geometry, size = self._geometries.get((height, width)) or self._new_geometry(height, width)
        result = torch.empty(images, *size, self._outputs, dtype=torch.float32)
        out, added = result.numpy(), _NO_SHORTCUT if shortcut is None else _nhwc(shortcut)
        if shortcut is not None and (added.shape != out.shape or added.dtype != out.dtype):
            return self(x) + shortcut
        threads = torch.get_num_threads()
        if threads == 1 or images * len(geometry.starts) * self._products < _PARALLEL_PRODUCTS:
            convolve(_nhwc(x), self._filters, geometry, added, out)
        else:
            with kernel_threads(threads) as parts:
                convolve_in_parallel(_nhwc(x), self._filters, geometry, added, out, parts)
            if torch.get_num_threads() != threads:
                torch.set_num_threads(threads)
        return result.permute(0, 3, 1, 2)

    def _new_geometry(self, height: int, width: int) -> tuple[Geometry, tuple[int, int]]:
        left, right, top, bottom = self._padding
        rows, row_kinds, rows_inside = self._along(0, height, top, bottom)
        columns, column_kinds, columns_inside = self._along(1, width, left, right)
        words = -(-self._inputs // LANES)
        row_words = (left + width + right) * words
        starts = np.add.outer(rows[:, 0] * row_words, columns[:, 0] * words)
        taps = np.add.outer(np.add.outer(rows[0] * row_words, columns[0] * words), np.arange(words))
        borders = np.add.outer(row_kinds * len(columns_inside), column_kinds)
        inside = rows_inside[:, None, :, None] & columns_inside[None, :, None, :]
        # The padding's bits are 0, so the kernel takes it for -1. Its taps' weights are added back.
        corrections = ~inside.reshape(-1, self._tap_sums.shape[1]) @ self._tap_sums.T
        agreeing_sums = np.ascontiguousarray(self._products // self._outputs + corrections, np.int32)
        geometry = Geometry(self._padding, starts.ravel(), taps.ravel(), borders.ravel(), agreeing_sums)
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
