"""Carrying trained low-bit layers into another network, without the settings that they were trained with.

Binary weights become quantized ones of one bit, which have the same values.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from bitmill.lowbit.binary import has_binary_input, sign_inputs
from bitmill.lowbit.layers import FLOAT_BITS, Levels, LowBitLayer
from bitmill.lowbit.quantized import QuantizedLayer, convert
from bitmill.lowbit.tracing import trace_layers
from bitmill.lowbit.widths import Width

_TAKES_SIGNS = "takes_signs"


def frozen_state(network: nn.Module, packed_levels: Mapping[str, Levels]) -> dict[str, Tensor]:
    """Of its low-bit layers. `packed_levels` are of the weights that a packed file has rounded."""
    state: dict[str, Tensor] = {}
    for name, layer in network.named_modules(remove_duplicate=False):
        own: dict[str, Tensor] = {_TAKES_SIGNS: torch.tensor(True)} if has_binary_input(layer) else {}
        levels = packed_levels.get(f"{name}.weight") or (
            layer.levels() if isinstance(layer, LowBitLayer) else None
        )
        input_bits, grid = FLOAT_BITS, levels.grid if levels else "symmetric"
        if isinstance(layer, QuantizedLayer) and layer.input_bits != FLOAT_BITS:
            input_bits, grid = layer.input_bits, layer.grid
            own |= {"input_step": layer.input_step, "input_signed": layer.input_signed}
        if levels:
            own |= {"weight": levels.values(), "weight_step": levels.step}
        if levels or input_bits != FLOAT_BITS:
            bits = [levels.bits if levels else FLOAT_BITS, input_bits, *([0] if grid == "zero" else [])]
            own["quantizer_bits"] = torch.tensor(bits)
        state |= {f"{name}.{key}": each.detach() for key, each in own.items()}
    return state


def convert_to_match(network: nn.Module, state: Mapping[str, Tensor], example: Tensor) -> None:
    """Converts the layers that are quantized in that state dict, so that it can be loaded."""
    names = [
        name
        for name, layer in network.named_modules()
        if f"{name}.quantizer_bits" in state and not isinstance(layer, QuantizedLayer)
    ]
    if not names:
        return
    first, widths = trace_layers(network, example.to(next(network.parameters()).device)).calls[:1], {}
    for name in names:
        weight_bits, input_bits, *has_zero = state[f"{name}.quantizer_bits"].tolist()
        per_channel = f"{name}.weight_step" in state and state[f"{name}.weight_step"].ndim > 0
        widths[name] = Width(
            weight_bits, input_bits, per_channel, name in first, "zero" if has_zero else "symmetric"
        )
    convert(network, widths)


def load_frozen_state(network: nn.Module, state: Mapping[str, Tensor], example: Tensor) -> set[nn.Module]:
    """Into a float network. Returns the layers that now take the signs of their inputs."""
    convert_to_match(network, state, example)
    network.load_state_dict(state, strict=False)
    marks = (key.rpartition(".") for key in state)
    signed = {network.get_submodule(name) for name, _, part in marks if part == _TAKES_SIGNS}
    for layer in signed:
        sign_inputs(layer)
    return signed
