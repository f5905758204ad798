"""One of several differences from a baseline, with bounds that hold for all of them together."""

from dataclasses import dataclass, replace
from functools import cached_property

from bitmill.stats.paired import PairedDifference
from bitmill.stats.seeds import ALPHA, ROUNDING, Estimate

# Chance gives this many equal signs less than one time in twenty.
_FEWEST_TELLING_SIGNS = 6


@dataclass(frozen=True)
class Difference:
    """Paired by seed. By Bonferroni's correction, the `comparisons` share the chance of a false claim."""

    over_seeds: Estimate
    with_images: PairedDifference | None
    """None unless it is known which images each of the paired runs got right."""
    baseline_score: float
    smaller_is_better: bool = False

    @property
    def is_gain(self) -> bool:
        return (self.over_seeds.mean < 0) == self.smaller_is_better

    def _reach(self, alpha: float) -> tuple[float, float] | None:
        """To the lower and the upper bound. None if the seeds say nothing about the noise."""
        if paired := self.with_images:
            return paired.mean - paired.lower_bound(alpha), paired.upper_bound(alpha) - paired.mean
        margin = self.over_seeds.one_sided_margin(alpha)
        # Scores are counts, so a few may be equal by chance. Only their signs can then tell.
        if margin is None or (margin < ROUNDING and self.over_seeds.count < _FEWEST_TELLING_SIGNS):
            return None
        return margin, margin

    @cached_property
    def shown(self) -> Estimate:
        """With the 95% interval that tables show, which is not corrected."""
        if self.with_images and (reach := self._reach(ALPHA / 2)):
            return replace(self.over_seeds, margin=max(reach), covers_images=True)
        return self.over_seeds

    def lower_bound(self, comparisons: float) -> float | None:
        """One-sided, with 95% confidence."""
        reach = self._reach(ALPHA / comparisons)
        return reach and self.over_seeds.mean - reach[0]

    def is_no_worse(self, comparisons: float, within: float) -> bool:
        return (bound := self.lower_bound(comparisons)) is not None and bound > ROUNDING - within

    def is_significant(self, comparisons: int) -> bool:
        reach = self._reach(ALPHA / 2 / comparisons)
        return reach is not None and abs(self.over_seeds.mean) > max(reach) + ROUNDING

    def is_near_zero(self, distance: float) -> bool:
        """Whether the shown interval holds 0, and stays this near to it."""
        size, margin = abs(self.shown.mean), self.shown.margin
        return margin is not None and size <= margin + ROUNDING and size + margin <= distance

    def is_mostly_of_images(self, comparisons: int) -> bool:
        """Whether more of its noise is the images' than the seeds'."""
        if self.with_images is None:
            return False
        of_seeds, of_images = self.with_images.with_loss.margins(ALPHA / 2 / comparisons)
        return of_images > of_seeds
