"""The parameter server's arithmetic."""

import time
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from copy import copy
from typing import NamedTuple, Self

import numpy as np

from bitmill.compression.arrays import Payload, Vector, is_finite
from bitmill.compression.buckets import Bucket
from bitmill.compression.codec import BadMessage
from bitmill.compression.scheme import Round, Scheme

State = dict[str, Vector]
"""Vectors with one entry for each of the model's. One that is missing is all zeros."""


class Reply(NamedTuple):
    message: bytes
    decode_seconds: float
    encode_seconds: float


class Tally(ABC):
    """One turn's sum. Messages are added in user order, however they come, so the workers' number is moot."""

    def __init__(self, turn: int, users: Sequence[int]) -> None:
        self.turn, self.users = turn, users
        self.added = 0
        self._early: dict[int, Payload] = {}
        self._seconds = 0.0

    @abstractmethod
    def _add(self, user: int, message: Payload) -> None: ...

    @abstractmethod
    def _conclude(self) -> None:
        """Turn the sum into what the reply is to hold."""

    @abstractmethod
    def _encode(self) -> bytes:
        """Only this changes the aggregator, so a refused turn leaves it as it was."""

    @property
    def missing(self) -> list[int]:
        return [user for user in self.users[self.added :] if user not in self._early]

    def accept(self, messages: Mapping[int, Payload]) -> None:
        """A refusal leaves the tally as it was."""
        for user in messages:
            position = bisect_left(self.users, user)
            if user not in self.users[position : position + 1]:
                raise BadMessage(f"user {user} is not one of the {len(self.users)} in round {self.turn}")
            if position < self.added or user in self._early:
                raise BadMessage(f"user {user} sent twice in round {self.turn}")
        self._early.update(messages)

    def advance(self) -> None:
        """Add, and let go of, each message that no longer waits for an earlier user's."""
        began = time.perf_counter()
        with np.errstate(over="ignore", invalid="ignore"):
            while self.added < len(self.users) and (user := self.users[self.added]) in self._early:
                self._add(user, self._early.pop(user))
                self.added += 1
        self._seconds += time.perf_counter() - began

    def reply(self) -> Reply:
        if self.missing or not self.users:
            raise BadMessage(f"expected one message from each of {len(self.users)} users")
        self.advance()
        began = time.perf_counter()
        with np.errstate(over="ignore", invalid="ignore"):
            self._conclude()
        decoded = time.perf_counter()
        return Reply(self._encode(), self._seconds + decoded - began, time.perf_counter() - decoded)


class Aggregator:
    """Averages one message from each user. A `turn` counts the rounds of all steps."""

    def __init__(self, scheme: Scheme, kept: State | None = None) -> None:
        self.scheme, self.kept = scheme, kept or {}
        """What a checkpoint must keep. The `residual` is what compressed replies have left out so far."""

    def senders(self, turn: int) -> Sequence[int]:
        """The users whose messages make up that turn, in rising order."""
        return range(self.scheme.users)

    def formats(self, turn: int) -> Round:
        return self.scheme.rounds[turn % len(self.scheme.rounds)]

    def begin(self, turn: int) -> Tally:
        return _Mean(self, turn)

    def average(self, turn: int, messages: Mapping[int, Payload]) -> Reply:
        tally = self.begin(turn)
        tally.accept(messages)
        return tally.reply()

    def split(self, buckets: Sequence[Bucket], kept: State) -> list[Self]:
        """One for each bucket. Together they do what it would do with that state."""
        parts = [copy(self) for _ in buckets]
        for part, bucket in zip(parts, buckets, strict=True):
            part.scheme, part.kept = bucket.scheme, {name: each[bucket.span] for name, each in kept.items()}
        return parts


class _Mean(Tally):
    def __init__(self, aggregator: Aggregator, turn: int) -> None:
        super().__init__(turn, aggregator.senders(turn))
        self._aggregator, self._formats = aggregator, aggregator.formats(turn)
        self._mean = np.zeros(self._formats.up.size, np.float32)

    def _add(self, user: int, message: Payload) -> None:
        self._formats.up.add_from(user, message, 1.0, self._mean)

    def _conclude(self) -> None:
        self._mean /= len(self.users)  # Last, so that a tied vote is exactly zero.
        if (residual := self._aggregator.kept.get("residual")) is not None:
            self._mean += residual
        if not is_finite(self._mean):
            raise BadMessage("a message holds a value that is not finite, or their sum is not")

    def _encode(self) -> bytes:
        scheme = self._aggregator.scheme
        kept = {"residual": self._mean} if scheme.keeps_server_residual else {}
        key = scheme.key(self.turn // len(scheme.rounds), "server")
        reply = self._formats.down.encode(self._mean, key, kept.get("residual"), is_reply=True)
        self._aggregator.kept = kept
        return reply
