"""Setting a converted network's steps from its float original, without labels or training."""

from collections.abc import Callable, Iterable, Mapping

import torch
from torch import Tensor, nn

from bitmill.lowbit.layers import FLOAT_BITS, channel_dim, hooked, middle
from bitmill.lowbit.least_squares import least_squares_steps, weight_steps
from bitmill.lowbit.quantized import QuantizedLayer

Batches = Callable[[], Iterable[Tensor]]
"""Gives the same normalised images at each call."""

_BINS = 8192


@torch.no_grad()
def input_histograms(network: nn.Module, names: list[str], batches: Batches) -> dict[str, Tensor]:
    """Of each layer's input, the middles of the bins above their counts. A first pass finds the ranges."""
    ranges, counts = dict.fromkeys(names, (0.0, 0.0)), {name: torch.zeros(_BINS).double() for name in names}

    def widen(name: str, layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        low, high = inputs[0].float().aminmax()
        if not (low.isfinite() and high.isfinite()):
            raise ValueError(f"the input of '{name}' is not finite")
        ranges[name] = min(ranges[name][0], float(low)), max(ranges[name][1], float(high))

    def count(name: str, layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        counts[name] += inputs[0].float().histc(_BINS, *ranges[name]).cpu()

    for note in (widen, count):
        with hooked({name: network.get_submodule(name) for name in names}, note, before=True):
            for batch in batches():
                network(batch)
    edges = {name: torch.linspace(*ranges[name], _BINS + 1) for name in names}
    # The first bin stands at its lower end, which shows whether any value is negative.
    return {
        name: torch.stack([torch.cat([each[:1], (each[1:-1] + each[2:]) / 2]), counts[name]])
        for name, each in edges.items()
    }


@torch.no_grad()
def fit_steps(layers: Mapping[str, QuantizedLayer], histograms: Mapping[str, Tensor]) -> None:
    """To the least squared error. The `histograms` are of the inputs that are rounded."""
    for name, (values, counts) in histograms.items():
        layer, is_signed = layers[name], bool(values[0] < 0)
        offset = middle(layer.input_bits, layer.grid) if is_signed else 0
        layer.input_signed.fill_(is_signed)
        layer.input_step.copy_(least_squares_steps(values[None], layer.input_bits, offset, counts)[0])
    for layer in layers.values():
        if (bits := layer.weight_bits) != FLOAT_BITS:
            dim = channel_dim(layer) if layer.weight_step.ndim else None
            layer.weight_step.copy_(weight_steps(layer.latent_weight, bits, middle(bits, layer.grid), dim))
        layer.end_calibration()
