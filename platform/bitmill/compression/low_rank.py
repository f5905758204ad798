"""PowerSGD's two rounds.

A user's matrix A is its gradient plus its residual, and V is carried over from the last step.
The first round averages A V, whose columns are then made orthonormal as P. The second averages
A' P, the new V. The result is P V'.
"""

from collections.abc import Iterable
from typing import cast

import numpy as np

from bitmill.compression.arrays import Array, Vector, beside, is_finite, one_blas_thread, orthonormal, to_host
from bitmill.compression.buckets import Bucket
from bitmill.compression.codec import NonFiniteGradient, Tables
from bitmill.compression.codecs.powersgd import PowerSgd
from bitmill.compression.scheme import Scheme
from bitmill.compression.senders import Senders, norm


class LowRankSenders(Senders):
    def __init__(self, scheme: Scheme, hosted: Iterable[int], like: Array) -> None:
        super().__init__(scheme, hosted, like)
        self._rank = cast(PowerSgd, scheme.codec).rank
        random = np.random.RandomState(scheme.key(0, "factors") % 2**32)  # Its stream is frozen.
        self._right = {
            place: random.standard_normal((columns, self._rank)).astype(np.float32)
            for place, (_, columns) in scheme.matrices.items()
        }
        self._left: dict[int, Array] = {}

    def tables(self) -> Tables:
        return {self._table_name(place): factor for place, factor in self._right.items()}

    def adopt(self, tables: Tables) -> None:
        self._right = {place: np.array(tables[self._table_name(place)]) for place in self._right}

    def _table_name(self, place: int) -> str:
        return f"factor/{self.scheme.places[place] if self.scheme.places else place}"

    def _split(self, flat: Array, places: Iterable[int]) -> dict[int, Array]:
        """Views of the tensors: the matrices in their shape, and the others flat."""
        matrices, spans = self.scheme.matrices, self.scheme.spans
        return {place: flat[spans[place]].reshape(matrices.get(place, -1)) for place in places}

    def _first_message(self, bucket: Bucket, step: int, user: int, gradient: Array) -> bytes:
        """Between the rounds, the residual holds the user's matrices."""
        own, residual, weight = gradient[bucket.span], self.residuals[user][bucket.span], self.residual_weight
        own += residual if weight == 1 else weight * residual
        if not is_finite(own):
            raise NonFiniteGradient("a gradient is not finite")
        residual[:] = own
        parts = self._split(gradient, bucket.places)
        with one_blas_thread():
            for place in parts.keys() & self._right.keys():
                parts[place] = parts[place] @ beside(gradient, self._right[place])
        return _message(bucket, 0, parts.values())

    def read(self, bucket: Bucket, turn: int, reply: bytes, mean: Array) -> dict[int, bytes]:
        super().read(bucket, turn, reply, mean)
        places = [place for place in bucket.places if place in self._right]
        if not places or turn % 2:
            return {}
        messages = {}
        with self.timed("encode_seconds"), one_blas_thread():
            for user, residual in self.residuals.items():
                parts = self._split(residual, places)
                messages[user] = _message(bucket, 1, (parts[place].T @ self._left[place] for place in places))
        self.costs["up"] += sum(map(len, messages.values()))
        return messages

    def _decode(self, bucket: Bucket, turn: int, reply: bytes, mean: Array) -> None:
        is_second = turn % len(bucket.scheme.rounds)
        with one_blas_thread():
            (self._read_second_reply if is_second else self._read_first_reply)(
                np.frombuffer(reply, "<f4"), self._split(mean, bucket.places)
            )

    def _read_first_reply(self, values: Vector, means: dict[int, Array]) -> None:
        """Fills in the tensors that are no matrices, and keeps the others' orthonormal left factors."""
        for place, mean in means.items():
            own, values = np.split(values, [len(mean) * (self._rank if place in self._right else 1)])
            if place in self._right:
                self._left[place] = beside(mean, orthonormal(own.reshape(len(mean), -1)))
            else:
                mean[:] = beside(mean, own)

    def _read_second_reply(self, values: Vector, means: dict[int, Array]) -> None:
        for place, mean in means.items():
            if (old := self._right.get(place)) is not None:
                own, values = np.split(values, [old.size])
                right = own.reshape(old.shape)
                mean[:] = self._left[place] @ beside(mean, right).T
                self._right[place] = _carried_over(right, old)

    def finish(self, step: int, mean: Array) -> None:
        for user, residual in self.residuals.items():
            whole = norm(residual) if self._is_measured(step, user) else None
            for place, span in enumerate(self.scheme.spans):
                own = residual[span]
                own -= mean[span] if place in self._right else own
            if whole is not None:
                self._count_error(norm(residual), whole)


def _message(bucket: Bucket, number: int, parts: Iterable[Array]) -> bytes:
    return bucket.scheme.rounds[number].up.encode(np.concatenate([to_host(part).ravel() for part in parts]))


def _carried_over(right: Vector, old: Vector) -> Vector:
    """Only the columns' directions matter. A zero column has none, and would stay zero for ever."""
    largest = np.abs(right).max(0)
    return np.where(largest > 0, right / np.where(largest > 0, largest, 1), old)


def open_senders(scheme: Scheme, hosted: Iterable[int], like: Array) -> Senders:
    scheme.warm_up()
    return (LowRankSenders if scheme.matrices else Senders)(scheme, hosted, like)
