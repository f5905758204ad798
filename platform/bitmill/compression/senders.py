"""The users' end of an exchange: error feedback, their messages, and reading the reply."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from bitmill.compression.arrays import Array, zeros_beside
from bitmill.compression.codec import Tables
from bitmill.compression.kernels import kernels_for
from bitmill.compression.scheme import Scheme

Gradients = Iterable[tuple[int, Array]]
"""Users with their flat gradients. Each is used, and may be changed, before the next is asked for."""
Transport = Callable[[int, dict[int, bytes]], bytes]
"""Takes a turn's messages, by user, to the aggregator, and returns its reply."""

ERROR_UNIT = 1e-9
"""Errors are counted in whole units of this, so that their sum does not depend on its order."""


class Senders:
    """Those of a scheme's users that one process hosts. Their arrays lie beside `like`."""

    def __init__(self, scheme: Scheme, hosted: Iterable[int], like: Array) -> None:
        self.scheme, self._like = scheme, like
        self.residuals = {user: zeros_beside(like, scheme.size) for user in hosted if scheme.keeps_residuals}
        self.residual_weight = 1.0
        self.costs: defaultdict[str, float] = defaultdict(int)
        """`up` and `down` in bytes, `error` in units, `encode_seconds` and `decode_seconds`."""

    def tables(self) -> Tables:
        """What all processes must hold alike, and a checkpoint must keep."""
        return self.scheme.codec.tables()

    def adopt(self, tables: Tables) -> None:
        self.scheme = replace(self.scheme, codec=self.scheme.codec.with_tables(tables))

    def average(self, step: int, gradients: Gradients, transport: Transport, mean: Array) -> None:
        """Fill `mean` with what the aggregator makes of all users' gradients."""
        reply = self._send(transport, step, {user: self.encode(step, user, each) for user, each in gradients})
        mean[:] = 0
        with self.timed("decode_seconds"):
            self.scheme.rounds[0].down.add_decoded(reply, 1.0, mean)

    def encode(self, step: int, user: int, gradient: Array) -> bytes:
        """The user's residual is added to `gradient`, and then holds what the message left out."""
        message_format, left_out = self.scheme.rounds[0].up, self.residuals.get(user)
        with self.timed("encode_seconds"):
            self._add_residual(user, gradient)
            message = message_format.encode(gradient, self.scheme.key(step, user), left_out)
        if self._is_measured(step, user):
            if left_out is None:
                left_out = gradient * 1
                message_format.add_decoded(message, -1.0, left_out)
            self._count_error(norm(left_out), norm(gradient))
        return message

    def _add_residual(self, user: int, gradient: Array) -> None:
        if (residual := self.residuals.get(user)) is not None:
            gradient += residual if self.residual_weight == 1 else self.residual_weight * residual

    def _send(self, transport: Transport, turn: int, messages: dict[int, bytes]) -> bytes:
        reply = transport(turn, messages)
        self.costs["up"] += sum(map(len, messages.values()))
        self.costs["down"] += len(reply) * len(messages)
        return reply

    def _is_measured(self, step: int, user: int) -> bool:
        # The users take turns, since measuring costs about as much as decoding.
        return user == step % self.scheme.users and bool(self.scheme.compressed_sizes)

    def _count_error(self, left_out: float, whole: float) -> None:
        share = left_out / whole if whole else 0
        self.costs["error"] += round(share / ERROR_UNIT) if math.isfinite(share) else 0

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.costs[name] += time.perf_counter() - began


def norm(array: Array) -> float:
    return math.sqrt(kernels_for(array).segment_sums(array, len(array), "square")[0])
