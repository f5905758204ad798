"""A small convolutional network."""

import math
from collections import OrderedDict
from itertools import pairwise
from typing import ClassVar

from torch import nn

from bitmill.models.model import ImageShape, Model

_WIDTHS = (16, 32, 64)


class Cnn(Model):
    """Three convolutions (16, 32, 64), each with batch-norm and max-pooling, and a linear layer."""

    name: ClassVar[str] = "cnn"
    channels_last: ClassVar[bool] = True

    def build(self, image_shape: ImageShape, classes: int) -> nn.Module:
        features = nn.Sequential()
        for inputs, outputs in pairwise((image_shape[0], *_WIDTHS)):
            features.append(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False))
            # Pooling first gives the same values, and leaves the ReLU a quarter of the work.
            features.extend([nn.BatchNorm2d(outputs), nn.MaxPool2d(2, ceil_mode=True), nn.ReLU()])
        positions = math.prod(math.ceil(side / 2 ** len(_WIDTHS)) for side in image_shape[1:])
        parts: OrderedDict[str, nn.Module] = OrderedDict(
            features=features, flatten=nn.Flatten(), classifier=nn.Linear(_WIDTHS[-1] * positions, classes)
        )
        return nn.Sequential(parts)
