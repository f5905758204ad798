"""Whether one trained model is clearly less accurate than another, on the same images."""

import math

import numpy as np
from numpy.typing import NDArray

from bitmill.stats.paired import Groups

_LEAST_POINTS, _STANDARD_ERRORS = 1, 2
_PLAIN_POINTS, _PLAIN_IMAGES = 10, 5
"""A few images or groups can show little, so a loss of at least both of these counts as it is seen."""


def is_clear_loss(correct: NDArray[np.bool_], reference: NDArray[np.bool_], groups: Groups | None) -> bool:
    """More than a point, and more than chance by McNemar's test, in which a group counts as one draw."""
    lost = reference.astype(np.int64) - correct
    by_group = lost if groups is None else np.bincount(np.unique(groups, return_inverse=True)[1], lost)
    points = 100 * (net := int(lost.sum())) / len(lost)
    if points >= _PLAIN_POINTS and net >= _PLAIN_IMAGES:
        return True
    return points > _LEAST_POINTS and net > _STANDARD_ERRORS * math.sqrt(by_group @ by_group)
