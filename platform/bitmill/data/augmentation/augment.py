"""Augmentation: of whole batches where it can be, with each sample's own keyed parameters."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from bitmill.config.settings import Settings
from bitmill.data import keyed
from bitmill.data.augmentation.rows import beside
from bitmill.data.augmentation.strong_views import StrongViews
from bitmill.data.images import Batch, Crop, Policy, Sampling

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
    strong_share: Annotated[float, Field(ge=0, le=1)] = 0.0
    """This share of the labelled images also gets a strong view: RandAugment and a grey square."""
    strong_views: StrongViews = StrongViews()
    """What a strong view is made of, here and for FixMatch's unlabelled images."""

    def sampling(self, key: int) -> Sampling:
        crops = (Crop(keyed.derive(key, "crop"), self.min_area),) if self.min_area else ()
        return Sampling(key, crops, self.crop_padding, self.flip, self.auto_augment)

    def strengthened(self, batch: Batch, key: int) -> Tensor:
        """Its images, of which `strong_share` have become strong views."""
        if not self.strong_share:
            return batch.images
        is_chosen = keyed.uniform(keyed.derive(key, "strong share"), batch.samples, 1)[0] < self.strong_share
        rows, images = beside(batch.images, is_chosen.nonzero()[0]), batch.images.clone()
        if len(rows):
            strong = self.strong_views(images[rows], batch.samples[is_chosen], keyed.derive(key, "strong"))
            images[rows] = strong.to(images.dtype)
        return images


def auto_augment(images: Tensor, samples: keyed.Indices, policy: Policy, key: int) -> Tensor:
    """torchvision's AutoAugment, which draws from torch's generator: that is reseeded for each image."""
    from torchvision.transforms import v2  # Slow to import.

    augment = v2.AutoAugment(v2.AutoAugmentPolicy(policy), v2.InterpolationMode.BILINEAR)
    pixels = images.round().byte() if images.is_floating_point() else images
    augmented = []
    for image, sample in zip(pixels, samples, strict=True):
        torch.default_generator.manual_seed(keyed.derive(key, "auto", sample))
        augmented.append(augment(image))
    return torch.stack(augmented)
