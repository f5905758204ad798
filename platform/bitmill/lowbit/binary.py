"""Binary weights with a straight-through gradient (Lan, arXiv 2111.07046).

Unlike in the paper's code, the sign of 0 is +1, since one bit cannot store a zero, and the latent
weights are never overwritten.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from bitmill.lowbit.layers import (
    Levels,
    LowBitLayer,
    mix_in,
    require_convertible,
    warn_of_float_matrices,
    weight_layers,
)
from bitmill.lowbit.patterns import matching
from bitmill.lowbit.tracing import trace_layers


class _Sign(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, latent: Tensor, scale: Tensor | None) -> Tensor:
        # Several times faster on a CPU than `where`. Zeros of either sign become +1. The clone keeps
        # a one-channel weight's layout, which picks the convolution's kernel, and so its rounding.
        signs = latent.clone().sign_().add_(0.5).sign_()
        return signs if scale is None else signs.mul_(scale)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return gradients[0], None


class BinaryLayer(LowBitLayer):
    binary = True
    """While it is false, this is an ordinary layer."""
    scaled = False

    def _scale(self) -> Tensor | None:
        if not self.scaled:
            return None
        # In row-major order, so that its bits do not depend on the layout in memory.
        return self.latent_weight.detach().contiguous().abs().mean(self.within_channel(), keepdim=True)

    @property
    def weight(self) -> Tensor:
        return _Sign.apply(self.latent_weight, self._scale()) if self.binary else self.latent_weight

    def levels(self) -> Levels | None:
        if not self.binary:
            return None
        latent, scale = self.latent_weight.detach(), self._scale()
        return Levels((latent >= 0).byte(), 1, 2 * (latent.new_ones(()) if scale is None else scale))

    @torch.no_grad()
    def clip(self) -> None:
        """Bring the latent weights within -1 and 1. Some methods do that after each optimizer step."""
        self.latent_weight.clamp_(-1, 1)


def binarize(
    network: nn.Module, keep_float: Iterable[str] = (), scale: bool = False, example: Tensor | None = None
) -> dict[str, BinaryLayer]:
    """Make the convolutions and linear layers compute with the signs of their weights, in place.

    `keep_float` are names or patterns of layers. With an `example` batch they may also be `first`,
    `last` and `shortcuts`. With `scale`, each output channel is multiplied by its mean magnitude.
    Returns the converted layers by name, in module order.
    """
    layers, patterns = (
        weight_layers(network),
        [keep_float] if isinstance(keep_float, str) else list(keep_float),
    )
    trace = trace_layers(network, example) if patterns and example is not None else None
    kept = {name for pattern in patterns for name in matching(pattern, layers, trace)}
    warn_of_float_matrices(network)
    return binarize_layers({name: layer for name, layer in layers.items() if name not in kept}, scale)


def binarize_layers(layers: dict[str, nn.Module], scale: bool) -> dict[str, BinaryLayer]:
    require_convertible(layers)
    converted = {name: mix_in(BinaryLayer, layer) for name, layer in layers.items()}
    for layer in converted.values():
        layer.scaled = scale
    return converted
