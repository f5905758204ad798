"""What every architecture provides, and the user's own."""

from abc import abstractmethod
from typing import ClassVar

from torch import nn

from bitmill.config.errors import InputError
from bitmill.config.settings import Component, PluginComponent

ImageShape = tuple[int, int, int]
"""Channels, height and width."""


class Model(Component):
    channels_last: ClassVar[bool] = False
    """Whether it trains in that memory layout, in which convolutions are faster."""

    @abstractmethod
    def build(self, image_shape: ImageShape, classes: int) -> nn.Module:
        """A network from a batch of normalised images to one logit per class."""


class PluginModel(PluginComponent, Model):
    supplied: ClassVar[tuple[str, ...]] = ("num_classes", "in_channels", "image_size")

    def build(self, image_shape: ImageShape, classes: int) -> nn.Module:
        network = self.plugin.call(num_classes=classes, in_channels=image_shape[0], image_size=image_shape[1])
        if not isinstance(network, nn.Module):
            problem = f"{self.plugin.function}() returned {type(network).__name__}, not a torch.nn.Module."
            raise InputError(problem, "model")
        return network
