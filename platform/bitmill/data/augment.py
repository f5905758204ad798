"""Augmentation: of whole batches where it can be, with each sample's own keyed parameters."""

from functools import cache
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from bitmill.config.settings import Settings
from bitmill.data import keyed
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

    def sampling(self, key: int) -> Sampling:
        crops = (Crop(keyed.derive(key, "crop"), self.min_area),) if self.min_area else ()
        return Sampling(key, crops, self.crop_padding, self.flip, self.auto_augment)


class Views(Settings):
    """The random views that a self-supervised recipe compares."""

    min_area: Area = 0.2
    """The smallest share of the image that a crop covers before it is resized."""
    jitter: Annotated[float, Field(ge=0, le=1)] = 0.4
    """In four views of five, brightness and contrast are each scaled by 1 plus or minus up to this."""
    flip: bool = True
    """Mirror half of the views left to right."""

    def sampling(self, key: int) -> Sampling:
        crops = (
            Crop(keyed.derive(keyed.derive(key, "view", view), "crop"), self.min_area) for view in (1, 2)
        )
        return Sampling(key, tuple(crops))

    def __call__(self, batch: Batch, key: int) -> tuple[Tensor, ...]:
        """Both views, as float pixels from 0 to 255."""
        keys = (keyed.derive(key, "view", view) for view in (1, 2))
        return tuple(
            self._vary(view.float(), batch.samples, each)
            for view, each in zip(batch.views, keys, strict=True)
        )

    def _vary(self, view: Tensor, samples: keyed.Indices, key: int) -> Tensor:
        draws = torch.from_numpy(keyed.uniform(key, samples, 4)).float().to(view.device)
        coin, chance, brightness, contrast = draws.view(4, -1, 1, 1, 1)
        if self.flip:
            view = torch.where(coin < 0.5, view.flip(3), view)
        strength = self.jitter * (chance < 0.8)
        view = (view * (1 + strength * (2 * brightness - 1))).clamp_(0, 255)
        mean = view.mean((1, 2, 3), keepdim=True)
        return torch.lerp(mean, view, 1 + strength * (2 * contrast - 1)).clamp_(0, 255)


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
