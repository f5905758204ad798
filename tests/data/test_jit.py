"""Kernels are compiled at their first use, which may be in several threads at once."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

from bitmill.jit import kernel


@kernel
def double(number):
    return 2 * number


@kernel
def quadruple(number):
    return double(double(number))


def test_threads_may_be_the_first_to_call_a_kernel_and_the_one_within_it():
    together = Barrier(8)

    def call(number):
        together.wait()
        return (double, quadruple)[number % 2](number)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(call, range(8))) == [0, 4, 4, 12, 8, 20, 12, 28]
    assert quadruple(0.5) == 2.0
