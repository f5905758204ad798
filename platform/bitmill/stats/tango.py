"""The exact test that one of two files loses less than a tolerance, on independent images.

Outcomes are ordered by Tango's score (Statistics in Medicine, 1998). Tolerances are shares here.
"""

from functools import lru_cache
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bitmill.stats.seeds import ROUNDING

_DEVIATIONS = 5
"""Counts further than this from their mean are too rare to add up."""
_FINE, _COARSE, _MANY_IMAGES = (161, 0.999), (49, 0.99), 4000
"""How many rates of help are tried, and the share of alpha that they may use, which allows for the gaps."""
_CLEARLY = 0.2
"""Scores that are this far below the normal cut-off share one calculation."""


def null_variance(harm: ArrayLike, help: ArrayLike, tolerance: float) -> NDArray[np.float64]:
    """Of one image, at the likeliest rates that lose the whole tolerance. The observed rates are given."""
    harm, help, spread = np.asarray(harm), np.asarray(help), tolerance * (1 - tolerance)
    b = (2 - harm + help) * tolerance - harm - help
    variance: NDArray[np.float64] = (np.sqrt(b * b + 8 * help * spread) - b) / 2 + spread
    return np.maximum(variance, ROUNDING**2)


def score(harmed: ArrayLike, helped: ArrayLike, images: float, tolerance: float) -> NDArray[np.float64]:
    """It rises with harm and falls with help."""
    harm, help = np.divide(harmed, images), np.divide(helped, images)
    z: NDArray[np.float64] = (harm - help - tolerance) / np.sqrt(
        null_variance(harm, help, tolerance) / images
    )
    return z


def likely_counts(images: int, rate: float) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Of a binomial, with their chances."""
    from scipy.special import gammaln, xlog1py, xlogy  # Slow to import.

    mean, reach = images * rate, _DEVIATIONS * (np.sqrt(images * rate * (1 - rate)) + 1)
    counts = np.arange(max(int(mean - reach), 0), min(int(mean + reach), images) + 1)
    ways = gammaln(images + 1) - gammaln(counts + 1) - gammaln(images - counts + 1)
    return counts, np.exp(ways + xlogy(counts, rate) + xlog1py(images - counts, -rate))


def may_pass(harmed: int, helped: int, images: int, tolerance: float, alpha: float) -> bool:
    """A quick condition of `passes`, which holds for every tolerance above one for which it holds."""
    from scipy.special import bdtr

    without_help = bdtr(harmed - helped, images, tolerance) if harmed >= helped else 0
    without_ties = bdtr(harmed, images, (1 + tolerance) / 2)
    if max(without_help, without_ties) > alpha:
        return False
    return bool(score(harmed, helped, images, tolerance) <= NormalDist().inv_cdf(alpha))


def passes(harmed: int, helped: int, images: int, tolerance: float, alpha: float) -> bool:
    """Whether so low a score has a chance of `alpha` at most, however often the files differ."""
    if not may_pass(harmed, helped, images, tolerance, alpha):
        return False
    own = float(score(harmed, helped, images, tolerance)) + ROUNDING
    limits = max(own, NormalDist().inv_cdf(alpha) - _CLEARLY), own
    return any(_is_rare(each, images, tolerance, alpha) for each in limits)


@lru_cache(2**14)
def _is_rare(limit: float, images: int, tolerance: float, alpha: float) -> bool:
    from scipy.special import bdtr

    most = _most_harmed(limit, images, tolerance)
    rates, usable = _FINE if images < _MANY_IMAGES else _COARSE
    # The chance is largest near the two ends, where counts are coarse. So those are tried closely.
    shares = np.sin(np.linspace(0, np.pi / 2, rates)) ** 2
    spread_out = np.argsort(np.arange(rates) % 16, kind="stable")  # A failure then shows early.
    for rate in (1 - tolerance) / 2 * shares[spread_out]:
        helps, chances = likely_counts(images, rate)
        harms = most[helps]
        below = bdtr(np.maximum(harms, 0), images - helps, min((rate + tolerance) / (1 - rate), 1))
        if chances @ (below * (harms >= 0)) > usable * alpha:
            return False
    return True


def _most_harmed(limit: float, images: int, tolerance: float) -> NDArray[np.int64]:
    """For each count of helped images, the most harmed ones with a score up to the limit, or -1."""
    helped = np.arange(images + 1)
    most = np.full(images + 1, -1)
    for bit in reversed(range((images + 1).bit_length())):
        more = np.minimum(most + 2**bit, images - helped)
        most = np.where(score(more, helped, images, tolerance) <= limit, more, most)
    return most
