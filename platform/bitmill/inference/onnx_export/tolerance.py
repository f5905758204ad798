"""How far an ONNX file's outputs may be from its model's."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

_MOST_ADDED_ERROR = 0.15


def _errors(expected: Tensor, got: Tensor) -> Tensor:
    return (got - expected).norm(dim=1) / expected.norm(dim=1).mean()


@dataclass(frozen=True)
class Tolerance:
    """For another library's arithmetic."""

    median_error: float | None = None
    """Of a network that rounds its activations. One of them can tip onto the next level, and that spreads."""

    @classmethod
    def of_rounding(cls, network: nn.Module, images: Tensor, expected: Tensor) -> Self:
        """5%, or half as much again as the network's own outputs move under invisible noise."""
        grey_level = (images.max() - images.min()) / 255
        noise = torch.rand(images.shape, generator=torch.Generator().manual_seed(0)) - 0.5
        return cls(max(0.05, 1.5 * float(_errors(expected, network(images + grey_level * noise)).median())))

    def accepts(self, expected: Tensor, got: Tensor, rounds_more: bool = False) -> bool:
        """A graph that `rounds_more` than training did has a limit, however unsteady the network is."""
        if got.shape != expected.shape or not got.isfinite().all():
            return False
        if self.median_error is None:
            return bool(_errors(expected, got).max() <= 1e-3)
        agreeing = (got.argmax(1) == expected.argmax(1)).float().mean()
        limit = min(self.median_error, _MOST_ADDED_ERROR) if rounds_more else self.median_error
        return bool(_errors(expected, got).median() <= limit and agreeing >= 0.9)
