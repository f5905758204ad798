"""Comparing speeds fairly on a machine whose own speed drifts."""

import statistics
from collections.abc import Callable
from functools import partial


def best_of(measure: Callable[..., float], tries: list[dict[str, int]]) -> partial[float]:
    """The measurement with the arguments under which it is fastest, of two runs each."""
    return max((partial(measure, **arguments) for arguments in tries), key=lambda each: max(each(), each()))


def in_turns(rivals: dict[str, partial[float]], repeats: int) -> dict[str, float]:
    """Each one's median images a second, which is also printed with its range."""
    rounds = [[measure() for measure in rivals.values()] for _ in range(repeats)]
    medians = {}
    for (name, measure), speeds in zip(rivals.items(), zip(*rounds, strict=True), strict=True):
        medians[name] = statistics.median(speeds)
        spread = f"({min(speeds):,.0f} to {max(speeds):,.0f})"
        print(f"  {name:<18}{medians[name]:>9,.0f} images/s {spread} with {measure.keywords}", flush=True)
    return medians
