"""Generating HSQ's codebooks."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from bitmill.compression.arrays import one_blas_thread
from bitmill.data import keyed

_VERSION = 1
"""Raise it, and HSQ's revision, when the codebooks change."""
_REPULSION_STEPS = 60
# Repulsion takes time in the square of the rows, and gains only a few per cent of the kept energy.
_MOST_REPELLED_ROWS = 1024


@lru_cache(maxsize=8)
def generate_codebook(rows: int, length: int) -> NDArray[np.float32]:
    """Unit rows that point in well-spread directions. As many rows as entries are orthonormal."""
    random = np.random.RandomState(keyed.derive("codebook", length, rows, _VERSION) % 2**32)  # Frozen stream.
    codebook = random.standard_normal((rows, length))
    with one_blas_thread():
        if rows == length:
            orthonormal, triangle = np.linalg.qr(codebook)
            return np.ascontiguousarray(orthonormal * np.sign(triangle.diagonal()), np.float32)
        codebook = _unit_rows(codebook)
        for step in range(_REPULSION_STEPS if rows <= _MOST_REPELLED_ROWS and length > 1 else 0):
            codebook = _unit_rows(codebook - 0.2 * (1 - step / _REPULSION_STEPS) * _pulls(codebook))
    return codebook.astype(np.float32)


def _unit_rows(matrix: NDArray[np.float64]) -> NDArray[np.float64]:
    return matrix / np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-300)


def _pulls(codebook: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each row, the direction along the sphere towards its nearest neighbours, of either sign."""
    similarity = codebook @ codebook.T
    np.fill_diagonal(similarity, 0)
    similarity /= max(np.abs(similarity).max(), 1e-300)
    squared = similarity * similarity
    pulls = (squared * squared * squared * similarity) @ codebook
    return _unit_rows(pulls - (pulls * codebook).sum(1, keepdims=True) * codebook)
