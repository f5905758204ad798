"""Means over seeds, and how far they can be trusted."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

ALPHA = 0.05
"""The chance that an interval misses, or that a column of verdicts holds a false one."""
ROUNDING = 1e-9
"""Scores that differ by less than this are equal."""


@cache
def student_quantile(degrees: float, share: float) -> float:
    from scipy.special import stdtrit  # Slow to import.

    if math.isinf(degrees):
        return statistics.NormalDist().inv_cdf(share)
    return float(stdtrit(degrees, share))


@dataclass(frozen=True)
class Estimate:
    mean: float
    margin: float | None
    """Half of the 95% interval. One value has none."""
    count: int
    covers_images: bool = False
    """If not, the interval is Student's over the values."""

    def one_sided_margin(self, alpha: float) -> float | None:
        """Of an interval that is Student's."""
        if self.margin is None:
            return None
        wanted, own = (student_quantile(self.count - 1, 1 - each) for each in (alpha, ALPHA / 2))
        return self.margin * wanted / own


def estimate(values: Sequence[float]) -> Estimate | None:
    if not values:
        return None
    mean, count = statistics.fmean(values), len(values)
    if count == 1:
        return Estimate(mean, None, 1)
    variance = math.fsum((value - mean) ** 2 for value in values) / (count - 1)
    return Estimate(mean, student_quantile(count - 1, 1 - ALPHA / 2) * math.sqrt(variance / count), count)
