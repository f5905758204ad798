"""The runs of a search for a file: which can start, and what became of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from bitmill.config.errors import InputError
from bitmill.config.minimize_settings import BASELINE
from bitmill.experiment.failures import own_failure
from bitmill.experiment.schema import Experiment
from bitmill.planning.plan import Plan
from bitmill.runs.folder import RunFolder, Summary
from bitmill.search.minimize.file.plan import FilePlan
from bitmill.search.minimize.request import naming, without_routine_notes
from bitmill.search.policy import Candidate, SearchPolicy

_PLACES = ("root", "train", "val", "test", "unlabelled_test")


@dataclass(frozen=True)
class Run:
    experiment: Experiment
    folder: RunFolder

    @property
    def overrides(self) -> dict[str, str]:
        """Where its images are now. It may have finished elsewhere, or before some were named."""
        places = {key: getattr(self.experiment.data, key, None) for key in _PLACES}
        return {f"data.{key}": str(each) for key, each in places.items() if isinstance(each, Path)}


class Runs:
    """A setting's run has an id only once those that it needs are finished."""

    def __init__(self, planned: FilePlan) -> None:
        self.planned, self._request = planned, planned.request
        self._plans = {name: each for name, each in planned.plans.items() if not each.is_provisional}
        self._runs = {name: Run(each.experiment, each.folder) for name, each in self._plans.items()}
        self._refusals: dict[str, str] = {}

    def _needed(self, name: str) -> dict[str, str]:
        return self.planned.files[name].setting.named_settings

    def _folders(self, name: str) -> dict[str, RunFolder]:
        return {key: self._runs[each].folder for key, each in self._needed(name).items()}

    def is_ready(self, name: str) -> bool:
        return name not in self._refusals and all(map(self.summary, self._needed(name).values()))

    def run(self, name: str) -> Run | None:
        """Found without a dry run, which may take as long as rounding does."""
        if name not in self._runs and self.is_ready(name):
            with without_routine_notes():
                found = self._request.planner.resolve(
                    naming(self.planned.files[name].setting, self._folders(name))
                )
            if not found.coming:
                self._runs[name] = Run(found.experiment, found.folder)
        return self._runs.get(name)

    def summary(self, name: str) -> Summary | None:
        """None unless it is finished."""
        return run.folder.finished_summary() if (run := self.run(name)) else None

    def error(self, name: str) -> str | None:
        """Of a setting that failed by itself. The baseline's run is always tried again."""
        if name == BASELINE:
            return None
        if failed := next(filter(self.error, self._needed(name).values()), None):
            return f"it needs '{failed}', which failed."
        return self._refusals.get(name) or (own_failure(run.folder) if (run := self.run(name)) else None)

    def is_open(self, name: str) -> bool:
        return not (self.summary(name) or self.error(name))

    def open_plans(self, names: list[str]) -> list[Plan]:
        """Of those that have been planned."""
        known = self.planned.plans | self._plans
        return [known[each] for each in names if each in known and self.is_open(each)]

    def plan(self, name: str) -> Plan | None:
        """None if it turns out not to suit the weights that it starts from, as a budget may."""
        if name in self._plans:
            return self._plans[name]
        try:
            with without_routine_notes():
                plan = self._request.planner.plan(
                    naming(self.planned.files[name].setting, self._folders(name))
                )
        except InputError as error:
            if name == BASELINE:
                raise
            self._request.require_same_images()
            self._refusals[name] = str(InputError(error.problem, error.key))
            return None
        self._request.require_paired(plan.data.scored_on)
        if not plan.is_provisional:
            self._plans[name] = plan
        return plan


class Round(SearchPolicy):
    """These settings' runs, each as soon as those that it needs are finished."""

    def __init__(self, runs: Runs, names: list[str], at_once: int, on_end: Callable[[], None]) -> None:
        self._runs, self._names, self._at_once, self._on_end = runs, names, at_once, on_end
        self.plans = list(runs.planned.plans.values())
        self._obstacle: Plan | None = None
        """A run whose failure says nothing of a setting, and so ends the command."""

    def _startable(self) -> Iterator[tuple[str, Plan]]:
        runs = self._runs
        for name in self._names:
            if runs.is_ready(name) and runs.is_open(name) and (plan := runs.plan(name)):
                yield name, plan

    def propose(self, slots: int) -> Iterator[Candidate]:
        for name, plan in () if self._obstacle else self._startable():
            yield Candidate(plan, name, {"setting": name}, self._at_once)

    def observe(self, candidate: Candidate, has_failed: bool) -> None:
        if has_failed and not self._runs.error(candidate.label):
            self._obstacle = self._obstacle or candidate.plan
        self._on_end()

    def result(self, outcome: Callable[[Plan], Summary]) -> list[Summary]:
        """The failed runs that ended the command, if any did."""
        left = [self._obstacle] if self._obstacle else self._runs.open_plans(self._names)
        return [each for each in map(outcome, left) if each["status"] == "failed"]
