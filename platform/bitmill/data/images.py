"""Image sets in memory, and the batches cut from them."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from bitmill.data.keyed import Indices


@dataclass(frozen=True)
class Batch:
    images: Tensor
    """uint8, (samples, channels, height, width)."""
    labels: Tensor
    samples: Indices
    """Positions in the split, which key each sample's augmentation."""


@dataclass(frozen=True)
class Split:
    images: Tensor
    """uint8, (samples, channels, height, width)."""
    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def subset(self, samples: Indices) -> "Split":
        index = torch.from_numpy(samples)
        return Split(self.images.index_select(0, index), self.labels.index_select(0, index))

    def batch(self, samples: Indices, device: torch.device) -> Batch:
        chosen = self.subset(samples)
        return Batch(chosen.images.to(device), chosen.labels.to(device), samples)


@dataclass(frozen=True)
class Normalization:
    """Per channel, for pixels scaled to [0, 1]."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def measure(cls, images: Tensor) -> "Normalization":
        """From integer sums, so that every machine gets the same bits."""
        means, stds = [], []
        for channel in images.unbind(1):
            counts = torch.bincount(channel.reshape(-1), minlength=256).tolist()
            pixels, total, squares = (sum(n * v**power for v, n in enumerate(counts)) for power in range(3))
            means.append(total / pixels / 255)
            stds.append((pixels * squares - total**2) ** 0.5 / pixels / 255 or 1.0)
        return cls(tuple(means), tuple(stds))

    @cached_property
    def _scale_and_shift(self) -> tuple[Tensor, Tensor]:
        mean, std = (torch.tensor(each, dtype=torch.float64).view(-1, 1, 1) for each in (self.mean, self.std))
        return (1 / (255 * std)).float(), (mean / std).float()

    def __call__(self, pixels: Tensor) -> Tensor:
        """Pixels from 0 to 255, of any type, as a model's float32 input."""
        scale, shift = (each.to(pixels.device) for each in self._scale_and_shift)
        return pixels.to(torch.float32, copy=True).mul_(scale).sub_(shift)


@dataclass(frozen=True)
class ImageData:
    train: Split
    val: Split
    test: Split
    classes: tuple[str, ...]
    normalization: Normalization
    fingerprint: str
    """A hash of the source's pixels and labels, however they were stored."""

    @property
    def image_shape(self) -> tuple[int, int, int]:
        _, channels, height, width = self.train.images.shape
        return channels, height, width

    @property
    def validates_on_test(self) -> bool:
        return self.val is self.test
