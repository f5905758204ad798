"""Exchanging some of a model's tensors on their own, with the result they would have in the whole."""

from collections.abc import Iterator
from dataclasses import replace

from bitmill.compression.arrays import Array
from bitmill.compression.low_rank import open_senders
from bitmill.compression.senders import Senders, Transport


class HookBucket:
    """The tensors at `places`, for one user. It works on a copy of their state in `whole`, until `commit`."""

    def __init__(self, whole: Senders, user: int, places: tuple[int, ...], like: Array) -> None:
        self._whole, self._user, self._places = whole, user, places
        shapes = tuple(whole.scheme.shapes[place] for place in places)
        self._own = open_senders(replace(whole.scheme, shapes=shapes, places=places), [user], like)
        self.scheme = self._own.scheme

    def average(self, step: int, gradient: Array, transport: Transport) -> None:
        """Replace the tensors' flat `gradient` with the mean of all users'."""
        for own, kept in self._state():
            own[:] = kept
        if self.scheme.matrices:  # Other tables never change.
            self._own.adopt(self._whole.tables())
        self._own.costs.clear()
        self._own.average(step, [(self._user, gradient)], transport, gradient)

    def commit(self) -> None:
        for own, kept in self._state():
            kept[:] = own
        if self.scheme.matrices:
            self._whole.adopt(self._whole.tables() | self._own.tables())
        self._whole.costs["up"] += self._own.costs["up"]

    def _state(self) -> Iterator[tuple[Array, Array]]:
        """Each tensor's part of each vector, here and in the whole."""
        own, whole, user = self._own, self._whole, self._user
        vectors: list[tuple[Array, Array]] = [] if own.estimate is None else [(own.estimate, whole.estimate)]
        if count := self.scheme.user_vectors:
            vectors += zip(*(each.residuals[user].reshape(count, -1) for each in (own, whole)), strict=True)
        for here, there in vectors:
            for place, span in zip(self._places, self.scheme.spans, strict=True):
                yield here[span], there[whole.scheme.spans[place]]
