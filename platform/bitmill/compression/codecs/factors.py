"""PowerSGD in one round, for users who share no state."""

from typing import ClassVar

import numpy as np

from bitmill.compression.arrays import (
    Array,
    Payload,
    beside,
    float_bytes,
    one_blas_thread,
    orthonormal,
    to_host,
)
from bitmill.compression.codec import Codec, read_floats

# With no factor from the last step to start from, one iteration would give little more than a random plane.
_ITERATIONS = 3


class Factors(Codec):
    """One matrix A as P, with orthonormal columns, and then A' P. It decodes to the projection P P' A."""

    name: ClassVar[str] = "powersgd"

    rows: int
    columns: int
    rank: int

    def payload_bytes(self, size: int) -> int:
        return 4 * self.rank * (self.rows + self.columns)

    def encode_flat(self, gradient: Array, key: int) -> bytes:
        matrix = to_host(gradient).reshape(self.rows, self.columns)
        random = np.random.RandomState(key % 2**32)  # Its stream is frozen.
        right = random.standard_normal((self.columns, self.rank)).astype(np.float32)
        with one_blas_thread():
            for _ in range(_ITERATIONS):
                left = orthonormal(matrix @ orthonormal(right))
                right = matrix.T @ left
        return float_bytes(left) + float_bytes(right)

    def add_decoded(self, payload: Payload, weight: float, total: Array) -> None:
        factors = read_floats(payload, self.rank * (self.rows + self.columns), "factors")
        left, right = np.split(factors.reshape(-1, self.rank).copy(), [self.rows])  # Copied to align it.
        with one_blas_thread():
            values = np.dot(left, right.T).ravel()
        total += beside(total, values if weight == 1 else weight * values)
