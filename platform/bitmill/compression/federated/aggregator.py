"""The server's arithmetic in a federated round."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from bitmill.compression.aggregator import Aggregator, Reply
from bitmill.compression.arrays import float_bytes, is_finite
from bitmill.compression.codec import BadMessage, NonFiniteGradient
from bitmill.compression.federated.optimizers import ServerOptimizer, State
from bitmill.compression.federated.participation import Participation
from bitmill.compression.scheme import Scheme
from bitmill.data.keyed import Indices


def keeps_state(scheme: Scheme, optimizer: ServerOptimizer) -> bool:
    return optimizer.has_state or scheme.keeps_server_residual or scheme.error_feedback == "ef21"


@dataclass
class FederatedAggregator:
    """A message is a packed update, then `averaged` float32 values, such as batch-norm statistics.

    The reply has the same form: the step, then the mean of those values. A refused round changes nothing.
    """

    scheme: Scheme
    participation: Participation
    rounds_per_epoch: int
    images: Indices
    """How many each user owns."""
    averaged: int
    optimizer: ServerOptimizer
    kept: State = field(default_factory=dict)

    def senders(self, turn: int) -> set[int]:
        return set(self.participation.answering(turn))

    def state(self) -> State:
        return self.kept

    def average(self, turn: int, messages: Mapping[int, bytes]) -> Reply:
        """The sums are in user order, so the workers' number is moot."""
        began, kept = time.perf_counter(), dict(self.kept)
        scheme = self.scheme.at_epoch(turn // self.rounds_per_epoch)
        if not messages or messages.keys() != self.senders(turn):
            raise BadMessage(f"expected a message from each of the users {sorted(self.senders(turn))}")
        formats, present = scheme.rounds[0], int(self.images[list(messages)].sum())
        update, values = np.zeros(scheme.size, np.float32), np.zeros(self.averaged)
        with np.errstate(over="ignore", invalid="ignore"):
            for user in sorted(messages):
                message, images = messages[user], int(self.images[user])
                cut = max(0, len(message) - 4 * self.averaged)
                # Each user has one vote, as its sign has no size to weigh.
                formats.up.add_from(user, message[:cut], 1.0 if scheme.codec.votes else float(images), update)
                values += images * np.frombuffer(message, "<f4", offset=cut).astype(np.float64)
            if scheme.error_feedback == "ef21":  # The mean over all users of what each last sent.
                update = kept["estimate"] = kept.get("estimate", 0) + update / int(self.images.sum())  # type: ignore[assignment]
            else:
                update /= len(messages) if scheme.codec.votes else present
            step = self.optimizer.direction(update, kept) + kept.get("residual", 0)
        if not is_finite(step) or np.isnan(values).any():
            raise NonFiniteGradient("the users' mean update is not finite")
        decoded = time.perf_counter()
        if scheme.keeps_server_residual:
            kept["residual"] = step
        reply = formats.down.encode(step, scheme.key(turn, "server"), kept.get("residual"), is_reply=True)
        self.kept = kept
        return Reply(reply + float_bytes(values / present), decoded - began, time.perf_counter() - decoded)


AnyAggregator = Aggregator | FederatedAggregator
