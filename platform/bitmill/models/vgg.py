"""VGG networks (Simonyan and Zisserman) with batch-norm, for small images."""

import math
from typing import ClassVar

from torch import nn

from bitmill.models.mlp import normalized_layers
from bitmill.models.model import ImageShape, Model, global_average, named_sequence

_WIDTHS = (64, 128, 256, 512, 512)


class Vgg(Model):
    stages: ClassVar[tuple[int, ...]]
    """The convolutions before each max-pool."""

    def features(self, channels: int) -> nn.Sequential:
        layers = nn.Sequential()
        for count, width in zip(self.stages, _WIDTHS, strict=False):
            for _ in range(count):
                layers.extend(
                    [nn.Conv2d(channels, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
                )
                channels = width
            # Rounding up leaves a pixel of the smallest image.
            layers.append(nn.MaxPool2d(2, ceil_mode=True))
        return layers

    def build(self, image_shape: ImageShape, classes: int) -> nn.Module:
        classifier = nn.Linear(_WIDTHS[-1], classes)
        return named_sequence(
            features=self.features(image_shape[0]), pool=global_average(), classifier=classifier
        )


class Vgg5(Vgg):
    """Two convolutions and three linear layers, all with batch-norm."""

    name: ClassVar[str] = "vgg5"
    stages: ClassVar[tuple[int, ...]] = (2,)
    layer_positions: ClassVar[tuple[int, ...] | None] = (2, 5, 10, 13, 16)

    def build(self, image_shape: ImageShape, classes: int) -> nn.Module:
        positions = math.prod(math.ceil(side / 2 ** len(self.stages)) for side in image_shape[1:])
        classifier = normalized_layers(_WIDTHS[len(self.stages) - 1] * positions, 256, 256, classes)
        return named_sequence(
            features=self.features(image_shape[0]), flatten=nn.Flatten(), classifier=classifier
        )


class Vgg9(Vgg5):
    """Six convolutions and three linear layers, all with batch-norm."""

    name: ClassVar[str] = "vgg9"
    stages: ClassVar[tuple[int, ...]] = (2, 2, 2)
    layer_positions: ClassVar[tuple[int, ...] | None] = (2, 5, 9, 12, 16, 19, 24, 27, 30)


_STAGES = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}
VGGS: list[type[Vgg]] = [Vgg5, Vgg9]
VGGS += [
    Vgg.variant(f"vgg{depth}", f"VGG-{depth} with batch-norm and one linear layer.", stages=stages)
    for depth, stages in _STAGES.items()
]
