"""The two random views of an image that SimSiam compares."""

from functools import partial
from typing import Annotated

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from bitmill.config.settings import Settings
from bitmill.data import keyed
from bitmill.data.augmentation import colour, pixel_kernels
from bitmill.data.augmentation.augment import Area
from bitmill.data.augmentation.rows import beside, change_rows
from bitmill.data.images import Batch, Crop, Sampling

Chance = Annotated[float, Field(ge=0, le=1)]

_SIGMAS = (0.1, 2.0)

VARIATION = np.dtype(
    [
        ("jitters", bool),
        ("factors", float, 3),  # Brightness, contrast and saturation.
        ("turn", float),
        ("order", int, 4),  # Of those three and, as number 3, the hue.
        ("is_grey", bool),
        ("sigma", float),  # 0 is no blur.
        ("flips", bool),
    ]
)
"""What is done to one cropped view."""


class Views(Settings):
    min_area: Area = 0.2
    """A view is a crop of at least this share of the image, resized."""
    jitter_chance: Chance = 0.8
    """The chance that a view's colours are jittered."""
    jitter: Chance = 0.4
    """Brightness, contrast and saturation are each scaled by 1 plus or minus up to this."""
    hue: Annotated[float, Field(ge=0, le=0.5)] = 0.1
    """The hue turns by up to this share of the circle."""
    grey_chance: Chance = 0.2
    """The chance that a view is made grey."""
    blur_chance: Chance = 0.5
    """The chance that a view gets a Gaussian blur. The paper has none at 32 pixels."""
    flip: bool = True
    """Mirror half of the views left to right."""

    def sampling(self, key: int) -> Sampling:
        return Sampling(key, tuple(Crop(keyed.derive(key, "crop", view), self.min_area) for view in (1, 2)))

    def __call__(self, batch: Batch, key: int, blur_size: int) -> tuple[Tensor, ...]:
        """Both views, as float pixels from 0 to 255."""
        return tuple(
            vary(view, self.variations(batch.samples, keyed.derive(key, "view", number)), blur_size)
            for number, view in enumerate(batch.views, 1)
        )

    def variations(self, samples: keyed.Indices, key: int) -> NDArray[np.void]:
        draws, chosen = keyed.uniform(key, samples, 13), np.empty(len(samples), VARIATION)
        chosen["jitters"] = draws[0] < self.jitter_chance
        chosen["factors"] = 1 + self.jitter * (2 * draws[1:4].T - 1)
        chosen["turn"] = self.hue * (2 * draws[4] - 1)
        chosen["order"] = draws[5:9].T.argsort(1)
        chosen["is_grey"] = draws[9] < self.grey_chance
        chosen["sigma"] = np.interp(draws[10], (0, 1), _SIGMAS) * (draws[11] < self.blur_chance)
        chosen["flips"] = (draws[12] < 0.5) & self.flip
        return chosen


def vary(images: Tensor, variations: NDArray[np.void], blur_size: int) -> Tensor:
    """Colour jitter, greyscale, blur and flip, on the images' device."""
    if images.device.type != "cpu":
        return vary_with_torch(images, variations, blur_size)
    varied = images.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
    fields = (np.ascontiguousarray(variations[name]) for name in VARIATION.names or ())
    pixel_kernels.vary(varied.numpy(), *fields, blur_size)
    return varied


def vary_with_torch(images: Tensor, variations: NDArray[np.void], blur_size: int) -> Tensor:
    """For any device. On a CPU the kernels are several times faster, since each image stays in its cache."""
    varied = images.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
    change_rows(varied, variations["jitters"], partial(_jitter, variations[variations["jitters"]]))
    if images.shape[1] == 3:
        change_rows(varied, variations["is_grey"], lambda some: colour.grey(some).expand_as(some))
    sigmas = variations["sigma"].astype(np.float32)
    change_rows(varied, sigmas > 0, partial(colour.blur, size=blur_size), sigmas)
    change_rows(varied, variations["flips"], lambda some: some.flip(3))
    return varied


def _jitter(variations: NDArray[np.void], images: Tensor) -> Tensor:
    """Three rounds of blends, each image's hue turning before, between or after them."""
    order, is_colour = variations["order"], images.shape[1] == 3
    hue_place, blends = (order == 3).argmax(1), order[order != 3].reshape(-1, 3)
    factors = variations["factors"] if is_colour else variations["factors"] ** [1, 1, 0]
    for place in range(4):
        if is_colour:
            turns = variations["turn"].astype(np.float32)
            change_rows(images, (hue_place == place) & (turns != 0), colour.shift_hue, turns)
        if place < 3:
            due = np.where(blends[:, place, None] == np.arange(3), factors, 1)
            colour.adjust_(images, *beside(images, due.astype(np.float32)).unbind(1))
    return images
