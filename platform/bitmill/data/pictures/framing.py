"""Cutting a model's input out of a picture of any size."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from bitmill.data.augmentation.crops import crop_boxes
from bitmill.data.images import Framing, Interpolation, Sampling
from bitmill.data.keyed import Indices
from bitmill.data.pictures.decode import MAX_PIXELS, Picture, Pixels, decode

# A longer picture is trimmed before it is resized, so that a thin strip cannot fill the memory.
LONGEST_ASPECT = 4


def default_resize(side: int) -> int:
    """256 for 224: a margin of 32 pixels, or of a seventh for smaller images."""
    return min(side + 32, round(side * 8 / 7))


def resize_for_crop(side: int, share: float) -> int:
    """Rounded down, as in timm. A quotient that falls a hair short, as 224 / (224 / 232) may, is not."""
    return int(side / share + 1e-6)


def decode_for(
    picture: Picture, framing: Framing, max_pixels: int = MAX_PIXELS, shorter_side: float | None = None
) -> tuple[Pixels, tuple[int, int]]:
    """As `decode`, and by default just large enough for the plain view."""
    side = shorter_side or framing.resize
    return decode(picture, framing.shape[0], max_pixels, side, framing.value_range, framing.background)


def resize(pixels: Pixels, height: int, width: int, interpolation: Interpolation) -> Pixels:
    if pixels.shape[:2] == (height, width):
        return pixels
    # torch's kernel for channels-last uint8 gives Pillow's result several times faster.
    image = torch.from_numpy(np.require(pixels, requirements=("C", "W")))[None].permute(0, 3, 1, 2)
    resized = functional.interpolate(image, (height, width), mode=interpolation, antialias=True)
    return resized[0].permute(1, 2, 0).numpy()


def _centre(pixels: Pixels, height: int, width: int) -> Pixels:
    top, left = round((pixels.shape[0] - height) / 2), round((pixels.shape[1] - width) / 2)
    return pixels[top : top + height, left : left + width]


def plain_view(pixels: Pixels, framing: Framing) -> Pixels:
    """torchvision's `Resize`, then `CenterCrop`. Or all of the picture, stretched."""
    if framing.view == "whole":
        return resize(pixels, *framing.shape[1:], framing.interpolation)
    shorter, (_, *size) = min(pixels.shape[:2]), framing.shape
    pixels = _centre(pixels, *(min(side, LONGEST_ASPECT * shorter) for side in pixels.shape[:2]))
    height, width = (
        max(side * framing.resize // shorter, least)
        for side, least in zip(pixels.shape[:2], size, strict=True)
    )
    return _centre(resize(pixels, height, width, framing.interpolation), *size)


def channel_sums(view: Pixels) -> NDArray[np.int64]:
    """Per channel, the sum of the values and that of their squares."""
    counts = np.stack([np.bincount(view[..., each].ravel(), minlength=256) for each in range(view.shape[2])])
    return np.stack([counts @ np.arange(256), counts @ np.arange(256) ** 2])


def cut_views(
    picture: Callable[[int, float], Pixels],
    sizes: NDArray[np.integer],
    samples: Indices,
    sampling: Sampling,
    framing: Framing,
) -> tuple[Tensor, ...]:
    """Channels-last uint8 batches, one per view.

    `picture(place, shorter_side)` gives the picture at a place in the batch, with at least that
    shorter side if it has it. `sizes` are the pictures' full heights and widths.
    """
    channels, height, width = framing.shape
    # Crops of a whole picture are stretched as it is.
    tallness = height / width if framing.view == "whole" else sizes[:, 0] / sizes[:, 1]
    boxes = [crop_boxes(crop, samples, tallness) for crop in sampling.crops]
    needed = np.full(len(samples), float(framing.resize))
    if boxes:
        needed = sizes.min(1) * np.max(
            [((height, width) / (each[:, 2:] * sizes)).max(1) for each in boxes], 0
        )
    views = np.empty((len(boxes) or 1, len(samples), height, width, channels), np.uint8)
    for place in range(len(samples)):
        pixels = picture(place, needed[place])
        if not boxes:
            views[0, place] = plain_view(pixels, framing)
        for view, box in zip(views, boxes, strict=False):
            view[place] = resize(_inside(pixels, *box[place].tolist()), height, width, framing.interpolation)
    return tuple(torch.from_numpy(view).permute(0, 3, 1, 2) for view in views)


def _inside(pixels: Pixels, top: float, left: float, height: float, width: float) -> Pixels:
    def span(start: float, length: float, side: int) -> slice:
        count = max(1, round(length * side))
        first = min(round(start * side), side - count)
        return slice(first, first + count)

    return pixels[span(top, height, pixels.shape[0]), span(left, width, pixels.shape[1])]
