"""The test that a loss is under a tolerance, where images come in groups or count by their class.

It is Owen's empirical likelihood ratio, with a group as one draw. Each group's harm can only lower it, so
labels that turn harm into a tie or into help never undo a pass. Tolerances are shares here.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from bitmill.stats.paired import Groups
from bitmill.stats.seeds import ROUNDING, student_quantile
from bitmill.stats.weights import Classes, heavy_weight, image_weights


@dataclass(frozen=True, eq=False)
class Draws:
    """Groups, or single images. Those that are alike share a place."""

    weights: NDArray[np.float64]
    losses: NDArray[np.float64]
    """Each lies between minus its weight and its weight."""
    repeats: NDArray[np.float64]
    heavy: float
    """The weight of one more draw, harmed throughout, which stands for rare harm that the sample missed."""

    @classmethod
    def of(cls, losses: NDArray[np.int8], groups: Groups | None, classes: Classes | None) -> Self:
        weights = image_weights(len(losses), classes)
        weighted = weights * losses
        if groups is not None:
            places = np.unique(groups, return_inverse=True)[1]
            weights, weighted = (np.bincount(places, each).astype(float) for each in (weights, weighted))
        pairs, repeats = np.unique(weights + 1j * weighted, return_counts=True)
        return cls(pairs.real, pairs.imag, repeats.astype(float), heavy_weight(weights))

    @cached_property
    def loss(self) -> float:
        return float(self.losses @ self.repeats / (self.weights @ self.repeats))

    @property
    def deviation(self) -> float:
        """The standard error of `loss`."""
        squares = np.square(self.losses - self.loss * self.weights) @ self.repeats
        return math.sqrt(squares) / float(self.weights @ self.repeats)

    @cached_property
    def effective(self) -> float:
        """Kish's number of equal draws that these are worth."""
        return float((self.weights @ self.repeats) ** 2 / (np.square(self.weights) @ self.repeats))

    def times(self, factor: float) -> Self:
        return replace(self, repeats=factor * self.repeats)

    def differing(self, share: float) -> Self:
        """With half of this share of the draws harmed throughout, as many helped, and the rest tied."""
        losses = np.outer([1, -1, 0], self.weights).ravel()
        repeats = np.outer([share / 2, share / 2, 1 - share], self.repeats).ravel()
        kept = repeats > 0
        return type(self)(np.tile(self.weights, 3)[kept], losses[kept], repeats[kept], self.heavy)

    def passes(self, tolerance: float, alpha: float) -> bool:
        from scipy.optimize import brentq  # Slow to import.

        room = np.append(tolerance * self.weights - self.losses, (tolerance - 1) * self.heavy)
        room, repeats = room / -room.min(), np.append(self.repeats, 1)
        if room @ repeats <= ROUNDING:
            return False
        tilt = brentq(lambda each: room / (1 + each * room) @ repeats, 0, 1 - 1e-15)
        degrees = max(self.effective - 1, 1)
        return bool(2 * np.log1p(tilt * room) @ repeats >= student_quantile(degrees, 1 - alpha) ** 2)
