"""Optuna's TPE sampler."""

import warnings

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from bitmill.config.grid import Axis, Coordinates, Grid

_MOST_RANDOM_STARTS = 10


def _distribution(axis: Axis) -> BaseDistribution:
    if (span := axis.range) is None:
        return CategoricalDistribution(range(len(axis.choices)))
    if span.kind == "integer":
        return IntDistribution(int(span.low), int(span.high))
    return FloatDistribution(span.low, span.high, log=span.kind == "log_uniform")


class OptunaSampler:
    def __init__(self, grid: Grid, seed: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._space = {axis.key: _distribution(axis) for axis in grid.axes}
        random_starts = min(_MOST_RANDOM_STARTS, max(2, grid.samples // 3))
        with warnings.catch_warnings(action="ignore"):
            sampler = optuna.samplers.TPESampler(
                seed=seed, n_startup_trials=random_starts, constant_liar=True
            )
        self._study = optuna.create_study(direction="maximize", sampler=sampler)

    def recall(self, coordinates: Coordinates) -> int:
        self._study.enqueue_trial(coordinates)
        return self.ask()[0]

    def ask(self) -> tuple[int, Coordinates]:
        trial = self._study.ask(self._space)
        return trial.number, trial.params

    def tell(self, number: int, score: float | None) -> None:
        """A failure counts as the worst score, so that the search leaves its region."""
        self._study.tell(number, float("-inf") if score is None else score)
