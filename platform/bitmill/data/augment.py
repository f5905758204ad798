"""Augmentation: of whole batches where it can be, with each sample's own keyed parameters."""

from functools import cache
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from bitmill.config.settings import Settings
from bitmill.data import keyed
from bitmill.data.images import Crop, Policy, Sampling

Area = Annotated[float, Field(gt=0, le=1)]


class Augment(Settings):
    """The training images of the recipes that use labels."""

    min_area: Area | None = None
    """Take a random crop of at least this share of the image, and resize it."""
    crop_padding: Annotated[int, Field(ge=0, le=256)] = 0
    """Pad each side with this many black pixels, then crop back to size at a random place."""
    flip: bool = False
    """Mirror half of the images left to right."""
    auto_augment: Policy | None = None
    """One of AutoAugment's policies."""

    def sampling(self, key: int) -> Sampling:
        crops = (Crop(keyed.derive(key, "crop"), self.min_area),) if self.min_area else ()
        return Sampling(key, crops, self.crop_padding, self.flip, self.auto_augment)


@cache
def _auto_augmenter(policy: Policy) -> Any:
    from torchvision.transforms import v2  # Slow to import.

    return v2.AutoAugment(v2.AutoAugmentPolicy(policy), v2.InterpolationMode.BILINEAR)


def auto_augment(images: Tensor, samples: keyed.Indices, policy: Policy, key: int) -> Tensor:
    """torchvision's AutoAugment, which draws from torch's generator: that is reseeded for each image."""
    pixels = images.round().byte() if images.is_floating_point() else images
    augmented = []
    for image, sample in zip(pixels, samples, strict=True):
        torch.default_generator.manual_seed(keyed.derive(key, "auto", sample))
        augmented.append(_auto_augmenter(policy)(image))
    return torch.stack(augmented)
