"""Searches that suggest each point from the scores of those before it."""

import importlib.util
import logging
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Protocol

from bitmill.config.errors import InputError
from bitmill.config.grid import Coordinates
from bitmill.config.sweep_components import OptunaSearch
from bitmill.data import keyed
from bitmill.runs.folder import RunFolder
from bitmill.search.stopping import StoppingRule
from bitmill.search.sweep_plan import SweepPlan, SweepPoint, plan_point

# In a small space, a sampler soon suggests only points that it has had.
_MOST_WASTED_IN_A_ROW = 100

log = logging.getLogger(__name__)


class Sampler(Protocol):
    """It saves nothing. After a restart it is told of the earlier points again."""

    def recall(self, coordinates: Coordinates) -> int:
        """A number for a point of an earlier command."""

    def ask(self) -> tuple[int, Coordinates] | None:
        """A new number and its point, unless it has none for now."""

    def tell(self, number: int, score: float | None) -> None:
        """Higher is better, and None is a failure."""


def _sampler(planned: SweepPlan, earlier_points: int) -> Sampler:
    # With the same seed, a resumed search would draw its first points again.
    seed = keyed.derive("search", planned.grid.settings.search_seed, earlier_points) % 2**32
    if not isinstance(planned.grid.settings.search, OptunaSearch):
        from bitmill.cluster.tune.searcher import TuneSampler

        return TuneSampler(planned.grid, planned.metric, planned.mode, seed)
    if importlib.util.find_spec("optuna") is None:
        raise InputError("needs another package: pip install optuna", "sweep.search")
    from bitmill.search.optuna_sampler import OptunaSampler

    return OptunaSampler(planned.grid, seed)


class AdaptiveSearch:
    def __init__(
        self,
        planned: SweepPlan,
        rule: StoppingRule,
        searched: dict[str, dict[str, Any]],
        admit: Callable[[SweepPoint], None],
    ) -> None:
        """Each point goes to `admit`, those of `searched` first. New ones are added to `searched`."""
        self._planned, self._rule, self._searched, self._admit = planned, rule, searched, admit
        self._points: dict[str, SweepPoint] = {}
        self._untold: dict[RunFolder, list[int]] = defaultdict(list)
        earlier = {repr(values): values for values in searched.values()}.values()
        self._sampler = _sampler(planned, len(earlier))
        # A sampler that cannot be told of the earlier points may go through them all again.
        self._wasted, self._patience = 0, _MOST_WASTED_IN_A_ROW + len(earlier)
        for coordinates in filter(None, map(planned.grid.coordinates_of, earlier)):
            point = self._plan(coordinates) if not self.is_complete else None
            # After a change of other settings, these would be new runs that no score has led to.
            if point and point.first.folder.id in searched:
                self._adopt(self._sampler.recall(coordinates), point)

    @property
    def is_complete(self) -> bool:
        return len(self._points) >= self._planned.grid.samples or self._wasted >= self._patience

    @property
    def waits_for_scores(self) -> bool:
        return bool(self._untold) and not self.is_complete

    def suggest(self, slots: int) -> SweepPoint | None:
        """A new point. There are never more without a score than `slots`, or it would be a random search."""
        while not self.is_complete and len(self._untold) < slots:
            if (asked := self._sampler.ask()) is None:
                self._wasted = self._wasted if self._untold else self._patience
                return None
            self._wasted += 1
            if (point := self._plan(asked[1])) is None:
                self._sampler.tell(asked[0], None)
            elif self._adopt(asked[0], point):
                self._wasted, self._searched[point.first.folder.id] = 0, point.values
                return point
        return None

    def _plan(self, coordinates: Coordinates) -> SweepPoint | None:
        grid = self._planned.grid
        try:
            return plan_point(self._planned.planner, grid, grid.point_at(coordinates))
        except InputError as error:
            log.warning("The search passes over a point: %s", error)
            return None

    def _adopt(self, number: int, point: SweepPoint) -> bool:
        """Whether the point is new."""
        if is_new := self._points.setdefault(repr(point.values), point) is point:
            self._admit(point)
        self._untold[point.first.folder].append(number)
        self.tell(point.first.folder)
        return is_new

    def tell(self, folder: RunFolder) -> None:
        """The sampler hears of a first seed where it is first held, as at a rung, or else at its end."""
        run = self._rule.runs[folder]
        if (earliest := run.scores[0] if run.scores else run.final) is not None or run.has_failed:
            for number in self._untold.pop(folder, []):
                self._sampler.tell(number, earliest)
