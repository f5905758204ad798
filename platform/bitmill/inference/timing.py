"""Timing several functions in turns, so that a machine whose speed drifts treats them all alike."""

import logging
import os
import time
import timeit
from collections.abc import Callable, Sequence

import psutil

_WARM_UP_SECONDS, _BURST_SECONDS = 0.01, 0.04
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 25
_SECONDS_FOR_EACH, _MOST_SECONDS = 3.0, 120.0
"""No round starts after either is used up, unless there have been too few."""
_IDLE_SECONDS, _MOST_IDLE_CHECKS = 0.005, 60
_BUSY_SHARE = 0.25

log = logging.getLogger(__name__)


def time_in_turns(calls: Sequence[Callable[[], object]]) -> tuple[list[list[float]], bool]:
    """For each function the milliseconds of every timed call, and whether other programs were in the way.

    Each must have been called once before, since a first call may compile.
    """
    milliseconds: list[list[float]] = [[] for _ in calls]
    began, others = time.perf_counter(), _others_cpu_seconds()
    deadline = began + min(_MOST_SECONDS, _SECONDS_FOR_EACH * len(calls))
    for number in range(_MOST_ROUNDS):
        if number >= _FEWEST_ROUNDS and time.perf_counter() > deadline:
            break
        for turn in range(len(calls)):
            place = (number + turn) % len(calls)
            _wait_for_idle_threads()
            _burst(calls[place], _WARM_UP_SECONDS)  # The one before has filled the caches.
            milliseconds[place] += _burst(calls[place], _BURST_SECONDS)
    other_cpus = (_others_cpu_seconds() - others) / (time.perf_counter() - began)
    if was_busy := other_cpus > max(0.5, _BUSY_SHARE * len(_own_cpus())):
        problem = f"Other programs kept {other_cpus:.1f} CPUs busy, so these latencies may be too high."
        log.warning("%s Measure again when the machine is idle.", problem)
    return milliseconds, was_busy


def _burst(call: Callable[[], object], seconds: float) -> list[float]:
    """The milliseconds of one call or more, none with garbage collection."""
    timer, deadline = timeit.Timer(call), time.perf_counter() + seconds
    milliseconds = [1000 * timer.timeit(1)]
    while time.perf_counter() < deadline:
        milliseconds.append(1000 * timer.timeit(1))
    return milliseconds


def _wait_for_idle_threads() -> None:
    """A thread pool spins for a while after its last job, on the cores that the next engine needs."""
    for _ in range(_MOST_IDLE_CHECKS):
        used = time.process_time()
        time.sleep(_IDLE_SECONDS)
        if time.process_time() - used < _IDLE_SECONDS / 4:
            return


def _own_cpus() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def _others_cpu_seconds() -> float:
    """Counted on the CPUs that this process may use, from an arbitrary start."""
    own = _own_cpus()
    times = (each for number, each in enumerate(psutil.cpu_times(percpu=True)) if number in own)
    busy = sum(each.user + each.nice + each.system + getattr(each, "steal", 0) for each in times)
    return busy - time.process_time()
