"""The users' end of an exchange: error feedback, their messages, and reading the reply."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from bitmill.compression.arrays import Array, zeros_beside
from bitmill.compression.buckets import Bucket, whole_bucket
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
        self.scheme, self._hosted = scheme, list(hosted)
        kept = scheme.user_vectors * scheme.size
        self.residuals = {user: zeros_beside(like, kept) for user in self._hosted if kept}
        """Each user's state under the scheme's rule of feedback."""
        self.estimate = zeros_beside(like, scheme.size) if scheme.error_feedback == "ef21" else None
        """EF21's running mean: the sum of all replies. Kept at this end, it lets replies be compressed."""
        self.residual_weight = 1.0
        self.costs: defaultdict[str, float] = defaultdict(int)
        """`up` and `down` in bytes, `error` in units, `encode_seconds` and `decode_seconds`."""
        self._measured: dict[Bucket, bytes] = {}

    def tables(self) -> Tables:
        """What all processes must hold alike, and a checkpoint must keep."""
        return self.scheme.codec.tables()

    def adopt(self, tables: Tables) -> None:
        self.scheme = replace(self.scheme, codec=self.scheme.codec.with_tables(tables))

    def average(self, step: int, gradients: Gradients, transport: Transport, mean: Array) -> None:
        """Fill `mean` with what the aggregator makes of all users' gradients, as one bucket."""
        bucket, rounds = whole_bucket(self.scheme), len(self.scheme.rounds)
        messages = {user: self.encode_whole(step, user, gradient) for user, gradient in gradients}
        for turn in range(step * rounds, (step + 1) * rounds):
            messages = self.read(bucket, turn, transport(turn, messages), mean)
        self.finish(step, mean)

    def encode_whole(self, step: int, user: int, gradient: Array) -> bytes:
        message = self.encode(whole_bucket(self.scheme), step, user, gradient)
        self.measure(user, gradient)
        return message

    def encode(self, bucket: Bucket, step: int, user: int, gradient: Array) -> bytes:
        """The step's first message. It changes the bucket's entries of `gradient` and of the user's state."""
        with self.timed("encode_seconds"):
            message = self._first_message(bucket, step, user, gradient)
        self.costs["up"] += len(message)
        return message

    def _first_message(self, bucket: Bucket, step: int, user: int, gradient: Array) -> bytes:
        scheme, state = bucket.scheme, None
        if scheme.user_vectors:
            rows = self.residuals[user].reshape(scheme.user_vectors, -1)[:, bucket.span]
            state = rows.reshape(-1)
        key = scheme.key(step, user)
        message = encode_update(scheme, gradient[bucket.span], state, key, self.residual_weight)
        if state is not None and scheme.user_vectors > 1:  # It was a copy, since the rows lie apart.
            rows[:] = state.reshape(rows.shape)
        if self._is_measured(step, user):
            self._measured[bucket] = message
        return message

    def measure(self, user: int, gradient: Array) -> None:
        """After a user's last bucket. The norms are the whole model's, so that the cuts leave no mark."""
        messages, self._measured = self._measured, {}
        if not messages:
            return
        if self.residuals and self.scheme.error_feedback != "ef21":
            left_out = self.residuals[user][: self.scheme.size]
        else:
            left_out = gradient * 1
            for bucket, message in messages.items():
                bucket.scheme.rounds[0].up.add_decoded(message, -1.0, left_out[bucket.span])
        self._count_error(norm(left_out), norm(gradient))

    def read(self, bucket: Bucket, turn: int, reply: bytes, mean: Array) -> dict[int, bytes]:
        """Decode a reply into the bucket's entries of `mean`. Returns the next turn's messages, if any."""
        self.costs["down"] += len(reply) * len(self._hosted)
        with self.timed("decode_seconds"):
            self._decode(bucket, turn, reply, mean)
        return {}

    def _decode(self, bucket: Bucket, turn: int, reply: bytes, mean: Array) -> None:
        mean[bucket.span] = 0
        bucket.scheme.rounds[0].down.add_decoded(reply, 1.0, mean[bucket.span])

    def finish(self, step: int, mean: Array) -> None:
        """After the last reply. Under EF21 that was a difference, and `mean` now becomes the estimate."""
        if self.estimate is not None:
            self.estimate += mean
            mean[:] = self.estimate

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
