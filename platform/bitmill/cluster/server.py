"""The parameter server: a Ray actor that needs only NumPy, and reserves no CPU."""

import asyncio
from collections.abc import Mapping
from typing import Any

import ray

from bitmill.compression.aggregator import Aggregator
from bitmill.compression.codec import BadMessage

# As long as torch waits in a collective.
ROUND_TIMEOUT_SECONDS = 1800.0


class RoundKeeper:
    """Holds one round's packed messages until every user's is in."""

    async def open(self, aggregator: Aggregator, timeout: float = ROUND_TIMEOUT_SECONDS) -> None:
        """Start a run, forgetting any earlier one."""
        self._aggregator, self._timeout = aggregator, timeout
        self._messages: dict[int, bytes] = {}

    async def average(self, step: int, messages: Mapping[int, bytes]) -> bytes:
        if not self._messages:
            self._step = step
            self._reply: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        if step != self._step:
            raise BadMessage(f"messages for step {step} arrived during step {self._step}")
        if repeated := self._messages.keys() & messages.keys():
            raise BadMessage(f"users {sorted(repeated)} sent twice in step {step}")
        self._messages.update(messages)
        reply, users = self._reply, self._aggregator.users
        if len(self._messages) >= users:
            complete, self._messages = self._messages, {}
            try:
                reply.set_result(self._aggregator.average(complete))
            except Exception as error:
                reply.set_exception(error)  # Every waiting worker hears of it.
        try:
            return await asyncio.wait_for(asyncio.shield(reply), self._timeout)
        except TimeoutError:
            missing = sorted(set(range(users)) - self._messages.keys())
            raise RuntimeError(
                f"users {missing} sent nothing for step {step} in {self._timeout:g} s"
            ) from None


def start_server() -> Any:
    """A handle to a new actor, which lives as long as a handle does."""
    # "DEFAULT" keeps it out of the placement group of a trial that starts it.
    return ray.remote(RoundKeeper).options(num_cpus=0, scheduling_strategy="DEFAULT").remote()
