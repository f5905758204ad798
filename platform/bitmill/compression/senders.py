"""The users' end of an exchange: error feedback, their messages, and reading the reply."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from bitmill.compression.arrays import Array, zeros_beside
from bitmill.compression.codec import Tables
from bitmill.compression.feedback import encode_update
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
        kept = scheme.user_vectors * scheme.size
        self.residuals = {user: zeros_beside(like, kept) for user in hosted if kept}
        """Each user's state under the scheme's rule of feedback."""
        self.estimate = zeros_beside(like, scheme.size) if scheme.error_feedback == "ef21" else None
        """EF21's running mean: the sum of all replies. Kept at this end, it lets replies be compressed."""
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
        self.accumulate(mean)

    def accumulate(self, mean: Array) -> None:
        """Under EF21 the mean message is a difference. This turns it into the estimate of the gradient."""
        if self.estimate is not None:
            self.estimate += mean
            mean[:] = self.estimate

    def encode(self, step: int, user: int, gradient: Array) -> bytes:
        """Changes `gradient` and the user's state, as `encode_update` does."""
        scheme, state = self.scheme, self.residuals.get(user)
        with self.timed("encode_seconds"):
            message = encode_update(scheme, gradient, state, scheme.key(step, user), self.residual_weight)
        if self._is_measured(step, user):
            if state is None or scheme.error_feedback == "ef21":
                left_out = gradient * 1
                scheme.rounds[0].up.add_decoded(message, -1.0, left_out)
            else:
                left_out = state[: scheme.size]
            self._count_error(norm(left_out), norm(gradient))
        return message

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
