"""Rounding all of a network's weights by GPTQ, to their widths or to steps that follow their sensitivity."""

import math
from collections.abc import Collection, Mapping, Sequence

import torch
from torch import Tensor, nn

from bitmill.lowbit.gptq import Rounder
from bitmill.lowbit.layers import FLOAT_BITS, Levels, middle
from bitmill.lowbit.least_squares import weight_steps
from bitmill.lowbit.quantized import QuantizedLayer
from bitmill.lowbit.quantizer import codes, positive
from bitmill.lowbit.short_numbers import Channels
from bitmill.lowbit.statistics import LayerStatistics, Statistics
from bitmill.lowbit.widths import Width
from bitmill.lowbit.wiring import Wiring

_COARSE_STEP_BITS = 2
"""The significant bits of a step that is chosen for a small download. Finer ones cost more than they save."""
_BITS_BESIDE_A_ROW = 24


def rounding_harm(
    weight: Tensor, statistics: LayerStatistics, width: Width, options: Sequence[int]
) -> list[float]:
    """For each number of bits, how far GPTQ is expected to move the network's answers, squared."""
    harms, weight = [], weight.detach()
    for bits in options:
        offset = middle(bits, width.grid)
        step = weight_steps(weight, bits, offset, 0 if width.per_channel else None)
        errors = Levels(codes(weight, step, bits, offset), bits, step, width.grid).values() - weight
        harms.append(float(errors.square().flatten(1).mean(1) @ statistics.row_costs()))
    return harms


class Compensation:
    """It starts from the float `original` each time. Layers without statistics stay as they are."""

    def __init__(
        self,
        network: nn.Module,
        original: nn.Module,
        layers: Mapping[str, QuantizedLayer],
        statistics: Statistics,
        wiring: Wiring,
    ) -> None:
        self._network, self._original = network, original
        self._layers = {
            name: layer
            for name, layer in layers.items()
            if name in statistics and layer.weight_bits != FLOAT_BITS
        }
        self._rounders = {
            name: Rounder(layer.latent_weight.detach().cpu().contiguous().clone(), statistics[name])
            for name, layer in self._layers.items()
        }
        self._channels = {name: Channels.of(network, name, wiring) for name in self._layers}
        self._finest = {
            name: layer.weight_step.detach().cpu().clone() for name, layer in self._layers.items()
        }

    def _steps(self, name: str, harm: float) -> Tensor:
        """With which each weight adds this much to the harm, but none so fine that it cuts weights off."""
        rounder, finest = self._rounders[name], self._finest[name]
        steps = (12 * harm * rounder.weight[0].numel() / rounder.statistics.row_costs()).sqrt()
        coarsest = positive(8 * rounder.row_sizes[1])  # It rounds the whole row to 0.
        return steps.minimum(coarsest).view_as(finest).maximum(finest)

    def expected_bytes(self, harm: float, free: Collection[str]) -> float:
        """Roughly, the entropy of the levels, and of each row's step and bias."""
        bits = 0.0
        for name, rounder in self._rounders.items():
            steps = self._steps(name, harm) if name in free else self._finest[name]
            spreads = (rounder.row_sizes[0] / steps.flatten()).square()
            entropies = (2 * math.pi * math.e * spreads).log1p() / math.log(4)
            bits += float((rounder.weight[0].numel() * entropies + _BITS_BESIDE_A_ROW).sum())
        return bits / 8

    @torch.no_grad()
    def round(self, harm: float = 0, free: Collection[str] = ()) -> None:
        """The `free` layers get steps for that harm by each weight. The others keep theirs."""
        self._network.load_state_dict(self._original.state_dict(), strict=False)
        for name, layer in self._layers.items():
            rounder, channels = self._rounders[name], self._channels[name]
            offset = middle(layer.weight_bits, layer.grid)
            if name in free:
                steps = channels.short_steps(self._steps(name, harm), _COARSE_STEP_BITS)
            else:
                steps = channels.short_steps(self._finest[name])
            weight = steps * rounder.levels(steps, -offset, 2**layer.weight_bits - 1 - offset)
            layer.weight_step.copy_(steps)
            layer.latent_weight.copy_(weight)
            channels.shift(rounder.mean_error(weight))
