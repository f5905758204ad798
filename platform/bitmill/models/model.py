"""What every architecture provides, and the user's own."""

from abc import abstractmethod
from collections import OrderedDict
from typing import ClassVar

from torch import nn

from bitmill.config.errors import InputError
from bitmill.config.settings import Component, PluginComponent

ImageShape = tuple[int, int, int]
"""Channels, height and width."""


class Model(Component):
    channels_last: ClassVar[bool] = True
    """Whether it trains in that memory layout by default. Convolutions are faster in it."""

    layer_positions: ClassVar[tuple[int, ...] | None] = None
    """How the binarization paper's layers files number its layers, if not by their place in `modules()`."""

    @abstractmethod
    def build(self, image_shape: ImageShape, classes: int) -> nn.Module:
        """A network from a batch of normalised images to one logit per class."""


def named_sequence(**parts: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(parts))


def global_average() -> nn.Sequential:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())


def conv(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Conv2d:
    """Without bias, and padded to keep the image's size."""
    return nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)


class PluginModel(PluginComponent, Model):
    supplied: ClassVar[tuple[str, ...]] = ("num_classes", "in_channels", "image_size")
    channels_last: ClassVar[bool] = False  # It breaks code that flattens with `view`.

    def build(self, image_shape: ImageShape, classes: int) -> nn.Module:
        network = self.plugin.call(num_classes=classes, in_channels=image_shape[0], image_size=image_shape[1])
        if not isinstance(network, nn.Module):
            problem = f"{self.plugin.function}() returned {type(network).__name__}, not a torch.nn.Module."
            raise InputError(problem, "model")
        return network
