"""Augmentation of whole batches, on their device, with each sample's own keyed parameters."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from bitmill.config.settings import Settings
from bitmill.data import keyed
from bitmill.data.images import Batch

_ASPECT_RANGE = (3 / 4, 4 / 3)
_CROP_TRIES = 10


class Augment(Settings):
    """The training images of the recipes that use labels."""

    crop_padding: Annotated[int, Field(ge=0, le=256)] = 0
    """Pad each side with this many black pixels, then crop back to size at a random place."""
    flip: bool = False
    """Mirror half of the images left to right."""

    def __call__(self, batch: Batch, key: int) -> Tensor:
        images = batch.images
        if not (self.crop_padding or self.flip):
            return images
        top, left, coin = torch.from_numpy(keyed.uniform(key, batch.samples, 3)).to(images.device)
        if self.crop_padding:
            places = 2 * self.crop_padding + 1
            images = padded_crop(images, self.crop_padding, (top * places).long(), (left * places).long())
        if self.flip:
            images = torch.where(coin.view(-1, 1, 1, 1) < 0.5, images.flip(3), images)
        return images


class Views(Settings):
    """The random views that a self-supervised recipe compares."""

    min_area: Annotated[float, Field(gt=0, le=1)] = 0.2
    """The smallest share of the image that a crop covers before it is resized."""
    jitter: Annotated[float, Field(ge=0, le=1)] = 0.4
    """In four views of five, brightness and contrast are each scaled by 1 plus or minus up to this."""
    flip: bool = True
    """Mirror half of the views left to right."""

    def __call__(self, batch: Batch, key: int) -> Tensor:
        """One view of each image, as float pixels from 0 to 255."""
        boxes = crop_boxes(keyed.derive(key, "crop"), batch.samples, self.min_area, batch.images.shape[2:])
        draws = torch.from_numpy(keyed.uniform(key, batch.samples, 4)).float().to(batch.images.device)
        coin, chance, brightness, contrast = draws.view(4, -1, 1, 1, 1)
        views = resized_crop(batch.images.float(), boxes.to(draws.device))
        if self.flip:
            views = torch.where(coin < 0.5, views.flip(3), views)
        strength = self.jitter * (chance < 0.8)
        views = (views * (1 + strength * (2 * brightness - 1))).clamp_(0, 255)
        mean = views.mean((1, 2, 3), keepdim=True)
        return torch.lerp(mean, views, 1 + strength * (2 * contrast - 1)).clamp_(0, 255)


def padded_crop(images: Tensor, padding: int, top: Tensor, left: Tensor) -> Tensor:
    count, _, height, width = images.shape
    windows = functional.pad(images, (padding,) * 4).unfold(2, height, 1).unfold(3, width, 1)
    return windows[torch.arange(count, device=images.device), :, top, left]


def crop_boxes(key: int, samples: keyed.Indices, min_area: float, size: tuple[int, ...]) -> Tensor:
    """Rows of top, left, height and width, as shares of the image's sides.

    Each sample takes the first of several tries that fits inside the image, or else the whole image.
    """
    draws = keyed.uniform(key, samples, 2 * _CROP_TRIES + 2)
    area = min_area + (1 - min_area) * draws[:_CROP_TRIES]
    narrowest, widest = _ASPECT_RANGE
    aspect = narrowest * (widest / narrowest) ** draws[_CROP_TRIES:-2] * size[0] / size[1]
    heights, widths = np.sqrt(area / aspect), np.sqrt(area * aspect)
    fits = (heights <= 1) & (widths <= 1)
    first = fits.argmax(0), np.arange(len(samples))
    height, width = (np.where(fits.any(0), sides[first], 1.0) for sides in (heights, widths))
    boxes = np.stack([draws[-2] * (1 - height), draws[-1] * (1 - width), height, width], axis=1)
    return torch.from_numpy(boxes).float()


def resized_crop(images: Tensor, boxes: Tensor) -> Tensor:
    """Each image's box, stretched bilinearly to the size of the whole image."""
    top, left, height, width = boxes.unbind(1)
    zero = torch.zeros_like(top)
    affine = torch.stack([width, zero, 2 * left + width - 1, zero, height, 2 * top + height - 1], 1)
    grid = functional.affine_grid(affine.view(-1, 2, 3), list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
