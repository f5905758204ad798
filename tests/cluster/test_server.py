"""A shard's calls, without Ray between them. The tests marked `ray` have it."""

import asyncio
import tracemalloc

import numpy as np
import pytest

from bitmill.cluster.server import ParameterServerActor
from bitmill.compression.aggregator import Aggregator
from bitmill.compression.codec import BadMessage, Uncompressed
from bitmill.compression.codecs.sign import Sign
from bitmill.compression.scheme import Scheme
from support.codecs import normal


def number(value):
    return np.float32(value).tobytes()


async def opened(scheme=None, timeout=10):
    shard = ParameterServerActor()
    await shard.open({0: Aggregator(scheme or Scheme(((1,),), Uncompressed(), 3))}, timeout)
    return shard


async def ask(shard, turn, messages):
    return (await shard.add(0, turn, messages) or await shard.reply(0, turn)).message


def play(*rounds, timeout=10):
    """The replies to each round's simultaneous calls."""

    async def main():
        shard = await opened(timeout=timeout)
        return [
            await asyncio.gather(*(ask(shard, *call) for call in calls), return_exceptions=True)
            for calls in rounds
        ]

    return asyncio.run(main())


@pytest.mark.parametrize("message", [b"x", number(1) * 2, number(np.inf)])
def test_all_workers_get_the_mean_and_a_bad_round_spoils_no_later_one(message):
    bad, good = play(
        [(0, {2: number(1)}), (0, {0: message}), (0, {1: number(1)})],
        [(1, {2: number(3), 1: number(6)}), (1, {0: number(3)})],
    )
    assert [type(reply) for reply in bad] == [BadMessage] * 3
    assert good == [number(4)] * 2


def test_the_sum_is_in_user_order_however_the_messages_come():
    values = [number(1), number(1e8), number(-1e8)]  # In any other order but one, the 1 would count.
    assert play([(0, {user: values[user]}) for user in (2, 1, 0)]) == [[number(0)] * 3]


@pytest.mark.parametrize(
    ("stray", "part"),
    [((1, {1: number(9)}), "round 1"), ((0, {0: number(9)}), "twice"), ((0, {3: number(9)}), "one of the 3")],
)
def test_a_stray_message_is_refused(stray, part):
    [[first, refused, last]] = play([(0, {0: number(1)}), stray, (0, {1: number(1), 2: number(1)})])
    assert part in str(refused)
    assert first == last == number(1)


def test_a_missing_worker_is_an_error_not_a_hang():
    [error], [late] = play([(7, {1: number(1)})], [(7, {0: number(1)})], timeout=0.01)
    assert "users [0, 2] sent nothing for round 7" in str(error) and late is error


def test_a_slow_worker_gets_its_reply_though_the_next_round_has_begun():
    async def main():
        shard = await opened()
        await shard.add(0, 0, {0: number(3)})
        await shard.add(0, 0, {1: number(3), 2: number(6)})
        await shard.add(0, 1, {1: number(0), 2: number(0)})
        return (await shard.reply(0, 0)).message

    assert asyncio.run(main()) == number(4)


def test_a_queuing_worker_is_let_in_at_its_turn_and_is_not_blamed_for_a_timeout():
    async def main():
        shard = await opened(timeout=0.2)
        second, third = (asyncio.ensure_future(shard.queue(0, 0, [user], user)) for user in (1, 2))
        assert not (await asyncio.wait([second, third], timeout=0.01))[0]
        await shard.add(0, 0, {0: number(1)})
        assert (await asyncio.wait([second, third], timeout=0.01))[0] == {second}
        await shard.open({0: Aggregator(Scheme(((1,),), Uncompressed(), 3))}, 0.01)
        await shard.queue(0, 5, [2], 1)

    with pytest.raises(TimeoutError, match=r"users \[0, 1\] sent nothing"):
        asyncio.run(main())


def test_memory_is_a_few_models_however_many_users_and_steps():
    scheme = Scheme(((100_000,),), Sign(), 512, error_feedback=True, two_phase=True)
    message = scheme.rounds[0].up.encode(normal(100_000))

    async def main():
        shard = await opened(scheme)
        tracemalloc.start()
        for step in range(3):
            for user in range(512):
                await shard.add(0, step, {user ^ 1: bytes(bytearray(message))})
                await asyncio.sleep(0)
        return tracemalloc.get_traced_memory()[1]

    try:
        assert asyncio.run(main()) < 5 * 400_000 < 512 * len(message) / 3
    finally:
        tracemalloc.stop()
