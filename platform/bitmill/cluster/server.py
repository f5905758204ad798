"""One shard of the parameter server: a Ray actor that needs no torch, and reserves no CPU."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from bitmill.cluster.allocator import keep_freed_memory
from bitmill.compression.aggregator import Aggregator, Reply, State, Tally
from bitmill.compression.arrays import Payload
from bitmill.compression.codec import BadMessage

# Ray's limit for a result that travels within the call. It would store a longer one anew for each caller.
_LONGEST_DIRECT_REPLY = 100_000
# Each worker's calls wait for the others', so none may be kept out.
_CALLS_AT_ONCE = 1_000_000

StoredReply = Reply | ray.ObjectRef
"""A long reply is stored once, and each node that has workers fetches it once."""


class _Round:
    """One bucket's turn. Every worker that waits for it, or comes later, hears of its failure."""

    def __init__(self, tally: Tally, timeout_seconds: float) -> None:
        self.tally, self._timeout_seconds = tally, timeout_seconds
        self.reply: StoredReply | None = None
        self.error: Exception | None = None
        self._reached = defaultdict[int, asyncio.Event](asyncio.Event)
        self._queuing: set[int] = set()
        self._deadline = asyncio.get_running_loop().call_later(timeout_seconds, self.time_out)

    async def reach(self, count: int, queuing: Iterable[int] = ()) -> None:
        """Wait until that many messages have been added."""
        self._queuing.update(queuing)
        if self.tally.added < count and not self.error:
            await self._reached[count].wait()
        if self.error:
            raise self.error

    def add(self, messages: Mapping[int, Payload]) -> None:
        if self.error:
            raise self.error
        tally, before = self.tally, self.tally.added
        tally.accept(messages)
        self._deadline.cancel()
        try:
            tally.advance()
            if tally.added < len(tally.users):
                self._deadline = asyncio.get_running_loop().call_later(self._timeout_seconds, self.time_out)
            else:
                reply = tally.reply()
                self.reply = ray.put(reply) if len(reply.message) > _LONGEST_DIRECT_REPLY else reply
        except Exception as error:
            self._fail(error)
            raise
        for count in range(before + 1, tally.added + 1):
            if event := self._reached.pop(count, None):
                event.set()

    def time_out(self) -> None:
        silent = [user for user in self.tally.missing if user not in self._queuing] or self.tally.missing
        turn, seconds = self.tally.turn, self._timeout_seconds
        self._fail(TimeoutError(f"users {silent} sent nothing for round {turn} in {seconds:g} s"))

    def _fail(self, error: Exception) -> None:
        self.error = error
        for event in self._reached.values():
            event.set()


class ParameterServerActor:
    """Averages some of the buckets. It adds each message once those of all earlier users are in."""

    def __init__(self) -> None:
        keep_freed_memory()

    async def open(self, parts: Mapping[int, Aggregator], timeout_seconds: float, layout: Any = None) -> None:
        """Start a run, forgetting any earlier one. The parts are by bucket."""
        self._parts, self._timeout_seconds, self._layout = parts, timeout_seconds, layout
        self._rounds: dict[int, _Round] = {}
        self._earlier_replies: dict[int, StoredReply | None] = {}
        for part in parts.values():
            part.scheme.warm_up()

    async def layout(self) -> Any:
        """What the leader left here for the other workers."""
        return self._layout

    async def states(self) -> dict[int, State]:
        return {bucket: part.kept for bucket, part in self._parts.items()}

    async def queue(self, bucket: int, turn: int, users: list[int], count: int) -> None:
        """These users' messages stay with their worker until that many others have been added."""
        await self._round(bucket, turn).reach(count, users)

    async def add(self, bucket: int, turn: int, messages: Mapping[int, Any]) -> StoredReply | None:
        """Returns the reply if these buffers end the round. If it waited, Ray would keep them stored."""
        current = self._round(bucket, turn)
        current.add({user: memoryview(each) for user, each in messages.items()})
        return current.reply

    async def reply(self, bucket: int, turn: int) -> StoredReply | None:
        """For a worker whose messages are all in."""
        current = self._rounds[bucket]
        if (
            current.tally.turn != turn
        ):  # A quicker worker has begun the next, which cannot end without this one.
            return self._earlier_replies[bucket]
        await current.reach(len(current.tally.users))
        return current.reply

    def _round(self, bucket: int, turn: int) -> _Round:
        if current := self._rounds.get(bucket):
            if current.tally.turn == turn:
                return current
            if not (current.reply or current.error):
                raise BadMessage(f"messages for round {turn} arrived during round {current.tally.turn}")
            self._earlier_replies[bucket] = current.reply
        self._rounds[bucket] = _Round(self._parts[bucket].begin(turn), self._timeout_seconds)
        return self._rounds[bucket]


_actor_class = cache(lambda: ray.remote(ParameterServerActor))


def own_node() -> str:
    return ray.get_runtime_context().get_node_id()


def start_shard(node: str) -> Any:
    """A handle to a new actor, which lives no longer than this process. It is outside any placement group."""
    there = NodeAffinitySchedulingStrategy(node, soft=False)
    return (
        _actor_class().options(num_cpus=0, max_concurrency=_CALLS_AT_ONCE, scheduling_strategy=there).remote()
    )
