"""Where random crops fall, and cutting them from a batch of equal images."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from bitmill.data import keyed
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
    top, left, height, width = torch.from_numpy(boxes).float().to(images.device).unbind(1)
    zero = torch.zeros_like(top)
    affine = torch.stack([width, zero, 2 * left + width - 1, zero, height, 2 * top + height - 1], 1)
    grid = functional.affine_grid(affine.view(-1, 2, 3), list(images.shape), align_corners=False)
    return functional.grid_sample(images.float(), grid, padding_mode="border", align_corners=False)


def shifted_crop(
    images: Tensor, padding: int, top: keyed.Indices, left: keyed.Indices, flip: NDArray[np.bool_]
) -> Tensor:
    """Pad with black, crop back to size at each image's own place, and mirror some."""
    count, channels, height, width = images.shape
    if images.device.type != "cpu":
        rows, top_, left_, flip_ = (
            torch.as_tensor(each, device=images.device) for each in (np.arange(count), top, left, flip)
        )
        windows = functional.pad(images, (padding,) * 4).unfold(2, height, 1).unfold(3, width, 1)
        crops = windows[rows, :, top_, left_]
        return torch.where(flip_.view(-1, 1, 1, 1), crops.flip(3), crops)
    # On batches this small, NumPy's indexing is several times faster than torch's.
    pixels = images.numpy()
    if padding:
        padded = np.zeros((count, channels, height + 2 * padding, width + 2 * padding), pixels.dtype)
        padded[:, :, padding:-padding, padding:-padding] = pixels
        places = np.lib.stride_tricks.sliding_window_view(padded, (height, width), axis=(2, 3))
        pixels = places[np.arange(count), :, top, left]
    else:
        pixels = pixels.copy(order="K")
    pixels[flip] = pixels[flip][..., ::-1]
    return torch.from_numpy(pixels)
