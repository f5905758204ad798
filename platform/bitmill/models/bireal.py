"""Bi-Real Net (Liu et al., arXiv 1808.00278): a ResNet with a shortcut round every convolution.

These networks are float until a recipe binarizes them. The Hardtanh before each convolution is their
nonlinearity until then, and changes no sign.
"""

from itertools import pairwise
from typing import ClassVar

from torch import Tensor, nn

from bitmill.models.model import ImageShape, Model, conv, global_average, named_sequence


class BirealBlock(nn.Module):
    """One convolution. It halves the image's size if it widens the channels."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.activation = nn.Hardtanh()
        self.conv = conv(inputs, outputs, stride=1 if inputs == outputs else 2)
        self.bn = nn.BatchNorm2d(outputs)
        self.shortcut: nn.Module = nn.Identity()
        if inputs != outputs:
            pool = nn.AvgPool2d(2, ceil_mode=True, count_include_pad=False)  # Odd sizes round up in both.
            self.shortcut = named_sequence(
                pool=pool, conv=conv(inputs, outputs, 1), bn=nn.BatchNorm2d(outputs)
            )

    def forward(self, x: Tensor) -> Tensor:
        return self.bn(self.conv(self.activation(x))) + self.shortcut(x)


def _network(first: nn.Conv2d, pool: nn.Module, widths: list[int], classes: int) -> nn.Module:
    return named_sequence(
        stem=named_sequence(conv=first, bn=nn.BatchNorm2d(first.out_channels), pool=pool),
        blocks=nn.Sequential(*(BirealBlock(*pair) for pair in pairwise([first.out_channels, *widths]))),
        pool=global_average(),
        classifier=nn.Linear(widths[-1], classes),
    )


class Bireal18(Model):
    """Bi-Real Net with ResNet-18's layers, for photos. It is made for binary activations."""

    name: ClassVar[str] = "bireal18"

    def build(self, image_shape: ImageShape, classes: int) -> nn.Module:
        widths = [width for width in (64, 128, 256, 512) for _ in range(4)]
        return _network(conv(image_shape[0], 64, 7, stride=2), nn.MaxPool2d(3, 2, 1), widths, classes)


class Bireal8(Model):
    """A Bi-Real Net of six blocks, 32 to 128 wide, for images of 28 or 32 pixels."""

    name: ClassVar[str] = "bireal8"

    def build(self, image_shape: ImageShape, classes: int) -> nn.Module:
        return _network(conv(image_shape[0], 32), nn.MaxPool2d(2), [32, 32, 64, 64, 128, 128], classes)
