"""What a recipe needs to know of its experiment."""

from dataclasses import dataclass

from torch import Tensor

from bitmill.data.augmentation.augment import Augment
from bitmill.data.images import ImageData


@dataclass(frozen=True)
class Task:
    data: ImageData
    augment: Augment
    epochs: int
    example: Tensor
    """A few normalised images."""
    layer_positions: tuple[int, ...] | None = None
    """See `Model.layer_positions`."""
    architecture: str | None = None
    """Equal for networks that differ only in their weights."""
