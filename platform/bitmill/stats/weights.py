"""How much each image counts in a score."""

import numpy as np
from numpy.typing import NDArray

Classes = NDArray[np.int64]
"""Each image's class. It is given where every class is to count alike, as in balanced_top1."""

_HEAVIEST = 3


def image_weights(images: int, classes: Classes | None) -> NDArray[np.float64]:
    """Their mean is 1."""
    if classes is None:
        return np.ones(images)
    _, places, sizes = np.unique(classes, return_inverse=True, return_counts=True)
    return images / (len(sizes) * sizes[places])


def heavy_weight(weights: NDArray[np.float64]) -> float:
    """Rare harm may hide in the heaviest images or groups. A sample can miss about three harmed ones."""
    return float(np.sort(weights)[-_HEAVIEST:].mean())
