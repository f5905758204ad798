"""Whether a candidate has lost a class, which top-1 hides if the class is rare."""

from collections import Counter

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bitmill.stats.paired import Groups
from bitmill.stats.seeds import ROUNDING

_LEAST_SHARE = 0.2
"""Of the class's images that the baseline gets right. Losing fewer is ordinary for a smaller model."""
_LEAST_IMAGES = 3
_SHOWN_BY_CHANCE = 0.05
"""It does not follow the claim's confidence, since a surer claim must not overlook more."""


def lost_class(
    baseline_correct: NDArray[np.bool_],
    correct: NDArray[np.bool_],
    labels: NDArray[np.int64],
    groups: Groups | None,
    within: float,
    alpha: float,
) -> int | None:
    """Of the classes that are lost, the one that keeps the least of its recall.

    A lost class is shown to lose over a fifth of its recall, and over the tolerance. And its loss stands out:
    harm that fell at random, as often as in the other classes, would seldom hit any class as hard.
    """
    found = np.bincount(labels, baseline_correct).astype(np.int64)
    lost = found - np.bincount(labels, correct).astype(np.int64)
    least, alpha = min(max(_LEAST_SHARE, within / 100), 1), max(alpha, _SHOWN_BY_CHANCE)
    suspects = np.flatnonzero((lost >= _LEAST_IMAGES) & (_at_least(lost, found, least) <= alpha))
    if not len(suspects):
        return None
    # The images of one class in one group are one draw, of which a share may be lost.
    cells = np.arange(len(labels)) if groups is None else groups * len(found) + labels
    draws = np.bincount(labels[baseline_correct][np.unique(cells[baseline_correct], return_index=True)[1]])
    harmed = baseline_correct & ~correct
    for suspect in sorted(suspects, key=lambda each: (-lost[each] / found[each], -lost[each])):
        others, other_draws = baseline_correct & (labels != suspect), draws.sum() - draws[suspect]
        rate = (harmed[others].sum() / max(others.sum(), 1) * other_draws + 1) / (other_draws + 2)
        lost_draws = int(draws[suspect] * lost[suspect] / found[suspect] + ROUNDING)
        chance = float(_at_least(lost_draws, draws[suspect], rate))
        if _chance_in_any_class(chance, draws, rate, least) <= alpha / 2:
            return int(suspect)
    return None


def _at_least(count: ArrayLike, draws: ArrayLike, rate: float) -> NDArray[np.float64]:
    from scipy.special import bdtrc  # Slow to import.

    return np.asarray(bdtrc(np.maximum(count, 0) - 1, draws, rate))


def _chance_in_any_class(chance: float, draws: NDArray[np.int64], rate: float, least: float) -> float:
    """Of as unlikely a loss. Bonferroni's sum, in which a class counts only with losses that it can have."""
    total = 0.0
    for size, classes in Counter(draws.tolist()).items():
        chances = _at_least(np.arange(int(least * size) + 1, size + 1), size, rate)
        total += classes * chances[chances <= chance].max(initial=0)
    return max(total, chance)


def lost_class_of_seeds(
    baseline: NDArray[np.bool_],
    setting: NDArray[np.bool_],
    labels: NDArray[np.int64],
    groups: Groups | None,
    within: float,
    alpha: float,
) -> int | None:
    """The class that is lost most often, if at least half of the seeds lose one. Each seed has a row."""
    pairs = zip(baseline, setting, strict=True)
    by_seed = (lost_class(theirs, ours, labels, groups, within, alpha) for theirs, ours in pairs)
    lost = Counter(each for each in by_seed if each is not None)
    return lost.most_common(1)[0][0] if 2 * lost.total() >= len(setting) else None
