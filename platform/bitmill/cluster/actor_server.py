"""A worker's calls to the shards of the parameter server.

They go straight to each shard. Long arguments and replies pass through the object stores of the two nodes
alone, so nothing crosses the network between a worker and the shard on its own node.
"""

import asyncio
import threading
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from functools import cache, cached_property
from queue import SimpleQueue
from typing import Any

import numpy as np
import ray
from ray.exceptions import ActorUnschedulableError, ObjectLostError, RayActorError, RayTaskError

from bitmill.compression.aggregator import Aggregator, Reply, State
from bitmill.compression.arrays import Payload
from bitmill.compression.layout import Layout
from bitmill.exchanges.exchange import Server
from bitmill.runs.errors import LostContact

# A call costs about as much as copying this, so several users' short messages share one.
_CALL_BYTES = 2**20
# The messages that wait at a shard for earlier users' may be as long as this many float32 copies of their
# bucket. With more shards it is one for each, or else only a few nodes' links would be busy at a time.
_WAITING_COPIES, _LEAST_WAITING_BYTES = 4, 2**24
# Ray asks for a long reply over the connection that carries the messages. On a slow link, that request would
# wait behind all of them, and the other direction would lie idle.
_UPLOADS_AT_ONCE = 1


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """It keeps the calls going, and fetches the replies, while the worker computes."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="bitmill-calls", daemon=True).start()
    return loop


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except RayTaskError as error:
        with _plain_errors():
            raise error.cause from error  # Its own text is a whole traceback.
    except (RayActorError, ActorUnschedulableError, ObjectLostError) as error:
        raise LostContact("the parameter server's process died.") from error


class ActorServer(Server):
    def __init__(self, actors: list[Any]) -> None:
        self._actors, self.shards = actors, len(actors)
        self._unsent, self._unsent_bytes = defaultdict[int, dict[int, Payload]](dict), Counter[int]()
        self._lanes = defaultdict[int, asyncio.Lock](asyncio.Lock)
        self._uploads = [asyncio.Semaphore(_UPLOADS_AT_ONCE) for _ in actors]
        self._answers, self._calls = SimpleQueue[tuple[int, Future[Reply | None]]](), 0

    @cached_property
    def layout(self) -> Layout:  # type: ignore[override]
        with _plain_errors():
            return ray.get(self._actors[0].layout.remote())

    def _open_shards(self, parts: list[Aggregator], timeout_seconds: float) -> None:
        calls = []
        for shard, actor in enumerate(self._actors):
            own = {each.number: parts[each.number] for each in self.layout.buckets if each.shard == shard}
            calls.append(actor.open.remote(own, timeout_seconds, None if shard else self.layout))
        with _plain_errors():
            ray.get(calls)

    def _states(self) -> dict[int, State]:
        with _plain_errors():
            by_shard = ray.get([actor.states.remote() for actor in self._actors])
        return {bucket: state for states in by_shard for bucket, state in states.items()}

    def send(self, bucket: int, turn: int, user: int, message: Payload, is_last: bool) -> None:
        self._unsent[bucket][user] = message
        self._unsent_bytes[bucket] += len(message)
        if not is_last and self._unsent_bytes[bucket] < _CALL_BYTES:
            return
        messages, length = self._unsent.pop(bucket), self._unsent_bytes.pop(bucket)
        room = max(_WAITING_COPIES, self.shards) * 4 * self.layout.buckets[bucket].scheme.size
        ahead = max(room, _LEAST_WAITING_BYTES) * len(messages) // max(1, length)
        after = bisect_left(self.layout.senders(turn), min(messages)) - ahead
        call = asyncio.run_coroutine_threadsafe(
            self._deliver(bucket, turn, messages, after, is_last), _event_loop()
        )
        call.add_done_callback(lambda done: self._answers.put((bucket, done)))
        self._calls += 1

    async def _deliver(
        self, bucket: int, turn: int, messages: dict[int, Payload], after: int, is_last: bool
    ) -> Reply | None:
        """Once the shard has added `after` users' messages."""
        actor = self._actors[shard := self.layout.buckets[bucket].shard]
        async with self._lanes[bucket]:
            if after > 0:
                await actor.queue.remote(bucket, turn, list(messages), after)
            # A shard reads arrays where they lie in the object store, and would copy bytes.
            arrays = {user: np.frombuffer(each, np.uint8) for user, each in messages.items()}
            is_long = sum(map(len, messages.values())) >= _CALL_BYTES
            async with self._uploads[shard] if is_long else nullcontext():
                reply = await actor.add.remote(bucket, turn, arrays)
        if not is_last:
            return None
        reply = reply or await actor.reply.remote(bucket, turn)
        return await reply if isinstance(reply, ray.ObjectRef) else reply

    def replies(self) -> Iterator[tuple[int, Reply]]:
        while self._calls:
            bucket, call = self._answers.get()
            self._calls -= 1
            with _plain_errors():
                reply = call.result()
            if reply:
                yield bucket, reply
