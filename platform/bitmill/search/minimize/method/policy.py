"""The procedure as a search policy: its trials are ordinary runs, and their folders are its evidence."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from bitmill.config.errors import InputError
from bitmill.config.minimize_settings import BASELINE
from bitmill.costs import Figures
from bitmill.deployment.correctness import correct_images
from bitmill.experiment.failures import own_failure
from bitmill.planning.plan import Plan
from bitmill.runs.correctness import Correct
from bitmill.runs.folder import RunFolder, Summary, run_id
from bitmill.runs.minimize_file import MINIMIZE_FILE, MinimizeRecord, damaged
from bitmill.search.minimize.method.plan import MethodPlan
from bitmill.search.minimize.method.procedure import Procedure, Step, Trial
from bitmill.search.policy import Candidate, SearchPolicy
from bitmill.stats.paired import Groups


class MethodPolicy(SearchPolicy):
    def __init__(self, planned: MethodPlan, record: MinimizeRecord) -> None:
        self.planned = planned
        self.plans = [each.plan for each in planned.settings.values()]
        self.procedure = Procedure(planned.goal, planned.first_seed, self)
        self.fresh_baselines = [Trial(BASELINE, seed) for seed in self.procedure.fresh_seeds]
        self.record = record
        self.obstacle: Plan | None = None
        """A run whose failure says nothing of a setting, and so ends the command."""
        self._steps = self._all_steps()
        self.step: Step | None = next(self._steps)
        self.on_step: Callable[[], None] = lambda: None

    def _all_steps(self) -> Iterator[Step]:
        planned, procedure = self.planned, self.procedure
        yield from (
            procedure.of_space(planned.names) if planned.screens else procedure.of_ladder(planned.rungs)
        )
        if procedure.answer:  # Measured anew, since the lowest of many timings is too low.
            trials = [Trial(name, procedure.fresh_seeds[0]) for name in (BASELINE, procedure.answer)]
            yield Step("confirmation", trials, needs_costs=True)

    @property
    def is_finished(self) -> bool:
        self._advance()
        return self.step is None

    def folder(self, trial: Trial) -> RunFolder:
        return self.planned.plan(trial).folder

    def error_of(self, trial: Trial) -> str | None:
        """Of a setting's run that failed by itself. The baseline's is always tried again."""
        if trial.setting == BASELINE:
            return None
        plan = self.planned.plan(trial)
        needed = (each.plan.folder for each in plan.unfinished_prerequisites())
        return next(filter(None, map(own_failure, (plan.folder, *needed))), None)

    def is_waiting(self, trial: Trial) -> bool:
        """For the baseline's weights."""
        starts_from_it = self.planned.settings[trial.setting].setting.keys_naming_baseline
        return bool(starts_from_it) and not self.folder(Trial(BASELINE, trial.seed)).finished_summary()

    def has_ended(self, trial: Trial) -> bool:
        return not self.is_waiting(trial) and bool(
            self.folder(trial).finished_summary() or self.error_of(trial)
        )

    def _is_open(self, trial: Trial) -> bool:
        return not (self.is_waiting(trial) or self.has_ended(trial))

    def unmeasured(self) -> list[RunFolder]:
        """The runs whose measurement is all that the search waits for."""
        step, is_measured = self.step, self.planned.cost.measure
        if not (is_measured and step and step.needs_costs and all(map(self.has_ended, step.trials))):
            return []
        folders = [self.folder(each) for each in step.trials if not self.error_of(each)]
        known = self.record.latencies.get(self.planned.key(), {})
        return [] if all(each.id in known for each in folders) else folders

    def keep_figures(self, runs: list[RunFolder], figures: Figures) -> None:
        """So that the same command orders the settings as before. The first run is the baseline's."""
        if runs[0] not in figures:
            problem = f"is {self.planned.cost.name}, and {runs[0].path} cannot be exported and measured."
            raise InputError(problem, "minimize.cost")
        known = self.record.latencies.setdefault(self.planned.key(), {})
        known |= {run.id: figures.get(run) for run in runs}
        self.record.write(self.planned.home)

    def _advance(self) -> None:
        while self.step and all(map(self.has_ended, self.step.trials)) and not self.unmeasured():
            self.step = next(self._steps, None)
            self.on_step()

    def propose(self, slots: int) -> Iterator[Candidate]:
        self._advance()
        if self.step is None or self.obstacle:
            return
        stages = dict.fromkeys(self.step.trials, self.step.stage)
        if slots > 1 and not all(map(self.has_ended, stages)):
            # Any confirmation needs these, so they fill idle slots.
            stages |= dict.fromkeys(self.fresh_baselines, "confirmation")
        for trial, stage in stages.items():
            if self._is_open(trial):
                label = f"{stage}: {trial.setting}, seed {trial.seed}"
                yield Candidate(self.planned.plan(trial), label, trial._asdict(), self.planned.at_once)

    def observe(self, candidate: Candidate, has_failed: bool) -> None:
        if has_failed and not self.error_of(Trial(**candidate.config or {})):
            self.obstacle = self.obstacle or candidate.plan
        self.on_step()  # The runs that waited for this one have ids now.

    def result(self, outcome: Callable[[Plan], Summary]) -> list[Summary]:
        """The failed runs that ended the command, if any did."""
        trials = self.step.trials if self.step else []
        left = map(self.planned.plan, filter(self._is_open, trials))
        summaries = map(outcome, [self.obstacle] if self.obstacle else left)
        return [each for each in summaries if each["status"] == "failed"]

    def correct(self, trial: Trial, split: str) -> Correct | None:
        if self.error_of(trial):
            return None
        self.planned.request.require_paired(self.planned.plan(trial).summary()["scored_on"])
        return correct_images(self.folder(trial), split)

    def groups(self, split: str) -> Groups | None:
        return self.planned.request.groups[split]

    def labels(self, split: str) -> NDArray[np.int64]:
        return self.planned.request.labels[split]

    def cost(self, trial: Trial) -> float | None:
        folder, cost = self.folder(trial), self.planned.cost
        if cost.measure:
            return self.record.latencies.get(self.planned.key(), {}).get(folder.id)
        summary = folder.finished_summary()
        measured = cost.of(summary) if summary else None
        # A run of the first release has not counted its labels.
        return self.planned.settings[trial.setting].cost if summary and measured is None else measured

    def freeze(self, candidates: list[str]) -> list[str]:
        planned, goal = self.planned, self.planned.goal
        # With other runs, as after a teacher was retrained, it is another search.
        searched = sorted(self.folder(each).id for each in self.procedure.trials)
        key = run_id({"search": planned.key(), "runs": searched})
        if frozen := self.record.frozen.get(key) or candidates:
            if unknown := [name for name in frozen if name not in planned.names]:
                raise damaged(planned.home / MINIMIZE_FILE, f"this search has no setting '{unknown[0]}'")
            runs = [self.folder(Trial(name, planned.first_seed)).id for name in (BASELINE, *frozen)]
            claim = {
                "runs": runs,
                "seeds": goal.fresh_seeds,
                "within": goal.tolerance,
                "confidence": goal.confidence,
            }
            claim |= {} if goal.metric == "top1" else {"metric": goal.metric}
            self.record.frozen[key], data = frozen, planned.baseline.plan.data
            self.record.add_confirmation(run_id(claim), data.tested_on, data.test_hashes)
            self.record.write(planned.home)
        return frozen
