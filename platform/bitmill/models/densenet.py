"""DenseNet (Huang, Liu, van der Maaten and Weinberger) for small images."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from bitmill.models.model import ImageShape, Model, conv, global_average, named_sequence

_GROWTH = 12
_BLOCKS = (6, 12, 24, 16)


def _activated_conv(inputs: int, outputs: int, size: int) -> list[nn.Module]:
    return [nn.BatchNorm2d(inputs), nn.ReLU(inplace=True), conv(inputs, outputs, size)]


class DenseLayer(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([super().forward(x), x], 1)


class Densenet(Model):
    """DenseNet with growth 12 and blocks of 6, 12, 24 and 16 layers."""

    name: ClassVar[str] = "densenet"

    def build(self, image_shape: ImageShape, classes: int) -> nn.Module:
        channels = 2 * _GROWTH
        features = nn.Sequential(conv(image_shape[0], channels))
        for block, count in enumerate(_BLOCKS):
            if block:
                features.extend(
                    [*_activated_conv(channels, channels // 2, 1), nn.AvgPool2d(2, ceil_mode=True)]
                )
                channels //= 2
            for _ in range(count):
                features.append(
                    DenseLayer(
                        *_activated_conv(channels, 4 * _GROWTH, 1), *_activated_conv(4 * _GROWTH, _GROWTH, 3)
                    )
                )
                channels += _GROWTH
        features.extend([nn.BatchNorm2d(channels), nn.ReLU(inplace=True)])
        return named_sequence(
            features=features, pool=global_average(), classifier=nn.Linear(channels, classes)
        )
