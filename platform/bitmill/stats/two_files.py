"""What one test set shows about two frozen files. Tolerances, losses and accuracies are in points."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from statistics import NormalDist
from typing import Self

import numpy as np
from numpy.typing import NDArray

from bitmill.stats import tango
from bitmill.stats.likelihood import Draws
from bitmill.stats.lost_class import lost_class as lost_class
from bitmill.stats.paired import Groups
from bitmill.stats.power import MOST_IMAGES, POWER, rounded_up
from bitmill.stats.seeds import ROUNDING
from bitmill.stats.weights import Classes

Changes = NDArray[np.int8]
"""For each image, the candidate's being right minus the baseline's: -1 is harm, and 1 is help."""

_STEPS = 10_000
"""Tolerances are tested in hundredths of a point."""
_NORMAL = NormalDist()


def _least_step(holds: Callable[[float], bool], start: int = 0, stop: int = _STEPS) -> int:
    """Of the tolerances, as shares, if it holds for all above that one too."""
    return bisect_left(range(_STEPS), True, start, min(stop, _STEPS), key=lambda step: holds(step / _STEPS))


def _points(step: int) -> float:
    return 100 * step / _STEPS


def _are_alike(draws: Draws, images: int) -> bool:
    """Whether the images are independent and count the same."""
    return math.isclose(draws.effective, images, rel_tol=1e-12)


@dataclass(frozen=True)
class FileDifference:
    """Less harm or more help on any image never turns a pass into a failure, and never raises the bound."""

    harmed: int
    helped: int
    images: int
    loss: float
    """As observed. Positive if the candidate is worse."""
    draws: Draws = field(repr=False, compare=False)

    @classmethod
    def of(cls, changes: Changes, groups: Groups | None = None, classes: Classes | None = None) -> Self:
        """With `classes`, the metric is balanced_top1."""
        draws = Draws.of(-changes, groups, classes)
        harmed, helped = int((changes < 0).sum()), int((changes > 0).sum())
        return cls(harmed, helped, len(changes), round(100 * draws.loss, 10) + 0.0, draws)

    def passes(self, within: float, alpha: float) -> bool:
        """Whether it is shown to lose less than this."""
        return self._passes(min(int(within * _STEPS / 100 + ROUNDING), _STEPS - 1) / _STEPS, alpha)

    def bound(self, alpha: float) -> float:
        """The least tolerance that passes, or 100. It is never below 0."""
        if not _are_alike(self.draws, self.images):
            return _points(_least_step(lambda each: self.draws.passes(each, alpha)))
        # The exact cut-off is jagged, so a bisection could miss the least.
        start = _least_step(lambda each: tango.may_pass(self.harmed, self.helped, self.images, each, alpha))
        passing = (step for step in range(start, _STEPS) if self._passes(step / _STEPS, alpha))
        return _points(next(passing, _STEPS))

    def _passes(self, tolerance: float, alpha: float) -> bool:
        if _are_alike(self.draws, self.images):
            return tango.passes(self.harmed, self.helped, self.images, tolerance, alpha)
        return self.draws.passes(tolerance, alpha)


def accuracy_interval(
    correct: NDArray[np.bool_],
    confidence: float,
    groups: Groups | None = None,
    classes: Classes | None = None,
) -> tuple[float, float, float]:
    """The accuracy, and its two-sided interval. For independent images it is Clopper and Pearson's."""
    from scipy.special import betaincinv  # Slow to import.

    def most(marked: NDArray[np.bool_]) -> float:
        draws, count, alpha = (
            Draws.of(marked.astype(np.int8), groups, classes),
            marked.sum(),
            (1 - confidence) / 2,
        )
        if not _are_alike(draws, len(marked)):
            return _points(_least_step(lambda each: draws.passes(each, alpha)))
        return 100 * float(
            betaincinv(count + 1, len(marked) - count, 1 - alpha) if count < len(marked) else 1
        )

    accuracy = round(100 * Draws.of(correct.astype(np.int8), groups, classes).loss, 10)
    return accuracy, 100 - most(~correct), most(correct)


def effective_images(images: int, groups: Groups | None, classes: Classes | None) -> float:
    """For planning: as many independent images say as much, if those of a group change together."""
    return round(Draws.of(np.zeros(images, np.int8), groups, classes).effective, 6)


def showable_tolerance(
    images: int,
    alpha: float,
    discordance: float,
    groups: Groups | None = None,
    classes: Classes | None = None,
) -> float:
    """The least that a candidate which loses nothing passes four times in five, or 100.

    Exactly one of the files is right on the share `discordance` of the images, or of whole groups.
    """
    draws = Draws.of(np.zeros(images, np.int8), groups, classes)
    if _are_alike(draws, images):
        return _exactly_showable(images, alpha, discordance)
    usual = draws.differing(discordance)
    return _points(_least_step(lambda each: _usually_passes(usual, each, alpha)))


@lru_cache(256)
def _exactly_showable(images: int, alpha: float, discordance: float) -> float:
    from scipy.special import gammaln

    counts = tango.likely_counts(images, discordance / 2)[0]
    harmed, helped = (each[np.add.outer(counts, counts) <= images] for each in np.meshgrid(counts, counts))
    tied, rate = images - harmed - helped, min(max(discordance, ROUNDING), 1 - ROUNDING)
    logs = (harmed + helped) * math.log(rate / 2) + tied * math.log1p(-rate)
    logs -= gammaln(harmed + 1) + gammaln(helped + 1) + gammaln(tied + 1)
    chances = np.exp(logs - logs.max())
    harmed, helped, chances = (each[chances > 1e-4] for each in (harmed, helped, chances))

    def holds(test: Callable[[int, int, int, float, float], bool], tolerance: float) -> bool:
        order = np.argsort(tango.score(harmed, helped, images, tolerance))
        unlucky = order[np.searchsorted(chances[order].cumsum(), POWER * chances.sum())]
        return test(int(harmed[unlucky]), int(helped[unlucky]), images, tolerance, alpha)

    start = _least_step(lambda each: holds(tango.may_pass, each))
    return _points(_least_step(lambda each: holds(tango.passes, each), start, start + start // 4 + 1))


def _usually_passes(expected: Draws, tolerance: float, alpha: float) -> bool:
    room = tolerance - _NORMAL.inv_cdf(POWER) * expected.deviation
    return expected.passes(min(room, 1 - 1 / _STEPS), alpha)


def pass_chance(harm: float, help: float, seen: int, images: float, within: float, alpha: float) -> float:
    """Roughly, on so many test images, from the rates of harm and help on `seen` other images."""
    tolerance = min(within / 100, 1)
    margin = _NORMAL.inv_cdf(1 - alpha) * math.sqrt(tango.null_variance(harm, help, tolerance) / images)
    variance = max(harm + help - (harm - help) ** 2, 0) * (1 / images + 1 / max(seen, 1))
    return _NORMAL.cdf((tolerance - harm + help - margin) / math.sqrt(variance + ROUNDING**2))


def images_to_settle(found: FileDifference, within: float, alpha: float) -> int | None:
    """The total of test images that would probably confirm it, if it truly loses what it did here.

    Further photos are taken to be of new groups, which are like those so far. None if no number can.
    """

    def suffice(images: int) -> bool:
        return _usually_passes(found.draws.times(images / found.images), within / 100, alpha)

    total = bisect_left(range(MOST_IMAGES), True, found.images + 1, key=suffice)
    return rounded_up(total) if total < MOST_IMAGES else None
