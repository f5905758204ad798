"""The parameter server: a Ray actor that needs no torch, and reserves no CPU."""

import asyncio
from collections.abc import Mapping
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from bitmill.compression.aggregator import Reply
from bitmill.compression.codec import BadMessage
from bitmill.compression.federated.aggregator import AnyAggregator


class ParameterServerActor:
    """Holds one round's packed messages until those of all its users are in. A failed round is forgotten."""

    def __init__(self) -> None:
        self._messages: dict[int, bytes] = {}

    async def open(self, aggregator: AnyAggregator, timeout_seconds: float) -> None:
        """Start a run, forgetting any earlier one."""
        if self._messages:
            self._end_round()  # Else its deadline would end a round of the new run.
        self._aggregator, self._timeout_seconds = aggregator, timeout_seconds
        aggregator.scheme.warm_up()

    async def state(self) -> Any:
        return self._aggregator.state()

    async def average(self, turn: int, messages: Mapping[int, bytes]) -> Reply:
        users = self._aggregator.senders(turn)
        if not messages or not messages.keys() <= users:
            raise BadMessage(f"expected messages from some of {len(users)} users, not {list(messages)}")
        if not self._messages:
            self._users, loop = users, asyncio.get_running_loop()
            self._reply: asyncio.Future[Reply] = loop.create_future()
            self._turn, self._deadline = turn, loop.call_later(self._timeout_seconds, self._end_round)
        if turn != self._turn:
            raise BadMessage(f"messages for round {turn} arrived during round {self._turn}")
        if repeated := self._messages.keys() & messages.keys():
            raise BadMessage(f"users {sorted(repeated)} sent twice in round {turn}")
        self._messages.update(messages)
        if len(self._messages) == len(self._users):
            self._end_round()
        return await asyncio.shield(self._reply)

    def _end_round(self) -> None:
        self._deadline.cancel()
        messages, self._messages = self._messages, {}
        try:
            if missing := sorted(self._users - messages.keys()):
                raise TimeoutError(
                    f"users {missing} sent nothing for round {self._turn} in {self._timeout_seconds:g} s"
                )
            self._reply.set_result(self._aggregator.average(self._turn, messages))
        except Exception as error:
            self._reply.set_exception(error)  # Every waiting worker hears of it.


def start_server() -> Any:
    """A handle to a new actor, which lives as long as a handle does."""
    # On the caller's node, which the run cannot outlive anyway, and outside any trial's placement group.
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    return ray.remote(ParameterServerActor).options(num_cpus=0, scheduling_strategy=here).remote()
