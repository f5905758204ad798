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
    weights: NDArray, targets: NDArray, feedback: NDArray, pulls: NDArray, lowest: float, highest: float
) -> NDArray:
    """All in units of each row's step, as (groups, rows, columns). It changes `targets`."""
    levels = np.empty_like(weights)
    for group in range(weights.shape[0]):
        for row in range(weights.shape[1]):
            wanted = targets[group, row]
            for column in range(len(wanted)):
                value = np.sign(wanted[column]) * max(abs(wanted[column]) - pulls[group, row, column], 0)
                level = min(np.rint(max(value - lowest, 0)) + lowest, highest)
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
    def _feedback(self) -> Tensor | None:
        return self.statistics.feedback_matrix()

    @cached_property
    def _ordered(self) -> Tensor:
        order = self.statistics.order
        rows = self.weight.reshape(len(order), -1, order.shape[1])
        return rows.gather(2, order[:, None].expand_as(rows))

    def levels(self, steps: Tensor, lowest: float, highest: float, thrift: float = 0) -> Tensor:
        """The whole or half numbers of steps, from `lowest` to `highest`, in the weight's shape.

        With `thrift`, a weight leans towards 0, which takes the fewest bits, the more the less it matters.
        """
        order, variances = self.statistics.order, self.statistics.variances
        weights = self._ordered / steps.reshape(-1).expand(len(self.weight)).reshape(len(order), -1, 1)
        pulls = (thrift * (variances.mean(1, keepdim=True) / variances) ** POWER).clamp(max=CAP)[:, None]
        pulls = pulls / (weights.square().mean(2, keepdim=True).sqrt() * SLOPE).clamp(min=1)
        if (feedback := self._feedback) is None:
            levels = (weights - lowest).round().clamp(0, highest - lowest) + lowest
        else:
            targets, levels = weights.clone(), torch.empty_like(weights)
            for start in range(0, order.shape[1], _BLOCK):
                own, later = slice(start, start + _BLOCK), slice(start + _BLOCK, None)
                parts = weights[..., own], targets[..., own], feedback[:, own, own], pulls[..., own]
                found = _round_block(
                    *(each.contiguous().numpy() for each in parts), float(lowest), float(highest)
                )
                levels[..., own] = torch.from_numpy(found)
                targets[..., later].baddbmm_(weights[..., own] - levels[..., own], feedback[:, own, later])
        return (
            torch.empty_like(levels)
            .scatter_(2, order[:, None].expand_as(levels), levels)
            .reshape(self.weight.shape)
        )

    def mean_error(self, rounded: Tensor) -> Tensor:
        """By row, what its outputs lack on average with that weight."""
        mean = self.statistics.mean
        return ((self.weight - rounded).reshape(len(mean), -1, mean.shape[1]) @ mean[..., None]).flatten()


POWER, CAP, SLOPE = 1.0, 1.0, 1.0
