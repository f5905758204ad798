"""PowerSGD's two rounds.

A user's matrix A is its gradient plus its residual, and V is carried over from the last step.
The first round averages A V, whose columns are then made orthonormal as P. The second averages
A' P, the new V. The result is P V'.
"""

from collections.abc import Iterable
from typing import cast

import numpy as np

from bitmill.compression.arrays import Array, Vector, beside, is_finite, one_blas_thread, orthonormal, to_host
from bitmill.compression.codec import NonFiniteGradient, Tables
from bitmill.compression.codecs.powersgd import PowerSgd
from bitmill.compression.scheme import Scheme
from bitmill.compression.senders import Gradients, Senders, Transport, norm


class LowRankSenders(Senders):
    def __init__(self, scheme: Scheme, hosted: Iterable[int], like: Array) -> None:
        super().__init__(scheme, hosted, like)
        self._rank = cast(PowerSgd, scheme.codec).rank
        random = np.random.RandomState(scheme.key(0, "factors") % 2**32)  # Its stream is frozen.
        self._right = {
            place: random.standard_normal((columns, self._rank)).astype(np.float32)
            for place, (_, columns) in scheme.matrices.items()
        }

    def tables(self) -> Tables:
        return {self._table_name(place): factor for place, factor in self._right.items()}

    def adopt(self, tables: Tables) -> None:
        self._right = {place: np.array(tables[self._table_name(place)]) for place in self._right}

    def _table_name(self, place: int) -> str:
        return f"factor/{self.scheme.places[place] if self.scheme.places else place}"

    def average(self, step: int, gradients: Gradients, transport: Transport, mean: Array) -> None:
        first = {user: self._first_message(user, gradient) for user, gradient in gradients}
        left = self._read_first_reply(self._send(transport, 2 * step, first), mean)
        second = {user: self._second_message(user, left) for user in first}
        self._read_second_reply(self._send(transport, 2 * step + 1, second), left, mean)
        for user, residual in self.residuals.items():
            whole = norm(residual) if self._is_measured(step, user) else None
            for place, (own, sent) in enumerate(zip(self._split(residual), self._split(mean), strict=True)):
                own -= sent if place in left else own
            if whole is not None:
                self._count_error(norm(residual), whole)

    def _split(self, flat: Array) -> list[Array]:
        """Views of the tensors: the matrices in their shape, and the others flat."""
        matrices = self.scheme.matrices
        return [flat[span].reshape(matrices.get(place, -1)) for place, span in enumerate(self.scheme.spans)]

    def _message(self, number: int, parts: list[Array]) -> bytes:
        return self.scheme.rounds[number].up.encode(np.concatenate([to_host(part).ravel() for part in parts]))

    def _first_message(self, user: int, gradient: Array) -> bytes:
        """Between the rounds, the residual holds the user's matrices."""
        with self.timed("encode_seconds"), one_blas_thread():
            residual, weight = self.residuals[user], self.residual_weight
            gradient += residual if weight == 1 else weight * residual
            if not is_finite(gradient):
                raise NonFiniteGradient("a gradient is not finite")
            residual[:] = gradient
            parts = self._split(gradient)
            for place, right in self._right.items():
                parts[place] = parts[place] @ beside(gradient, right)
            return self._message(0, parts)

    def _read_first_reply(self, reply: bytes, mean: Array) -> dict[int, Array]:
        """Fills in the tensors that are no matrices, and returns the others' orthonormal left factors."""
        values, left = np.frombuffer(reply, "<f4"), {}
        with self.timed("decode_seconds"), one_blas_thread():
            for place, part in enumerate(self._split(mean)):
                own, values = np.split(values, [len(part) * (self._rank if place in self._right else 1)])
                if place in self._right:
                    left[place] = beside(mean, orthonormal(own.reshape(len(part), -1)))
                else:
                    part[:] = beside(mean, own)
        return left

    def _second_message(self, user: int, left: dict[int, Array]) -> bytes:
        with self.timed("encode_seconds"), one_blas_thread():
            parts = self._split(self.residuals[user])
            return self._message(1, [parts[place].T @ factor for place, factor in left.items()])

    def _read_second_reply(self, reply: bytes, left: dict[int, Array], mean: Array) -> None:
        values, parts = np.frombuffer(reply, "<f4"), self._split(mean)
        with self.timed("decode_seconds"), one_blas_thread():
            for place, old in self._right.items():
                own, values = np.split(values, [old.size])
                right = own.reshape(old.shape)
                parts[place][:] = left[place] @ beside(mean, right).T
                self._right[place] = _carried_over(right, old)


def _carried_over(right: Vector, old: Vector) -> Vector:
    """Only the columns' directions matter. A zero column has none, and would stay zero for ever."""
    largest = np.abs(right).max(0)
    return np.where(largest > 0, right / np.where(largest > 0, largest, 1), old)


def open_senders(scheme: Scheme, hosted: Iterable[int], like: Array) -> Senders:
    scheme.warm_up()
    return (LowRankSenders if scheme.matrices else Senders)(scheme, hosted, like)
