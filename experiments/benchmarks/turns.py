"""Comparing speeds fairly on a machine whose own speed drifts."""

import statistics
from collections.abc import Callable, Sequence
from functools import partial


def best_of(measure: Callable[..., float], tries: list[dict[str, int]]) -> partial[float]:
    """The measurement with the arguments under which it is fastest, of two runs each."""
    return max((partial(measure, **arguments) for arguments in tries), key=lambda each: max(each(), each()))


def spread(values: Sequence[float], digits: int) -> str:
    """The median and the range, as in `2.77 (2.74 to 3.00)`."""
    middle, least, most = (f"{each(values):,.{digits}f}" for each in (statistics.median, min, max))
    return f"{middle} ({least} to {most})"


def ratio(above: Sequence[float], below: Sequence[float]) -> str:
    """Round by round, since neighbouring measurements share the machine's drift."""
    return spread([one / other for one, other in zip(above, below, strict=True)], 2)


def in_turns(rivals: dict[str, partial[float]], repeats: int) -> dict[str, Sequence[float]]:
    """Each one's images a second in every round, whose spread is also printed."""
    rounds = [[measure() for measure in rivals.values()] for _ in range(repeats)]
    speeds: dict[str, Sequence[float]] = dict(zip(rivals, zip(*rounds, strict=True), strict=True))
    for name, measure in rivals.items():
        print(f"  {name:<18}{spread(speeds[name], 0)} images/s with {measure.keywords}", flush=True)
    return speeds
