"""GPTQ (Frantar et al., arXiv 2210.17323): later weights of a row make up for the rounding of earlier ones.

It is written as LDLQ (Chee et al., arXiv 2307.13304), which gives the same levels and inverts no matrix.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bitmill.jit import kernel
from bitmill.lowbit.statistics import LayerStatistics

_BLOCK = 64


@kernel
def _round_block(
    weights: NDArray, targets: NDArray, feedback: NDArray, lowest: float, highest: float
) -> NDArray:
    """All in units of each row's step, as (groups, rows, columns). It changes `targets`."""
    levels = np.empty_like(weights)
    for group in range(weights.shape[0]):
        for row in range(weights.shape[1]):
            wanted = targets[group, row]
            for column in range(len(wanted)):
                level = min(np.rint(max(wanted[column] - lowest, 0)) + lowest, highest)
                levels[group, row, column] = level
                error = np.float32(weights[group, row, column] - level)
                later, shares = wanted[column + 1 :], feedback[group, column, column + 1 :]
                for place in range(len(later)):
                    later[place] += error * shares[place]
    return levels


@dataclass(frozen=True)
class Rounder:
    """One layer's float weight, which can be rounded many times. All is on the CPU."""

    weight: Tensor
    statistics: LayerStatistics

    @cached_property
    def row_sizes(self) -> tuple[Tensor, Tensor]:
        """Each one's root mean square, and its largest magnitude."""
        rows = self.weight.flatten(1)
        return rows.square().mean(1).sqrt(), rows.abs().amax(1)

    @cached_property
    def _feedback(self) -> Tensor | None:
        return self.statistics.feedback_matrix()

    @cached_property
    def _ordered(self) -> Tensor:
        order = self.statistics.order
        rows = self.weight.reshape(len(order), -1, order.shape[1])
        return rows.gather(2, order[:, None].expand_as(rows))

    def levels(self, steps: Tensor, lowest: float, highest: float) -> Tensor:
        """The whole or half numbers of steps, from `lowest` to `highest`, in the weight's shape."""
        order, feedback = self.statistics.order, self._feedback
        if feedback is None:
            return (self.weight / steps - lowest).round().clamp(0, highest - lowest) + lowest
        weights = self._ordered / steps.reshape(-1).expand(len(self.weight)).reshape(len(order), -1, 1)
        targets, levels = weights.clone(), torch.empty_like(weights)
        for start in range(0, order.shape[1], _BLOCK):
            own, later = slice(start, start + _BLOCK), slice(start + _BLOCK, None)
            parts = (
                each.contiguous().numpy()
                for each in (weights[..., own], targets[..., own], feedback[:, own, own])
            )
            levels[..., own] = torch.from_numpy(_round_block(*parts, float(lowest), float(highest)))
            targets[..., later].baddbmm_(weights[..., own] - levels[..., own], feedback[:, own, later])
        in_place = torch.empty_like(levels).scatter_(2, order[:, None].expand_as(levels), levels)
        return in_place.reshape(self.weight.shape)

    def mean_error(self, rounded: Tensor) -> Tensor:
        """By row, what its outputs lack on average with that weight."""
        mean = self.statistics.mean
        return ((self.weight - rounded).reshape(len(mean), -1, mean.shape[1]) @ mean[..., None]).flatten()
