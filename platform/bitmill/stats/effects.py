"""How much each factor of an experiment moves its score."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from bitmill.stats.seeds import ALPHA, student_quantile


@dataclass(frozen=True)
class Effect:
    """The score at a factor's best level minus that at its worst, with the other factors held equal."""

    best: int
    worst: int
    size: float
    margin: float | None
    """An exact fit has none."""


@lru_cache(64)
def main_effects(levels: tuple[tuple[int, ...], ...], scores: tuple[float, ...]) -> list[Effect] | None:
    """From a least-squares fit with a term for each level. None if the factors are confounded.

    `levels` has a row for each factor, with each score's level, counted from 0. The margins are corrected
    for all pairs of levels of all factors, since the best and the worst are chosen after the fact.
    """
    sizes = [max(row) + 1 for row in levels]
    indicators = (np.eye(size)[list(row), 1:] for row, size in zip(levels, sizes, strict=True))
    design = np.hstack([np.ones((len(scores), 1)), *indicators])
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
    alpha, effects, start = ALPHA / sum(math.comb(size, 2) for size in sizes), [], 1
    for size in sizes:
        own = np.zeros((size, len(terms)))
        own[1:, start : (start := start + size - 1)] = np.eye(size - 1)
        means = own @ terms
        high, low = (int(means.argmax()), int(means.argmin())) if np.ptp(means) else (1, 0)
        contrast = (own[high] - own[low]) @ weights
        error = max((math.sqrt(np.square(contrast) @ each) for each in variances), default=None)
        margin = error and error * student_quantile(degrees, 1 - alpha / 2)
        effects.append(Effect(high, low, float(means[high] - means[low]), margin))
    return effects
