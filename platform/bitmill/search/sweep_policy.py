"""Which of a sweep's runs should be trained next."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bitmill.config.errors import InputError
from bitmill.config.grid import VARIANT, Point
from bitmill.config.nodes import plain
from bitmill.execution.queue import Course
from bitmill.planning.plan import Plan
from bitmill.runs.files import json_bytes, read_json, replacing
from bitmill.runs.folder import SWEEP_FILE, RunFolder
from bitmill.search.halving import Halving
from bitmill.search.sweep_plan import SweepPlan, SweepPoint, distinct_plans, plan_entry

if TYPE_CHECKING:
    from bitmill.search.optuna_sampler import OptunaSampler

# In a small space, Optuna soon suggests only points that it has had.
_MOST_WASTED_IN_A_ROW = 100

log = logging.getLogger(__name__)


def _read_searched(file: Path) -> dict[str, dict[str, Any]]:
    searched = (read_json(file) or {}).get("searched")
    entries = searched.items() if isinstance(searched, dict) else ()
    return {run_id: point for run_id, point in entries if isinstance(point, dict)}


class SweepCourse(Course):
    def __init__(self, planned: SweepPlan) -> None:
        self.planned, self.entries = planned, list[SweepPoint]()
        rule = planned.grid.settings.early_stopping
        self._halving = Halving(planned.rungs, rule.reduction if rule else 1, planned.metric, planned.mode)
        self._by_first_seed: dict[RunFolder, SweepPoint] = {}
        self._labels: dict[RunFolder, str] = {}
        self._finished: set[RunFolder] = set()
        self._adviser: OptunaSampler | None = None
        self._untold: dict[RunFolder, list[int]] = defaultdict(list)
        self._wasted = 0
        self._searched = _read_searched(planned.home / SWEEP_FILE)
        """By its first seed's id, every point that Optuna has suggested under this name. It only grows."""
        if planned.grid.is_adaptive:
            self._resume_search()
        else:
            for entry in planned.entries:
                self._record(entry)

    @property
    def plans(self) -> list[Plan]:
        return distinct_plans(self.entries)

    @property
    def finished_count(self) -> int:
        return len(self._finished)

    def label(self, plan: Plan) -> str:
        return self._labels[plan.folder]

    def wanted(self) -> Iterator[Plan]:
        rungs, scores_by_run = self.planned.rungs, self._halving.scores_by_run
        # Under a time budget, some points should get to their end. Without, waiting for all wastes least.
        hurries = self.planned.grid.settings.max_minutes is not None
        if rungs and hurries:
            yield from self._promoted()
        for folder, entry in list(self._by_first_seed.items()):
            if not scores_by_run[folder].scores and folder not in self._finished:
                yield self._first_stretch(entry)
        while new := self._suggested():
            if new.plans[0].folder not in self._finished:
                yield self._first_stretch(new)
        yield from self._promoted()

    def _first_stretch(self, entry: SweepPoint) -> Plan:
        return (
            replace(entry.plans[0], until_epoch=self.planned.rungs[0])
            if self.planned.rungs
            else entry.plans[0]
        )

    def _promoted(self) -> Iterator[Plan]:
        for folder, rung in self._halving.promotions(is_complete=not self._is_searching):
            yield replace(self._by_first_seed[folder].plans[0], until_epoch=rung)
        # Seed by seed, so that a sweep cut short has still seen every point.
        for seed in range(1, self.planned.grid.settings.seed_count):
            for entry in list(self._by_first_seed.values()):
                if self.runs_every_seed(entry) and entry.plans[seed].folder not in self._finished:
                    yield entry.plans[seed]

    def runs_every_seed(self, entry: SweepPoint) -> bool:
        return not self.planned.rungs or entry.plans[0].folder in self._finished

    def eliminated(self) -> set[RunFolder]:
        """The first seeds that stay at a rung for good. While any other can still move, none does."""
        scores_by_run = self._halving.scores_by_run.items()
        unfinished = {
            folder: each for folder, each in scores_by_run if each.final is None and not each.is_out
        }
        is_open = self._is_searching or any(self._halving.promotions(is_complete=True))
        return set() if is_open or not all(each.scores for each in unfinished.values()) else set(unfinished)

    def ended(self, plan: Plan, has_failed: bool) -> None:
        if plan.folder.finished_summary():
            self._finished.add(plan.folder)
        if plan.folder in self._by_first_seed:
            self._halving.look_at(plan.folder, has_failed)
            self._tell(plan.folder)

    def _record(self, entry: SweepPoint) -> None:
        self.entries.append(entry)
        for plan in entry.plans:
            self._labels.setdefault(plan.folder, entry.label(plan))
            if plan.folder.finished_summary():
                self._finished.add(plan.folder)
        if (baseline := self.planned.grid.settings.baseline) and entry.point.get(VARIANT) == baseline:
            self._halving.baselines.add(entry.plans[0].folder)
        if self._by_first_seed.setdefault(entry.plans[0].folder, entry) is entry:
            self._halving.look_at(entry.plans[0].folder)

    def write_record(self) -> None:
        with replacing(self.planned.home / SWEEP_FILE) as file:
            file.write(json_bytes(self.planned.record(self.entries) | {"searched": self._searched}))

    @property
    def _is_searching(self) -> bool:
        has_room = len(self.entries) < self.planned.grid.samples and self._wasted < _MOST_WASTED_IN_A_ROW
        return self._adviser is not None and has_room

    def _resume_search(self) -> None:
        from bitmill.search.optuna_sampler import OptunaSampler

        points = list({repr(point): point for point in self._searched.values()}.values())
        self._adviser = adviser = OptunaSampler(self.planned.grid, points)
        for place, point in enumerate(adviser.earlier_points()):
            entry = self._planned(point) if self._is_searching else None
            # After a change of other settings, these would be new runs that no score has led to.
            if entry and entry.plans[0].folder.id in self._searched:
                self._adopt(adviser.ask(place)[0], entry)

    def _suggested(self) -> SweepPoint | None:
        while self._adviser and self._is_searching:
            number, point = self._adviser.ask()
            values = {each.key: plain(each.value) for each in point}
            twin = next((entry for entry in self.entries if entry.point == values), None)
            if (entry := twin or self._planned(point)) is None:
                self._adviser.tell(number, None)
            else:
                self._adopt(number, entry)
            if entry and not twin:
                self._wasted, self._searched[entry.plans[0].folder.id] = 0, entry.point
                self.write_record()
                return entry
            self._wasted += 1
        return None

    def _planned(self, point: Point) -> SweepPoint | None:
        try:
            return plan_entry(self.planned.planner, self.planned.grid, point)
        except InputError as error:
            log.warning("The search passes over a point: %s", error)
            return None

    def _adopt(self, number: int, entry: SweepPoint) -> None:
        if not any(each is entry for each in self.entries):
            self._record(entry)
        self._untold[entry.plans[0].folder].append(number)
        self._tell(entry.plans[0].folder)

    def _tell(self, folder: RunFolder) -> None:
        """Optuna hears of the first seed: at the first rung, which all points reach, or else at the end."""
        standing = self._halving.scores_by_run[folder]
        known = standing.scores[0] if standing.scores else standing.final
        if self._adviser and (known is not None or standing.is_out):
            for number in self._untold.pop(folder, []):
                self._adviser.tell(number, known)
