"""A group's difference from its baseline, and what may be claimed from it."""

from dataclasses import dataclass, replace
from functools import cached_property

from bitmill.config.errors import InputError
from bitmill.runs.folder import smaller_is_better
from bitmill.stats.paired import PairedDifference
from bitmill.stats.seeds import ALPHA, Estimate

CLOSE_POINTS, CLOSE_SHARE = 1.0, 0.05
"""An interval that stays this near to 0 is narrow: in points of accuracy, or else as a share of the score."""

_ROUNDING = 1e-9
# Chance gives this many equal signs less than one time in twenty.
_FEWEST_TELLING_SIGNS = 6


def is_in_points(metric: str) -> bool:
    return "top1" in metric or "top5" in metric


def check_within(within: object) -> None:
    is_valid = isinstance(within, int | float) and not isinstance(within, bool) and 0 < within < 100
    if within is not None and not is_valid:
        problem = f"expected points of accuracy above 0 and below 100, such as 1 or 0.5, got {within!r}."
        raise InputError(problem, "--within")


@dataclass(frozen=True)
class Difference:
    """A group's score minus its baseline's, paired by seed."""

    metric: str
    over_seeds: Estimate
    with_images: PairedDifference | None
    """None unless all of the paired runs have a per-image record."""
    baseline_score: float

    def _reach(self, alpha: float) -> tuple[float, float] | None:
        """To the lower and the upper bound. None if the seeds say nothing about the noise."""
        if paired := self.with_images:
            return paired.mean - paired.lower_bound(alpha), paired.upper_bound(alpha) - paired.mean
        margin = self.over_seeds.one_sided_margin(alpha)
        # Scores are counts, so a few may be equal by chance. Only their signs can then tell.
        if margin is None or (margin < _ROUNDING and self.over_seeds.count < _FEWEST_TELLING_SIGNS):
            return None
        return margin, margin

    @cached_property
    def shown(self) -> Estimate:
        """With the 95% interval that tables show, which is not corrected."""
        if self.with_images and (reach := self._reach(ALPHA / 2)):
            return replace(self.over_seeds, margin=max(reach), covers_images=True)
        return self.over_seeds

    def lower_bound(self, comparisons: int) -> float | None:
        """One-sided. With 95% confidence, those of all the comparisons hold together."""
        reach = self._reach(ALPHA / comparisons)
        return reach and self.over_seeds.mean - reach[0]

    def is_no_worse(self, comparisons: int, within: float) -> bool:
        return (bound := self.lower_bound(comparisons)) is not None and bound > _ROUNDING - within

    def verdict(self, comparisons: int, within: float | None = None) -> str:
        """By Bonferroni's correction, each comparison gets an equal share of the chance of a false claim."""
        mean, margin = self.shown.mean, self.shown.margin
        if margin is None:
            return "one seed: cannot tell"
        alpha = ALPHA / 2 / comparisons
        differs = (reach := self._reach(alpha)) is not None and abs(mean) > max(reach) + _ROUNDING
        if differs and (mean < 0) == smaller_is_better(self.metric):
            return "better"
        if within and self.is_no_worse(comparisons, within):
            return f"no worse than -{within:g}"
        if differs:
            return "worse"
        close = CLOSE_POINTS if is_in_points(self.metric) else CLOSE_SHARE * abs(self.baseline_score)
        # Beside a tolerance, "not distinguishable" would be read as "within it".
        if not within and abs(mean) <= margin + _ROUNDING and abs(mean) + margin <= close:
            return "not distinguishable"
        scarce = "images" if self.with_images and self.with_images.is_mostly_of_images(alpha) else "seeds"
        return f"too few {scarce}: cannot tell"
