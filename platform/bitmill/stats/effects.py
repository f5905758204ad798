"""How much each factor of an experiment moves its score."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from bitmill.stats.seeds import ALPHA, student_quantile

Levels = tuple[tuple[int, ...], ...]
"""A row for each factor, with each score's level, counted from 0."""
Values = tuple[tuple[float, ...] | None, ...]
"""For each factor whose levels are ranges of a number, each score's value of it."""
_Factor = tuple[tuple[int, ...], NDArray[np.float64]]
"""Each score's level, and its values of the factor's terms."""

_FEWEST_DEGREES = 12
"""With fewer, a corrected quantile of Student's t is so large that each further term costs dearly."""


@dataclass(frozen=True)
class Effect:
    """The score at a factor's best level minus that at its worst, with the other factors held equal."""

    best: int
    worst: int
    size: float
    margin: float | None
    """An exact fit has none."""

    @property
    def strength(self) -> float:
        """Above 1, it is more than luck."""
        return self.size / self.margin if self.margin else 0


def _alpha(levels: Levels) -> float:
    """Shared by all pairs of levels of all factors, since the best and the worst are chosen afterwards."""
    return ALPHA / sum(math.comb(max(row) + 1, 2) for row in levels)


def _factor(levels: tuple[int, ...], values: tuple[float, ...] | None = None) -> _Factor:
    """A parabola takes no more terms than three ranges, and follows the score within each."""
    if values is None:
        return levels, np.eye(max(levels) + 1)[list(levels), 1:]
    return levels, np.vander(np.subtract(values, np.mean(values)) / np.std(values), 3)[:, :-1]


@lru_cache(64)
def main_effects(levels: Levels, scores: tuple[float, ...]) -> list[Effect] | None:
    """From a least-squares fit with a term for each level. None if the factors are confounded."""
    return _fit(list(map(_factor, levels)), scores, _alpha(levels))


@lru_cache(64)
def drawn_effects(levels: Levels, values: Values, scores: tuple[float, ...]) -> list[Effect] | None:
    """For factors that were drawn at random, so that one which is left out of the fit only adds noise.

    Few scores cannot carry all their terms. Each factor is then fitted beside only those that are shown to
    matter, which are found strongest first.
    """
    factors, alpha = list(map(_factor, levels, values)), _alpha(levels)
    if len(scores) - 1 - sum(terms.shape[1] for _, terms in factors) >= _FEWEST_DEGREES:
        return _fit(factors, scores, alpha)
    held: list[int] = []
    effects: dict[int, Effect] = {}
    while rest := [place for place in range(len(factors)) if place not in held]:
        for place in rest:
            if (fit := _fit([factors[each] for each in (*held, place)], scores, alpha)) is None:
                return None
            effects[place] = fit[-1]
        strongest = max(rest, key=lambda place: effects[place].strength)
        if effects[strongest].strength <= 1:
            break
        held.append(strongest)
    return list(effects.values())


def _fit(factors: list[_Factor], scores: tuple[float, ...], alpha: float) -> list[Effect] | None:
    design = np.hstack([np.ones((len(scores), 1)), *(terms for _, terms in factors)])
    if np.linalg.matrix_rank(design) < design.shape[1]:
        return None
    weights = np.linalg.pinv(design)  # Of each score in each term.
    terms, degrees = weights @ scores, len(scores) - design.shape[1]
    squares, leverages = np.square(scores - design @ terms), np.einsum("ij,ji->i", design, weights)
    variances = []  # Estimates of each score's.
    if degrees and squares.mean() > 1e-18 * max(map(abs, scores)) ** 2:
        variances.append(np.full(len(scores), squares.sum() / degrees))
        # Poor settings vary more than good ones. HC3 allows for that, but is noisy itself.
        if leverages.max() < 1 - 1e-9:
            variances.append(squares / np.square(1 - leverages))
    effects, start = [], 1
    for levels, columns in factors:
        members = np.eye(max(levels) + 1)[:, levels]
        own = np.zeros((len(members), len(terms)))  # Each level's mean of the factor's columns.
        own[:, start : (start := start + columns.shape[1])] = (
            members @ columns / members.sum(1, keepdims=True)
        )
        means = own @ terms
        high, low = (int(means.argmax()), int(means.argmin())) if np.ptp(means) else (1, 0)
        contrast = (own[high] - own[low]) @ weights
        error = max((math.sqrt(np.square(contrast) @ each) for each in variances), default=None)
        margin = error and error * student_quantile(degrees, 1 - alpha / 2)
        effects.append(Effect(high, low, float(means[high] - means[low]), margin))
    return effects
