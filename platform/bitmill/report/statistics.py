"""Means over seeds, and how far they can be trusted."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

# Chance gives this many equal signs less than one time in twenty.
_FEWEST_TELLING_SIGNS = 6


@cache
def _t_quantile(degrees: int) -> float:
    from scipy.special import stdtrit  # Slow to import.

    return float(stdtrit(degrees, 0.975))


@dataclass(frozen=True)
class Estimate:
    mean: float
    margin: float | None
    """Half of Student's 95% interval. One value has none."""
    count: int

    @property
    def excludes_zero(self) -> bool:
        """Scores are counts, so a few may be equal by chance. Only their signs can then tell."""
        if self.margin is None or (self.margin < 1e-9 and self.count < _FEWEST_TELLING_SIGNS):
            return False
        return abs(self.mean) > self.margin + 1e-9


def estimate(values: Sequence[float]) -> Estimate | None:
    if not values:
        return None
    mean, count = statistics.fmean(values), len(values)
    if count == 1:
        return Estimate(mean, None, 1)
    variance = math.fsum((value - mean) ** 2 for value in values) / (count - 1)
    return Estimate(mean, _t_quantile(count - 1) * math.sqrt(variance / count), count)


def pareto_front(points: Sequence[tuple[float, float]]) -> list[int]:
    """Of (cost, merit) pairs, the places of those that no other dominates, cheapest first."""
    front: list[int] = []
    for place in sorted(range(len(points)), key=lambda each: (points[each][0], -points[each][1])):
        if not front or points[place][1] > points[front[-1]][1] or points[place] == points[front[-1]]:
            front.append(place)
    return front
