"""The parameter server's arithmetic."""

import time
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from bitmill.compression.arrays import Vector, is_finite
from bitmill.compression.codec import BadMessage
from bitmill.compression.scheme import Scheme


class Reply(NamedTuple):
    message: bytes
    decode_seconds: float
    encode_seconds: float


class Aggregator:
    """Averages one message from each user. A refused round leaves it as it was."""

    def __init__(self, scheme: Scheme, residual: Vector | None = None) -> None:
        self.scheme, self.residual = scheme, residual
        """What its compressed replies have left out so far."""

    def senders(self, turn: int) -> set[int]:
        """The users whose messages make up that turn."""
        return set(range(self.scheme.users))

    def state(self) -> Vector | None:
        """What a checkpoint must keep, and the constructor takes back."""
        return self.residual

    def average(self, turn: int, messages: Mapping[int, bytes]) -> Reply:
        """`turn` counts the rounds of all steps. The sum is in user order, so the workers' number is moot."""
        began, scheme = time.perf_counter(), self.scheme
        step, place = divmod(turn, len(scheme.rounds))
        formats = scheme.rounds[place]
        if set(messages) != self.senders(turn):
            raise BadMessage(f"expected one message from each of {scheme.users} users")
        mean = np.zeros(formats.up.size, np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            for user in range(scheme.users):
                formats.up.add_from(user, messages[user], 1.0, mean)
            mean /= scheme.users  # Last, so that a tied vote is exactly zero.
            if self.residual is not None:
                mean += self.residual
        if not is_finite(mean):
            raise BadMessage("a message holds a value that is not finite, or their sum is not")
        decoded, left_out = time.perf_counter(), mean if scheme.keeps_server_residual else None
        reply = formats.down.encode(mean, scheme.key(step, "server"), left_out, is_reply=True)
        self.residual = left_out
        return Reply(reply, decoded - began, time.perf_counter() - decoded)
