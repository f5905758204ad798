"""`strong_kernels.distort` in torch's operations, for a GPU. It gives the same bytes.

Images are uint8 (samples, channels, height, width), and a parameter has a row for each.
"""

from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from bitmill.data.augmentation import strong_kernels as kernels
from bitmill.data.augmentation.rows import beside, change_rows
from bitmill.data.keyed import Indices


def _autocontrast(images: Tensor) -> Tensor:
    darkest, lightest = (each((2, 3), keepdim=True).double() for each in (images.amin, images.amax))
    # torch would divide a plain number through the reciprocal, which rounds differently.
    scale = torch.full_like(darkest, 255) / (lightest - darkest).clamp_(min=1)
    return torch.where(darkest < lightest, (images * scale - darkest * scale).byte(), images)


def _equalize(images: Tensor) -> Tensor:
    planes = images.flatten(2).long()
    counts = planes.new_zeros(*planes.shape[:2], 256).scatter_add_(2, planes, torch.ones_like(planes))
    step = (planes.shape[2] - counts.gather(2, planes.amax(2, keepdim=True))) // 255
    levels = ((step // 2 + counts.cumsum(2) - counts) // step.clamp(min=1)).clamp_(max=255)
    return torch.where(step > 0, levels.gather(2, planes), planes).byte().view(images.shape)


def _solarize(images: Tensor, thresholds: Tensor) -> Tensor:
    return torch.where(images < thresholds, images, 255 - images)


def _rounded(totals: Tensor, count: int) -> Tensor:
    return (2 * totals + count) // (2 * count)


def _grey(images: Tensor) -> Tensor:
    if images.shape[1] != 3:
        return _rounded(images.sum(1, keepdim=True), images.shape[1])
    red, green, blue = images.int().split(1, 1)
    return (19595 * red + 38470 * green + 7471 * blue + 32768) >> 16


def _smooth(images: Tensor) -> Tensor:
    smooth = images.int()
    down = smooth[:, :, :-2] + smooth[:, :, 1:-1] + smooth[:, :, 2:]
    inner = smooth[:, :, 1:-1, 1:-1]
    inner.copy_(_rounded(down[..., :-2] + down[..., 1:-1] + down[..., 2:] + 4 * inner, 13))
    return smooth


def _enhance(operation: int, images: Tensor, factors: Tensor) -> Tensor:
    if operation == kernels.COLOUR:
        ground = _grey(images) if images.shape[1] == 3 else images
    elif operation == kernels.CONTRAST:
        ground = _rounded(_grey(images).sum((2, 3), keepdim=True), images.shape[2] * images.shape[3])
    else:
        ground = _smooth(images) if operation == kernels.SHARPNESS else torch.zeros_like(factors)
    base = ground.float()
    return (base + factors * (images - base)).byte()


def _rows_and_columns(images: Tensor) -> tuple[Tensor, Tensor]:
    rows, columns = (torch.arange(each, device=images.device) for each in images.shape[2:])
    return rows[:, None], columns


def _warp(images: Tensor, warps: Tensor) -> Tensor:
    (rows, columns), (height, width) = _rows_and_columns(images), images.shape[2:]
    x, y = (
        (start + rows * down + columns * across) >> kernels.FRACTION_BITS
        for start, across, down in warps.T.reshape(2, 3, -1, 1, 1, 1)
    )
    is_inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    sources = torch.where(is_inside, y * width + x, height * width).flatten(2).expand(-1, images.shape[1], -1)
    return functional.pad(images.flatten(2), (0, 1)).gather(2, sources).view(images.shape)


def _take_step(images: Tensor, operations: Indices, amounts: NDArray[np.float64]) -> None:
    per_image = amounts.reshape(-1, 1, 1, 1)
    change_rows(images, operations == kernels.AUTOCONTRAST, _autocontrast)
    change_rows(images, operations == kernels.EQUALIZE, _equalize)
    for each in range(kernels.BRIGHTNESS, kernels.SHARPNESS + 1):
        change_rows(images, operations == each, partial(_enhance, each), per_image.astype(np.float32))
    kept = 256 - (256 >> per_image.clip(0, 8).astype(np.int64))
    change_rows(images, operations == kernels.POSTERIZE, torch.bitwise_and, kept.astype(np.uint8))
    change_rows(images, operations == kernels.SOLARIZE, _solarize, np.ceil(per_image).astype(np.int16))
    warps = [kernels.warp_of(*each, *images.shape[2:]) for each in zip(operations, amounts, strict=True)]
    change_rows(images, operations >= kernels.ROTATE, _warp, np.array(warps))


def distort(images: Tensor, operations: Indices, amounts: NDArray[np.float64], squares: Indices) -> None:
    """In place. The host knows which image gets what, so nothing has to be read from the device."""
    for step in zip(operations.T, amounts.T, strict=True):
        _take_step(images, *step)
    rows, columns = _rows_and_columns(images)
    top, left, side = beside(images, squares)[:, :, None, None, None].unbind(1)
    is_covered = (top <= rows) & (rows < top + side) & (left <= columns) & (columns < left + side)
    colour = np.array(kernels.SQUARE_RGB if images.shape[1] == 3 else [kernels.SQUARE_GREY], np.uint8)
    torch.where(is_covered, beside(images, colour).view(-1, 1, 1), images, out=images)
