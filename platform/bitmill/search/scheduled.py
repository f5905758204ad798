"""Early stopping by one of Tune's schedulers, whose verdicts outlast the command."""

from collections import defaultdict
from functools import partial
from typing import Any

from bitmill.cluster.tune.scheduler import Scheduler
from bitmill.config.settings import Component
from bitmill.runs.folder import Metrics, RunFolder, run_id
from bitmill.runs.sweep_file import Verdict
from bitmill.search.stopping import Budget, StoppingRule
from bitmill.search.sweep_plan import SweepPlan


class SchedulerRule(StoppingRule):
    def __init__(self, settings: Component, planned: SweepPlan, verdicts: dict[str, Verdict]) -> None:
        """New verdicts are added to `verdicts`."""
        super().__init__(planned.metric, planned.mode)
        lengths = planned.first_fair_epoch, planned.epochs, lambda: planned.steps
        build = partial(Scheduler, settings, planned.metric, planned.mode, *lengths)
        self._schedulers: dict[Budget, Scheduler] = defaultdict(build, {planned.points[0].budget: build()})
        self._rule = run_id({"rule": settings.identity(), "metric": planned.metric, "mode": planned.mode})
        self._verdicts = verdicts
        self._configs: dict[RunFolder, dict[str, Any]] = {}
        self._heard: dict[RunFolder, float] = {}
        """The last epoch that the scheduler was given."""
        self._refused: set[RunFolder] = set()
        """Those of which the scheduler wants to hear no more."""

    def add(self, folder: RunFolder, config: dict[str, Any], budget: Budget) -> None:
        self._configs[folder], self._heard[folder] = config, 0
        super().add(folder, config, budget)

    def _stopped_at(self, folder: RunFolder) -> int:
        """0 if this rule has not stopped it."""
        verdict = self._verdicts.get(folder.id)
        return verdict["epoch"] if verdict and verdict["rule"] == self._rule else 0

    def follows(self, folder: RunFolder) -> bool:
        return folder not in self.baselines

    def should_stop(self, folder: RunFolder, line: Metrics) -> bool:
        if folder not in self._refused and line["epoch"] > self._heard[folder]:
            self._heard[folder] = line["epoch"]
            scored = line | {self.metric: self.sign * self._score_at(line)}
            if self._schedulers[self.budgets[folder]].should_stop(folder, self._configs[folder], scored):
                self._refused.add(folder)
                if not folder.finished_summary() and not self._stopped_at(folder):
                    self._verdicts[folder.id] = {"rule": self._rule, "epoch": int(line["epoch"])}
                return True
        return False

    def _rung_scores(self, folder: RunFolder, final: float | None, has_failed: bool) -> tuple[float, ...]:
        """Gives the scheduler the epochs that it has not heard of, as those of an earlier command."""
        if not self.follows(folder):
            return ()
        lines = folder.metrics() if folder.summary() else []
        if self._stopped_at(folder) > len(lines):  # The run has been started again.
            del self._verdicts[folder.id]
        for line in lines:
            self.should_stop(folder, line)
        epoch = self._stopped_at(folder)
        is_stopped = final is None and not has_failed and epoch > 0
        if is_stopped or has_failed or final is not None:
            self._refused.add(folder)
            self._schedulers[self.budgets[folder]].end(folder, has_failed)
        return (self._score_at(lines[epoch - 1]),) if is_stopped else ()

    def eliminated(self, is_complete: bool) -> set[RunFolder]:
        return {folder for folder, each in self.runs.items() if each.scores}
