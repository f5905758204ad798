"""Binary weights with a straight-through gradient (Lan, arXiv 2111.07046).

A layer keeps its real-valued *latent* weights as its parameter. While it is switched on, its
`weight` reads as their sign. Nothing is scaled or clipped, and the latent weights are never
overwritten. Unlike in the paper's code, the sign of 0 is +1, since one bit cannot store a zero.
"""

from functools import cache
from typing import Any, cast

import torch
from torch import Tensor, nn


class _Sign(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, latent: Tensor) -> Tensor:
        # Several times faster on a CPU than `where`. Zeros of either sign become +1.
        return latent.sign().add_(0.5).sign_()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        return gradients[0]


class BinaryWeight(nn.Module):
    """Mixed into a layer's own class, which keeps its `forward` and its state-dict keys."""

    binary = False

    @property
    def latent_weight(self) -> nn.Parameter:
        return cast(nn.Parameter, self._parameters["weight"])

    @property
    def weight(self) -> Tensor:
        return _Sign.apply(self.latent_weight) if self.binary else self.latent_weight


@cache
def _switchable(layer_class: type) -> type:
    return type(f"Binary{layer_class.__name__}", (BinaryWeight, layer_class), {})


def make_binarizable(network: nn.Module) -> dict[str, BinaryWeight]:
    """Give every convolution and linear layer a `binary` switch, in place, and leave it off.

    Returns those layers by name, in module order.
    """
    kinds = (
        nn.Conv1d,
        nn.Conv2d,
        nn.Conv3d,
        nn.ConvTranspose1d,
        nn.ConvTranspose2d,
        nn.ConvTranspose3d,
        nn.Linear,
    )
    layers: dict[str, Any] = {
        name: module for name, module in network.named_modules() if isinstance(module, kinds)
    }
    for name, layer in layers.items():
        if layer._parameters.get("weight") is None:
            raise ValueError(
                f"the weight of '{name}' is computed, as by weight_norm, and cannot be binarized"
            )
    for layer in layers.values():
        if not isinstance(layer, BinaryWeight):
            layer.__class__ = _switchable(layer.__class__)
    return layers
