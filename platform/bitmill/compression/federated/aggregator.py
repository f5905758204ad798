"""The server's arithmetic in a federated round."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from bitmill.compression.aggregator import Aggregator, State, Tally
from bitmill.compression.arrays import Payload, float_bytes, is_finite
from bitmill.compression.buckets import Bucket
from bitmill.compression.codec import NonFiniteGradient
from bitmill.compression.federated.optimizers import ServerOptimizer
from bitmill.compression.federated.participation import Participation
from bitmill.compression.scheme import Round, Scheme
from bitmill.data.keyed import Indices


def keeps_state(scheme: Scheme, optimizer: ServerOptimizer) -> bool:
    return optimizer.has_state or scheme.keeps_server_residual or scheme.error_feedback == "ef21"


@dataclass
class FederatedAggregator(Aggregator):
    """A message is a packed update, then `averaged` float32 values, such as batch-norm statistics.

    The reply has the same form: the step, then the mean of those values.
    """

    scheme: Scheme
    participation: Participation
    rounds_per_epoch: int
    images: Indices
    """How many each user owns."""
    averaged: int
    optimizer: ServerOptimizer
    kept: State = field(default_factory=dict)

    def senders(self, turn: int) -> Sequence[int]:
        return self.participation.answering(turn)

    def formats(self, turn: int) -> Round:
        return self.scheme.at_epoch(turn // self.rounds_per_epoch).rounds[0]

    def begin(self, turn: int) -> Tally:
        return _Step(self, turn)

    def split(self, buckets: Sequence[Bucket], kept: State) -> list[Self]:
        *others, last = super().split(buckets, kept)
        return [*(replace(each, averaged=0) for each in others), last]


class _Step(Tally):
    def __init__(self, aggregator: FederatedAggregator, turn: int) -> None:
        super().__init__(turn, aggregator.senders(turn))
        self._aggregator, self._formats = aggregator, aggregator.formats(turn)
        self._scheme, self._kept = aggregator.scheme, dict(aggregator.kept)
        self._update, self._values = np.zeros(self._scheme.size, np.float32), np.zeros(aggregator.averaged)
        self._present = 0

    def _add(self, user: int, message: Payload) -> None:
        images, cut = int(self._aggregator.images[user]), max(0, len(message) - 4 * len(self._values))
        # Each user has one vote, as its sign has no size to weigh.
        weight = 1.0 if self._scheme.codec.votes else float(images)
        self._formats.up.add_from(user, message[:cut], weight, self._update)
        self._values += images * np.frombuffer(message[cut:], "<f4").astype(np.float64)
        self._present += images

    def _conclude(self) -> None:
        update, kept, images = self._update, self._kept, self._aggregator.images
        if self._scheme.error_feedback == "ef21":  # The mean over all users of what each last sent.
            update = kept["estimate"] = kept.get("estimate", 0) + update / int(images.sum())  # type: ignore[assignment]
        else:
            update /= len(self.users) if self._scheme.codec.votes else self._present
        self._step = self._aggregator.optimizer.direction(update, kept) + kept.get("residual", 0)
        if not is_finite(self._step) or np.isnan(self._values).any():
            raise NonFiniteGradient("the users' mean update is not finite")

    def _encode(self) -> bytes:
        kept, key = self._kept, self._scheme.key(self.turn, "server")
        left_out = self._step if self._scheme.keeps_server_residual else None
        reply = self._formats.down.encode(self._step, key, left_out, is_reply=True)
        self._aggregator.kept = kept if left_out is None else kept | {"residual": left_out}
        return reply + float_bytes(self._values / self._present)
