"""A sweep as a search policy: its points, a rule that stops some early, and their other seeds."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from bitmill.config.errors import located
from bitmill.config.grid import VARIANT
from bitmill.config.sweep_components import Asha
from bitmill.planning.plan import Plan
from bitmill.report.analysis.names import point_label
from bitmill.report.analysis.ranking import with_ranks
from bitmill.runs.folder import Metrics, RunFolder, Summary
from bitmill.runs.launch import Launch
from bitmill.runs.sweep_file import DamagedSweepFile, SweepRecord
from bitmill.search.adaptive import AdaptiveSearch
from bitmill.search.halving import Halving
from bitmill.search.policy import Candidate, SearchPolicy
from bitmill.search.stopping import StoppingRule
from bitmill.search.sweep_plan import SweepPlan, SweepPoint

log = logging.getLogger(__name__)


class SweepPolicy(SearchPolicy):
    """Building one checks the sweep's searcher and scheduler, and writes nothing."""

    def __init__(self, planned: SweepPlan) -> None:
        self.planned, self.plans, self.points = planned, planned.plans, list[SweepPoint]()
        self.finished: set[RunFolder] = set()
        self._by_first_seed: dict[RunFolder, SweepPoint] = {}
        self._record = self._with_earlier_decisions(planned)
        self._search: AdaptiveSearch | None = None
        with located(planned.grid.origins):
            self._rule = self._stopping_rule()
            if planned.grid.is_adaptive:
                self._search = AdaptiveSearch(planned, self._rule, self._record.searched, self._admit)
            else:
                for point in planned.points:
                    self._admit(point)

    @staticmethod
    def _with_earlier_decisions(planned: SweepPlan) -> SweepRecord:
        record = SweepRecord(
            metric=planned.metric,
            mode=planned.mode,
            baseline=planned.grid.settings.baseline,
            rungs=list(planned.rungs),
            members=[],
            stops_early=planned.stops_early,
            planned_points=planned.grid.samples if planned.grid.is_adaptive else None,
            sampled=[axis.key for axis in planned.grid.axes if axis.distribution],
        )
        try:
            earlier = SweepRecord.read(planned.home) or record
        except DamagedSweepFile:
            log.warning(
                "sweep.json is damaged. It is written anew, without a searcher's or scheduler's decisions."
            )
            return record
        lost = {each["id"] for each in earlier.members} - {plan.folder.id for plan in planned.plans}
        if lost and not planned.grid.is_adaptive:  # Its rivals may be gone, so each run is judged again.
            earlier = replace(earlier, stopped={})
        return record.with_decisions_of(earlier)

    def _stopping_rule(self) -> StoppingRule:
        planned, settings = self.planned, self.planned.grid.settings.early_stopping
        if isinstance(settings, Asha) and planned.rungs:
            return Halving(planned.metric, planned.mode, planned.rungs, settings.reduction)
        if settings is None or isinstance(settings, Asha):
            return StoppingRule(planned.metric, planned.mode)
        from bitmill.search.scheduled import SchedulerRule  # Ray is slow to import.

        return SchedulerRule(settings, planned, self._record.stopped)

    def _admit(self, point: SweepPoint) -> None:
        self.points.append(point)
        self.finished |= {plan.folder for plan in point.plans if plan.folder.finished_summary()}
        first, baseline = point.first.folder, self.planned.grid.settings.baseline
        if baseline and point.values.get(VARIANT) == baseline:
            self._rule.baselines.add(first)
        if self._by_first_seed.setdefault(first, point) is point:
            self._rule.add(first, point.config(point.first), point.budget)

    def record(self) -> SweepRecord:
        members = [point.member(plan) for point in self.points for plan in point.plans]
        return replace(self._record, members=members, eliminated=self._eliminated())

    def _eliminated(self) -> list[str]:
        return sorted(folder.id for folder in self._rule.eliminated(self._has_all_points))

    def write_record(self) -> None:
        self._record = self.record()
        self._record.write(self.planned.home)

    def start(self, launch: Launch) -> None:
        """Called when training begins."""
        self._record = replace(self._record, launch=launch.of_study(self.planned.home))
        if (minutes := self.planned.grid.settings.max_minutes) is not None:
            self._record = replace(self._record, deadline=time.time() + 60 * minutes)
        self.write_record()

    def propose(self, slots: int) -> Iterator[Candidate]:
        # Under a time budget, some points should get to their end. Without, waiting for all wastes least.
        if self.planned.stops_early and self.planned.grid.settings.max_minutes is not None:
            yield from self._continuations()
        for folder, point in list(self._by_first_seed.items()):
            if not self._rule.runs[folder].scores and folder not in self.finished:
                yield self._candidate(point, point.first, self._rule.first_rung)
        while self._search and (new := self._search.suggest(slots)):
            self.write_record()
            if not self._rule.runs[new.first.folder].scores and new.first.folder not in self.finished:
                yield self._candidate(new, new.first, self._rule.first_rung)
        yield from self._continuations()

    def _continuations(self) -> Iterator[Candidate]:
        for folder, rung in self._rule.promotions(self._has_all_points):
            yield self._candidate(point := self._by_first_seed[folder], point.first, rung)
        # Seed by seed, so that a sweep cut short has still seen every point.
        for seed in range(1, self.planned.grid.settings.seed_count):
            for point in list(self._by_first_seed.values()):
                if self._runs_every_seed(point) and (plan := point.plans[seed]).folder not in self.finished:
                    yield self._candidate(point, plan)

    def _candidate(self, point: SweepPoint, plan: Plan, until_epoch: int | None = None) -> Candidate:
        config, is_followed = point.config(plan), plan is point.first and self._rule.follows(plan.folder)
        label = point_label(config if len(point.plans) > 1 or not point.values else point.values)
        return Candidate(plan, label, config, self.planned.most_at_once, until_epoch, is_followed)

    @property
    def _has_all_points(self) -> bool:
        return self._search is None or self._search.is_complete

    def _runs_every_seed(self, point: SweepPoint) -> bool:
        return not self.planned.stops_early or point.first.folder in self.finished

    def should_stop(self, candidate: Candidate, line: Metrics) -> bool:
        if is_stopped := self._rule.should_stop(candidate.plan.folder, line):
            self.write_record()
        return is_stopped

    def observe(self, candidate: Candidate, has_failed: bool) -> None:
        if (folder := candidate.plan.folder).finished_summary():
            self.finished.add(folder)
        if folder in self._by_first_seed:
            self._rule.update(folder, has_failed)
            if self._search:
                self._search.tell(folder)
            if self._eliminated() != (self._record.eliminated or []):
                self.write_record()

    def result(self, outcome: Callable[[Plan], Summary]) -> list[Summary]:
        """A summary for each point and seed, the best point first."""
        if self._search and self._search.waits_for_scores:
            log.info("The search draws more points once these have scores. The same command continues it.")
        eliminated, summaries = self._rule.eliminated(self._has_all_points), []
        shared = {"metric": self.planned.metric, "mode": self.planned.mode}
        for point in self.points:
            for plan in point.plans if self._runs_every_seed(point) else [point.first]:
                own = {
                    "point": point.values,
                    "seed": plan.experiment.seed,
                    "eliminated": point.first.folder in eliminated,
                }
                summaries.append(outcome(plan) | {"sweep": own | shared})
        return with_ranks(summaries)
