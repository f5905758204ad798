"""Features as short unit vectors, between which distances are meaningful."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from bitmill.data import keyed
from bitmill.data.keyed import Indices

Matrix = NDArray[np.float32]
"""A row for each image. Features may be mapped from a file that is larger than the memory."""

_CHUNK_VALUES, _SAMPLE_VALUES = 2**23, 2**24
_WIDTH = 128


def chunks(rows: Indices, width: int) -> Iterator[Indices]:
    size = max(1, _CHUNK_VALUES // width)
    return (rows[start : start + size] for start in range(0, len(rows), size))


def sample_of(features: Matrix) -> Matrix:
    """Enough of them to estimate their mean and main directions."""
    order = keyed.permutation(keyed.derive("features"), len(features))
    return features[np.sort(order[: max(1000, _SAMPLE_VALUES // features.shape[1])])]


def embed(features: Matrix) -> Matrix:
    """Centred, cut down to their 128 main directions, and of unit length."""
    from sklearn.utils.extmath import randomized_svd  # Slow to import.

    sample = sample_of(features)
    mean = sample.mean(0)
    # Runs with any number of threads share the result, so it must not depend on that number.
    with threadpool_limits(1, "blas"):
        directions = randomized_svd(sample - mean, min(_WIDTH, *sample.shape), random_state=0)[2]
        points = np.empty((len(features), len(directions)), np.float32)
        for rows in chunks(np.arange(len(features)), features.shape[1]):
            projected = (features[rows] - mean) @ directions.T
            points[rows] = projected / np.maximum(np.linalg.norm(projected, axis=1, keepdims=True), 1e-12)
    return points
