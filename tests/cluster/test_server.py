import asyncio

import numpy as np
import pytest

from bitmill.cluster.server import RoundKeeper
from bitmill.compression.aggregator import Aggregator
from bitmill.compression.codec import BadMessage, Uncompressed
from bitmill.compression.message import MessageFormat


def number(value):
    return np.float32(value).tobytes()


def play(*rounds, timeout=10):
    """The replies to each round's simultaneous calls."""

    async def main():
        keeper = RoundKeeper()
        await keeper.open(Aggregator(MessageFormat([1], Uncompressed()), 3), timeout)
        return [
            await asyncio.gather(*(keeper.average(*call) for call in calls), return_exceptions=True)
            for calls in rounds
        ]

    return asyncio.run(main())


def test_all_workers_get_the_mean_and_a_bad_round_spoils_no_later_one():
    bad, good = play(
        [(0, {0: b"x"}), (0, {1: number(1), 2: number(1)})],
        [(1, {2: number(3), 1: number(6)}), (1, {0: number(3)})],
    )
    assert [type(reply) for reply in bad] == [BadMessage] * 2
    assert good == [number(4)] * 2


@pytest.mark.parametrize(("stray", "part"), [((1, {1: number(9)}), "step 1"), ((0, {0: number(9)}), "twice")])
def test_a_stray_message_is_refused(stray, part):
    [[first, refused, last]] = play([(0, {0: number(1)}), stray, (0, {1: number(1), 2: number(1)})])
    assert part in str(refused)
    assert first == last == number(1)


def test_a_missing_worker_is_an_error_not_a_hang():
    [[error]] = play([(7, {1: number(1)})], timeout=0.01)
    assert "users [0, 2] sent nothing for step 7" in str(error)
