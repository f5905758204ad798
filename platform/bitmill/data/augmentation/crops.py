"""Where random crops fall, and cutting them from a batch of equal images."""

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from bitmill.data import keyed
from bitmill.data.augmentation import pixel_kernels
from bitmill.data.augmentation.rows import beside, change_rows
from bitmill.data.images import Crop

_NARROWEST, _WIDEST = 3 / 4, 4 / 3
_TRIES = 10


def crop_boxes(
    crop: Crop, samples: keyed.Indices, tallness: float | NDArray[np.float64]
) -> NDArray[np.float64]:
    """Rows of top, left, height and width, as shares of the sides of images whose height/width is `tallness`.

    Each sample takes the first of several tries that fits inside its image, or else the largest
    box of an allowed aspect.
    """
    draws = keyed.uniform(crop.key, samples, 2 * _TRIES + 2)
    area = crop.min_area + (1 - crop.min_area) * draws[:_TRIES]
    aspect = _NARROWEST * (_WIDEST / _NARROWEST) ** draws[_TRIES:-2] * tallness
    heights, widths = np.sqrt(area / aspect), np.sqrt(area * aspect)
    fits = (heights <= 1) & (widths <= 1)
    first = fits.argmax(0), np.arange(len(samples))
    height = np.where(fits.any(0), heights[first], np.minimum(1, 1 / (_NARROWEST * tallness)))
    width = np.where(fits.any(0), widths[first], np.minimum(1, _WIDEST * tallness))
    return np.stack([draws[-2] * (1 - height), draws[-1] * (1 - width), height, width], axis=1)


def resized_crop(images: Tensor, boxes: NDArray[np.float64]) -> Tensor:
    """Each image's box, stretched bilinearly to the size of the whole image, as floats."""
    if images.device.type != "cpu":
        return resized_crop_with_torch(images, boxes)
    return torch.from_numpy(pixel_kernels.resized_crop(images.contiguous().numpy(), boxes))


def resized_crop_with_torch(images: Tensor, boxes: NDArray[np.float64]) -> Tensor:
    top, left, height, width = beside(images, boxes.astype(np.float32)).unbind(1)
    zero = torch.zeros_like(top)
    affine = torch.stack([width, zero, 2 * left + width - 1, zero, height, 2 * top + height - 1], 1)
    grid = functional.affine_grid(affine.view(-1, 2, 3), list(images.shape), align_corners=False)
    return functional.grid_sample(images.float(), grid, padding_mode="border", align_corners=False)


def mirror_in_place(images: Tensor, chosen: NDArray[np.bool_]) -> None:
    if images.is_contiguous():
        change_rows(images, chosen, lambda some: some.flip(3))
    else:  # Photos, which are channels-last and large: one at a time stays in the processor's cache.
        for row in chosen.nonzero()[0].tolist():
            images[row : row + 1] = images[row : row + 1].flip(3)


def shifted_crop(images: Tensor, padding: int, top: keyed.Indices, left: keyed.Indices) -> Tensor:
    """Pad with black, and crop back to size at each image's own place."""
    count, channels, height, width = images.shape
    if images.device.type != "cpu":
        windows = functional.pad(images, (padding,) * 4).unfold(2, height, 1).unfold(3, width, 1)
        rows, tops, lefts = beside(images, np.stack([np.arange(count), top, left]))
        return windows[rows, :, tops, lefts]
    # On batches this small, NumPy's indexing is several times faster than torch's.
    padded = np.zeros((count, channels, height + 2 * padding, width + 2 * padding), images.numpy().dtype)
    padded[:, :, padding:-padding, padding:-padding] = images.numpy()
    shifts = sliding_window_view(padded, (height, width), (2, 3))
    return torch.from_numpy(shifts[np.arange(count), :, top, left])
