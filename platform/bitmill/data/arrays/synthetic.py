"""Noise in the shape of a data set, for measuring speed."""

from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from bitmill.data import keyed
from bitmill.data.arrays.split import ArraySplit
from bitmill.data.images import Splits
from bitmill.data.source import DataSource
from bitmill.data.splitting.numbered import Origin

_DISTINCT_IMAGES = 64


@dataclass(frozen=True)
class _RepeatingSplit(ArraySplit):
    """Any number of samples in the memory of a few: a sample's image is chosen by its label."""

    def subset(self, samples: keyed.Indices) -> Self:
        return replace(self, labels=self.labels[samples])

    def _rows(self, samples: keyed.Indices) -> Tensor:
        return super()._rows(self.labels.numpy()[samples] % len(self.images))


class Synthetic(DataSource):
    """A few noise images, repeated. For measuring speed: its accuracy means nothing."""

    name: ClassVar[str] = "synthetic"
    origin: ClassVar[Origin] = "generated"

    image_size: Annotated[int, Field(ge=4, le=2048)] = 224
    """The side of the images, in pixels."""
    channels: Annotated[int, Field(ge=1, le=16)] = 3
    """The number of colour channels."""
    classes: Annotated[int, Field(ge=2, le=100_000)] = 1000
    """The number of classes."""
    size: Annotated[int, Field(ge=10, le=10_000_000)] = 10_000
    """The number of images, of which a tenth each, up to 5,000, go to validation and test."""

    def read(self) -> Splits:
        shape = (_DISTINCT_IMAGES, self.channels, self.image_size, self.image_size)
        noise = np.random.RandomState(0).randint(0, 256, shape, np.uint8)  # Its stream is frozen.
        split = _RepeatingSplit.of(torch.from_numpy(noise), torch.arange(self.size) % self.classes)
        return Splits(split, None, None, tuple(map(str, range(self.classes))), "synthetic")
