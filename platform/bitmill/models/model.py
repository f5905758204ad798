"""What every architecture provides, and the user's own."""

from abc import abstractmethod
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from torch import Tensor, nn

from bitmill.config.errors import InputError
from bitmill.config.settings import Component, PluginComponent

ImageShape = tuple[int, int, int]
"""Channels, height and width."""


@dataclass(frozen=True, eq=False)
class Published:
    """What a library has under a model's name."""

    tensors: dict[str, Tensor]
    about: dict[str, Any]
    """Plain values: any `mean`, `std` and `interpolation` of its images, and `settings` for its model.

    Once it is read, it also has its model's `facts`.
    """


class Model(Component):
    channels_last: ClassVar[bool] = True
    """Whether it trains in that memory layout by default. Convolutions are faster in it."""

    layer_positions: ClassVar[tuple[int, ...] | None] = None
    """How the binarization paper's layers files number its layers, if not by their place in `modules()`."""

    may_skip_parameters: ClassVar[bool] = False
    """Whether a forward pass might leave parameters unused."""

    @abstractmethod
    def build(self, image_shape: ImageShape, classes: int) -> nn.Module:
        """A network from a batch of normalised images to one logit per class."""

    def require_torch(self, image_shape: ImageShape, classes: int) -> None:
        """Refuses if another engine computes its network, which then cannot be changed or exported."""

    @classmethod
    def variant(cls, name: str, description: str, **attributes: Any) -> type[Self]:
        """Another size of this architecture, with these class attributes."""
        own = {"__doc__": description, "__module__": cls.__module__, "__qualname__": f"{cls.__name__}.{name}"}
        # It has no source in which pydantic could look for docstrings.
        kind = type(name, (cls,), own | attributes | {"name": name}, use_attribute_docstrings=False)
        setattr(cls, name, kind)  # Where pickle looks for it.
        return kind

    @property
    def published_name(self) -> str | None:
        """Of what `fetch` gives, if the model needs that."""
        return None

    @property
    def idle_tag(self) -> str | None:
        """The part of its name that names weights, if it does not load them."""
        return None

    def fetch(self) -> Published:
        raise NotImplementedError

    def facts(self) -> dict[str, Any]:
        """The `origin` of what `fetch` gives, and any `crop_pct` of its images. It needs no network."""
        return {}

    def for_weights(self, settings: Mapping[str, Any] | None, channels: int) -> Self:
        """As some weights expect it. `settings` are their own model's, or None for another program's."""
        return self

    def fit_weights(self, tensors: dict[str, Tensor], network: Any) -> dict[str, Tensor]:
        """Starting weights under the network's names, and resampled for its image size."""
        return tensors


def named_sequence(**parts: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(parts))


def global_average() -> nn.Sequential:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())


def conv(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Conv2d:
    """Without bias, and padded to keep the image's size."""
    return nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)


class PluginModel(PluginComponent, Model):
    supplied: ClassVar[tuple[str, ...]] = ("num_classes", "in_channels", "image_size")
    may_skip_parameters: ClassVar[bool] = True
    channels_last: ClassVar[bool] = False  # It breaks code that flattens with `view`.

    def build(self, image_shape: ImageShape, classes: int) -> nn.Module:
        network = self.plugin.call(num_classes=classes, in_channels=image_shape[0], image_size=image_shape[1])
        if not isinstance(network, nn.Module):
            problem = f"{self.plugin.function}() returned {type(network).__name__}, not a torch.nn.Module."
            raise InputError(problem, "model")
        return network
