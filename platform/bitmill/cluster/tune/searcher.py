"""One of Tune's searchers, as the sampler of an adaptive sweep.

It lives in the command's process, so that each point is validated and named before it becomes a trial.
"""

import itertools
import logging
from typing import Any

from ray import tune
from ray.tune.search import Searcher

from bitmill.cluster.tune.components import blaming, build, open_properties
from bitmill.config.errors import InputError
from bitmill.config.grid import Axis, Coordinates, Grid
from bitmill.config.nodes import Scalar, plain, render
from bitmill.config.settings import PluginComponent

_KEY = "sweep.search"
_MODULES = {f"{name}Search": f"ray.tune.search.{name.lower()}" for name in ("BayesOpt", "HyperOpt", "Optuna")}
_REFUSED = {
    "BasicVariantGenerator": "its draws are not keyed, so a resume would draw others. Use random.",
    "Repeater": "it repeats a config, and that is the same run again. Use sweep.seeds.",
    "TuneBOHB": "it needs HyperBandForBOHB, which pauses trials. Use optuna with asha.",
}
_ONLY_AS_PLUGINS = {
    name: f"{reason}. Use optuna, or build it in a plug-in that takes search_seed."
    for name, reason in {
        "AxSearch": "Tune's adapter fails with today's Ax",
        "HEBOSearch": "HEBO does not import beside NumPy 2",
        "NevergradSearch": "it needs an optimizer object, and takes no seed",
        "ZOOptSearch": "it takes no seed, so the search could not be repeated",
    }.items()
}
_SEED_ARGUMENTS = ("seed", "random_state", "random_state_seed")

log = logging.getLogger(__name__)


def _options(axis: Axis) -> list[Any]:
    """Lists and blocks go as their text, since searchers take only plain options."""
    return [
        plain(each.value) if isinstance(each.value, Scalar) else render(each.value) for each in axis.choices
    ]


def _domain(axis: Axis) -> Any:
    if (span := axis.range) is None:
        return tune.choice(_options(axis))
    if span.kind == "integer":
        return tune.randint(int(span.low), int(span.high) + 1)
    return (tune.loguniform if span.kind == "log_uniform" else tune.uniform)(span.low, span.high)


class TuneSampler:
    def __init__(self, grid: Grid, metric: str, mode: str, seed: int) -> None:
        self._grid, self._settings, self._metric = grid, grid.settings.search, metric
        self._sign, self._numbers = 1 if mode == "max" else -1, itertools.count()
        self._configs: dict[int, dict[str, Any]] = {}
        self._earlier: set[int] = set()
        space = {axis.key: _domain(axis) for axis in grid.axes}
        supplied = {"metric": metric, "mode": mode, "space": space, "search_seed": seed}
        seeds = dict.fromkeys(_SEED_ARGUMENTS, seed)
        refused = _REFUSED | ({} if isinstance(self._settings, PluginComponent) else _ONLY_AS_PLUGINS)
        self._searcher = own = build(self._settings, _KEY, Searcher, supplied, _MODULES, seeds, refused)
        with blaming(self._settings, _KEY):
            own.set_search_properties(*open_properties(own, metric, mode), space)
        # Searcher's own `set_search_properties` ignores them, and a subclass may leave it at that.
        own._metric, own._mode = metric, mode

    def recall(self, coordinates: Coordinates) -> int:
        self._earlier.add(number := next(self._numbers))
        self._configs[number] = {
            axis.key: coordinates[axis.key] if axis.range else _options(axis)[int(coordinates[axis.key])]
            for axis in self._grid.axes
        }
        return number

    def ask(self) -> tuple[int, Coordinates] | None:
        number = next(self._numbers)
        with blaming(self._settings, _KEY):
            config = self._searcher.suggest(str(number))
            if not isinstance(config, dict):  # It is finished, or waits for a score.
                return None
            # NumPy's numbers, which some searchers give, are not the plain ones of the space.
            values = {key: each.item() if hasattr(each, "item") else each for key, each in config.items()}
        if (coordinates := self._grid.coordinates_of(values, _options)) is None:
            keys = ", ".join(axis.key for axis in self._grid.axes)
            raise InputError(f"suggests {values}, which is not in the sweep's space of {keys}.", _KEY)
        self._configs[number] = config
        return number, coordinates

    def tell(self, number: int, score: float | None) -> None:
        config, value = self._configs.pop(number), None if score is None else self._sign * score
        with blaming(self._settings, _KEY):
            if number not in self._earlier:
                result = None if value is None else {self._metric: value, "config": config}
                self._searcher.on_trial_complete(str(number), result, error=value is None)
                return
            try:
                self._searcher.add_evaluated_point(config, value, error=value is None)
            except NotImplementedError:
                log.warning(
                    "This searcher has no add_evaluated_point, so it starts without the earlier scores."
                )
