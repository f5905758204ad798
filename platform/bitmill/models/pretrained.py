"""Published weights, and fitting them to other channels."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor


@dataclass(frozen=True)
class Published:
    """What a library has under a model's name."""

    tensors: dict[str, Tensor]
    about: dict[str, Any]
    """Plain values: any `mean`, `std` and `interpolation` of its images, and `settings` for its model."""


def fit_channels(weight: Tensor, channels: int) -> Tensor:
    """A first convolution's weight for other inputs, such that a grey image gives about the same response."""
    if channels == 1:
        return weight.sum(1, keepdim=True)
    own = weight.shape[1]
    return weight.repeat(1, -(-channels // own), 1, 1)[:, :channels] * (own / channels)
