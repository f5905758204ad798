"""A layer's numbers for each channel, chosen so that a file holds them exactly in 16 bits or fewer.

A file folds a batch-norm into its convolution, so it is the folded numbers that must be short.
"""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from bitmill.lowbit.wiring import Wiring

BFLOAT16_BITS = 8
"""How many significant bits that has."""


@dataclass(frozen=True)
class Channels:
    """What a layer's products are multiplied by, and what is added to them."""

    bias: nn.Parameter | None
    norm: Any

    @classmethod
    def of(cls, network: nn.Module, name: str, wiring: Wiring) -> Self:
        norm = network.get_submodule(wiring.norms[name]) if name in wiring.norms else None
        return cls(network.get_parameter(f"{name}.bias".lstrip(".")) if name in wiring.biased else None, norm)

    def _gains(self) -> Tensor:
        norm = self.norm
        return (norm.weight.double() if norm.affine else 1) / (norm.running_var.double() + norm.eps).sqrt()

    def short_steps(self, steps: Tensor, bits: int = BFLOAT16_BITS) -> Tensor:
        """Each raised until, times its gain, it has that many significant bits."""
        gains = self._gains().abs().cpu().view_as(steps) if self.norm and steps.ndim else torch.ones(())
        fraction, exponent = torch.frexp(steps.double() * gains)
        short = torch.ldexp((fraction * 2**bits).ceil() / 2**bits, exponent.double())
        return torch.where(gains > 0, short / gains, steps).float()

    @torch.no_grad()
    def shift(self, amounts: Tensor) -> None:
        """Adds to each channel's outputs, if anything can. The folded bias is then rounded to float16."""
        norm, bias = self.norm, self.bias
        if bias is not None:
            bias.add_(amounts.to(bias))
        elif norm:
            norm.running_mean -= amounts.to(norm.running_mean)
        if norm and norm.affine:
            folded = norm.bias + self._gains() * (
                (0 if bias is None else bias.double()) - norm.running_mean.double()
            )
            norm.bias += (_as_float16(folded) - folded).float()
        elif bias is not None:
            bias.copy_(_as_float16(bias))


def _as_float16(values: Tensor) -> Tensor:
    return torch.where((short := values.half()).isfinite(), short.to(values), values)
