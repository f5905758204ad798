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


def play(*rounds, timeout=10):
    """The replies to each round's simultaneous calls."""

    async def main():
        keeper = ParameterServerActor()
        await keeper.open(Aggregator(Scheme(((1,),), Uncompressed(), 3)), timeout)
        return [
            await asyncio.gather(*(keeper.average(*call) for call in calls), return_exceptions=True)
            for calls in rounds
        ]

    return [[getattr(reply, "message", reply) for reply in replies] for replies in asyncio.run(main())]


@pytest.mark.parametrize("message", [b"x", number(1) * 2, number(np.inf)])
def test_all_workers_get_the_mean_and_a_bad_round_spoils_no_later_one(message):
    bad, good = play(
        [(0, {0: message}), (0, {1: number(1), 2: number(1)})],
        [(1, {2: number(3), 1: number(6)}), (1, {0: number(3)})],
    )
    assert [type(reply) for reply in bad] == [BadMessage] * 2
    assert good == [number(4)] * 2


@pytest.mark.parametrize(
    ("stray", "part"),
    [((1, {1: number(9)}), "round 1"), ((0, {0: number(9)}), "twice"), ((0, {3: number(9)}), "of 3 users")],
)
def test_a_stray_message_is_refused(stray, part):
    [[first, refused, last]] = play([(0, {0: number(1)}), stray, (0, {1: number(1), 2: number(1)})])
    assert part in str(refused)
    assert first == last == number(1)


def test_a_missing_worker_is_an_error_not_a_hang():
    [error], [later] = play([(7, {1: number(1)})], [(7, dict.fromkeys(range(3), number(1)))], timeout=0.01)
    assert "users [0, 2] sent nothing for round 7" in str(error)
    assert later == number(1)


def test_memory_is_one_round_of_messages_and_a_few_models_however_many_users_and_steps():
    scheme = Scheme(((100_000,),), Sign(), 256, error_feedback=True, two_phase=True)
    message = scheme.rounds[0].up.encode(normal(100_000))

    async def main():
        keeper = ParameterServerActor()
        await keeper.open(Aggregator(scheme), 600)
        tracemalloc.start()
        for step in range(30):
            await keeper.average(step, {user: bytes(bytearray(message)) for user in range(256)})
        return tracemalloc.get_traced_memory()[1]

    try:
        assert asyncio.run(main()) < 256 * len(message) + 4 * 400_000
    finally:
        tracemalloc.stop()
