"""Optuna's search, which suggests each point from the scores of those before it."""

import warnings
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from bitmill.config.grid import Axis, Grid, Point
from bitmill.config.nodes import plain
from bitmill.data import keyed

_MOST_RANDOM_STARTS = 10


def _distribution(axis: Axis) -> BaseDistribution:
    if (span := axis.range) is None:
        return CategoricalDistribution(range(len(axis.choices)))
    if span.kind == "integer":
        return IntDistribution(int(span.low), int(span.high))
    return FloatDistribution(span.low, span.high, log=span.kind == "log_uniform")


class OptunaSampler:
    """It keeps nothing itself. After a restart, the earlier points are put to it again."""

    def __init__(self, grid: Grid, earlier: list[dict[str, Any]]) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._axes, self._space = grid.axes, {axis.key: _distribution(axis) for axis in grid.axes}
        self._earlier = [values for point in earlier if (values := self._values_of(point)) is not None]
        with warnings.catch_warnings(action="ignore"):
            sampler = optuna.samplers.TPESampler(
                # With the same seed, a resumed search would draw its first points again.
                seed=keyed.derive("search", grid.settings.search_seed, len(earlier)) % 2**32,
                n_startup_trials=min(_MOST_RANDOM_STARTS, max(2, grid.samples // 3)),
                constant_liar=True,
            )
        self._study = optuna.create_study(direction="maximize", sampler=sampler)

    def _values_of(self, point: dict[str, Any]) -> dict[str, float] | None:
        """None if the point is not in today's space."""
        values = {}
        for axis in self._axes:
            value, options = point.get(axis.key), [plain(each.value) for each in axis.choices]
            if axis.range and isinstance(value, int | float) and axis.range.low <= value <= axis.range.high:
                values[axis.key] = value
            elif not axis.range and axis.key in point and value in options:
                values[axis.key] = options.index(value)
        return values if values.keys() == point.keys() == self._space.keys() else None

    def earlier_points(self) -> list[Point]:
        return list(map(self._point, self._earlier))

    def ask(self, earlier: int | None = None) -> tuple[int, Point]:
        """A trial's number and its point: a new one, or the one at that place in `earlier_points`."""
        if earlier is not None:
            self._study.enqueue_trial(self._earlier[earlier])
        trial = self._study.ask(self._space)
        return trial.number, self._point(trial.params)

    def _point(self, values: dict[str, float]) -> Point:
        return tuple(axis.at(values[axis.key]) for axis in self._axes)

    def tell(self, number: int, score: float | None) -> None:
        """Higher is better. A failure counts as the worst, so that the search leaves its region."""
        self._study.tell(number, float("-inf") if score is None else score)
