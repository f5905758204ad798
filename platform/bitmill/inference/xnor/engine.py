"""Choosing the layers of a network that the kernels compute."""

import copy
import logging
from typing import Any

import torch
from torch import Tensor, nn

from bitmill.inference.xnor.convolution import XnorConvolution
from bitmill.inference.xnor.fusion import FusedSequence, is_plain
from bitmill.lowbit.binary import BinaryLayer, has_binary_input, sign_hook
from bitmill.lowbit.layers import channel_dim, weight_layers

log = logging.getLogger(__name__)


def suits_xnor(network: nn.Module) -> bool:
    """Whether some layer has both binary weights and binary inputs."""
    return any(map(_is_binary, weight_layers(network).values()))


@torch.no_grad()
def to_xnor(network: nn.Module) -> nn.Module:
    """A copy of a network on the CPU and in eval mode, whose binary layers compute on packed bits.

    It is for inference: it gives no gradients, and does not see later changes to its weights.
    """
    if not suits_xnor(network):
        raise ValueError(
            "The XNOR engine needs a layer with both binary weights and binary inputs, and this model has "
            "none. Train it with recipe.activations: binary."
        )
    if any(module.training for module in network.modules()):
        raise ValueError("The XNOR engine needs a model in eval mode. Call its eval() first.")
    if any(parameter.device.type != "cpu" for parameter in network.parameters()):
        raise ValueError("The XNOR engine runs on the CPU. Call the model's cpu() first.")
    network = copy.deepcopy(network).requires_grad_(False)
    taken, left = set(), []
    for name, layer in weight_layers(network).items():
        if not _is_binary(layer):
            continue
        if obstacle := _obstacle(layer):
            left.append(f"{name} ({obstacle})")
        else:
            taken.add(_without_signs(layer))
    if left:
        log.warning("The XNOR engine leaves these binary layers to torch: %s", ", ".join(left))
    # Only `forward` is replaced, so that a model's code still finds each module and its attributes.
    forwards: dict[nn.Module, Any] = {
        module: _LinearForward(module) if isinstance(module, nn.Linear) else FusedSequence([module], taken)
        for module in network.modules()
        if module in taken or is_plain(module, nn.Sequential)
    }
    for module, forward in forwards.items():
        module.forward = forward
    return network


def _is_binary(layer: Any) -> bool:
    if not has_binary_input(layer):
        return False
    magnitudes = layer.weight.detach().abs().transpose(0, channel_dim(layer)).flatten(1)
    return bool((magnitudes == magnitudes[:, :1]).all())


def _obstacle(layer: Any) -> str | None:
    """Why the kernels cannot compute a binary layer."""
    if not isinstance(layer, nn.Conv2d | nn.Linear):
        return "neither Conv2d nor Linear"
    kind = nn.Conv2d if isinstance(layer, nn.Conv2d) else nn.Linear
    methods = [name for name in ("forward", "_conv_forward", "__call__") if hasattr(kind, name)]
    if any(name in vars(layer) or getattr(type(layer), name) is not getattr(kind, name) for name in methods):
        return "its own forward"
    if layer._forward_hooks or list(layer._forward_pre_hooks.values()) != [sign_hook]:
        return "hooks"
    if layer.weight.dtype != torch.float32:
        return str(layer.weight.dtype)
    if isinstance(layer, nn.Conv2d) and layer.groups != 1:
        return "groups"
    if isinstance(layer, nn.Conv2d) and layer.padding_mode != "zeros":
        return f"{layer.padding_mode} padding"
    return None


def _without_signs(layer: Any) -> nn.Module:
    """Makes it a plain layer with the same binary weights. The kernels take its inputs' signs themselves."""
    if isinstance(layer, BinaryLayer):
        weight = layer.weight
        layer.__class__ = type(layer).__bases__[1]
        layer.register_parameter("weight", nn.Parameter(weight, requires_grad=False))
    layer._forward_pre_hooks.clear()
    return layer


class _LinearForward:
    def __init__(self, layer: nn.Linear) -> None:
        self._convolution, self._outputs = XnorConvolution(layer), layer.out_features

    def __call__(self, input: Tensor) -> Tensor:  # The name is that of torch's argument.
        rows = input.reshape(-1, input.shape[-1], 1, 1)
        return self._convolution(rows).view(*input.shape[:-1], self._outputs)
