"""What may be claimed from a group's difference from its baseline."""

from bitmill.config.errors import InputError
from bitmill.stats.difference import Difference

CLOSE_POINTS, CLOSE_SHARE = 1.0, 0.05
"""An interval that stays this near to 0 is narrow: in points of accuracy, or else as a share of the score."""


def is_in_points(metric: str) -> bool:
    return "top1" in metric or "top5" in metric


def check_within(within: object) -> None:
    is_valid = isinstance(within, int | float) and not isinstance(within, bool) and 0 < within < 100
    if within is not None and not is_valid:
        problem = f"expected points of accuracy above 0 and below 100, such as 1 or 0.5, got {within!r}."
        raise InputError(problem, "--within")


def verdict(difference: Difference, metric: str, comparisons: int, within: float | None = None) -> str:
    if difference.shown.margin is None:
        return "one seed: cannot tell"
    differs = difference.is_significant(comparisons)
    if differs and difference.is_gain:
        return "better"
    if within and difference.is_no_worse(comparisons, within):
        return f"no worse than -{within:g}"
    if differs:
        return "worse"
    close = CLOSE_POINTS if is_in_points(metric) else CLOSE_SHARE * abs(difference.baseline_score)
    # Beside a tolerance, "not distinguishable" would be read as "within it".
    if not within and difference.is_near_zero(close):
        return "not distinguishable"
    return f"too few {'images' if difference.is_mostly_of_images(comparisons) else 'seeds'}: cannot tell"
