"""How one aggregator's work is divided into buckets, and put together again."""

from collections.abc import Mapping

import numpy as np

from bitmill.compression.aggregator import Aggregator, Reply, State
from bitmill.compression.buckets import cut_into_buckets


class Layout:
    """It holds none of the aggregator's state, so every worker can have a copy."""

    def __init__(self, aggregator: Aggregator, shards: int) -> None:
        self.buckets = cut_into_buckets(aggregator.scheme, shards)
        self._parts = aggregator.split(self.buckets, {})
        self.senders = self._parts[0].senders

    def split_messages(self, turn: int, messages: Mapping[int, bytes]) -> list[dict[int, memoryview]]:
        """For each bucket, by user in rising order. The last gets all that is left."""
        rest, pieces = {user: memoryview(messages[user]) for user in sorted(messages)}, []
        for part in self._parts[:-1]:
            up = part.formats(turn).up
            pieces.append({user: each[: up.length_in(each)] for user, each in rest.items()})
            rest = {user: each[len(pieces[-1][user]) :] for user, each in rest.items()}
        return [*pieces, rest]

    def join_replies(self, replies: Mapping[int, Reply]) -> Reply:
        messages, decoding, encoding = zip(*(replies[each.number] for each in self.buckets), strict=True)
        return Reply(b"".join(messages), sum(decoding), sum(encoding))

    def join_states(self, states: Mapping[int, State]) -> State:
        whole: State = {}
        for bucket in self.buckets:
            for name, values in states[bucket.number].items():
                if name not in whole:
                    whole[name] = np.zeros(self.buckets[-1].span.stop, np.float32)
                whole[name][bucket.span] = values
        return whole
