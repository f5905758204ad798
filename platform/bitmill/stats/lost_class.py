"""Whether a candidate has lost a class, which top-1 hides if the class is rare."""

import numpy as np
from numpy.typing import NDArray

from bitmill.stats.paired import Groups

_LEAST_SHARE = 0.25
"""Of what the baseline finds of a class. Losing less is ordinary for a smaller model."""


def lost_class(
    baseline_correct: NDArray[np.bool_],
    correct: NDArray[np.bool_],
    labels: NDArray[np.int64],
    groups: Groups | None,
    within: float,
    alpha: float,
) -> int | None:
    """The class of which the candidate is shown to miss the largest share of what the baseline finds."""
    from scipy.special import bdtrc  # Slow to import.

    found = np.bincount(labels, baseline_correct).astype(int)
    lost = found - np.bincount(labels, correct).astype(int)
    chances = bdtrc(np.maximum(lost, 0) - 1, found, _LEAST_SHARE)
    shares = np.where(chances < alpha / 3, lost / np.maximum(found, 1), 0)
    return int(shares.argmax()) if shares.max() > within / 100 else None
