"""Small convolutional networks."""

import math
from itertools import pairwise
from typing import ClassVar

from torch import nn

from bitmill.models.model import ImageShape, Model, conv, named_sequence

_WIDTHS = (16, 32, 64)
_POOLS = 2


class Cnn(Model):
    """Three convolutions (16, 32, 64) with batch-norm, the first two max-pooled, and a linear layer."""

    name: ClassVar[str] = "cnn"

    def build(self, image_shape: ImageShape, classes: int) -> nn.Module:
        features = nn.Sequential()
        for place, (inputs, outputs) in enumerate(pairwise((image_shape[0], *_WIDTHS))):
            features.extend([conv(inputs, outputs), nn.BatchNorm2d(outputs)])
            if place < _POOLS:
                # Pooling before the ReLU gives the same values, and leaves it a quarter of the work.
                features.append(nn.MaxPool2d(2))
            features.append(nn.ReLU())
        positions = math.prod(side // 2**_POOLS for side in image_shape[1:])
        classifier = nn.Linear(_WIDTHS[-1] * positions, classes)
        return named_sequence(features=features, flatten=nn.Flatten(), classifier=classifier)


class Cnn3264(Model):
    """Two pooled 5x5 convolutions (32, 64) and 512 hidden units: the FedAvg paper's CNN."""

    name: ClassVar[str] = "cnn-32-64"

    def build(self, image_shape: ImageShape, classes: int) -> nn.Module:
        features = nn.Sequential()
        for inputs, outputs in pairwise((image_shape[0], 32, 64)):
            features.extend([nn.Conv2d(inputs, outputs, 5, padding=2), nn.MaxPool2d(2), nn.ReLU()])
        hidden = nn.Sequential(
            nn.Linear(64 * math.prod(side // 4 for side in image_shape[1:]), 512), nn.ReLU()
        )
        return named_sequence(
            features=features, flatten=nn.Flatten(), hidden=hidden, classifier=nn.Linear(512, classes)
        )
