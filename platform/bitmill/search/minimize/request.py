"""What a search is asked for, and its baseline: all that claims about a file and about a method share."""

import logging
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import torch

from bitmill.cluster.capacity import this_machine
from bitmill.config import binding
from bitmill.config.errors import InputError, located
from bitmill.config.minimize_settings import Setting, read_goal
from bitmill.config.nodes import Scalar
from bitmill.config.sources import Assignment, ExperimentSource, read_source
from bitmill.costs import MODEL_BYTES
from bitmill.experiment.reading import read_experiment
from bitmill.experiment.schema import Experiment
from bitmill.planning.estimates import RunEstimate, estimate_run
from bitmill.planning.plan import Plan
from bitmill.planning.planner import Planner
from bitmill.runs.errors import ImagesChanged
from bitmill.runs.folder import RunFolder
from bitmill.runs.placement import Placement
from bitmill.search.minimize.ladder import Forecast
from bitmill.search.minimize.ladders import ladder_of
from bitmill.search.minimize.requirements import require_same_scores, require_sound_run
from bitmill.weights import starting

Timed = tuple[RunEstimate, Placement]

_LONG_STEP_SECONDS = 0.2
"""Such a step keeps all its threads busy, so its time tells that with fewer of them."""
_CHANGED = (
    "the images or their labels have changed during the search, so its runs cannot be compared. "
    "Undo the change, and the same command continues. With the change, it starts a new search."
)


class Request:
    """Building one raises an `InputError` if the baseline is unfit for a search. It writes nothing."""

    def __init__(
        self, source: ExperimentSource, out: str | os.PathLike[str], local: bool, alone: Timed | None = None
    ) -> None:
        """`alone` is the baseline as a run by itself, if that was timed on this machine."""
        self.began = time.monotonic()
        self.goal = goal = read_goal(source)
        of_limits = next(iter(goal.settings.limits)) if goal.settings.seeks_accuracy else MODEL_BYTES.name
        with located(goal.origins):
            self.ladder = ladder_of(goal.settings.cost or of_limits)
        self.local, self._alone = local, alone
        self.planner = Planner(_as_base(source), out, local)
        self.baseline = first = self.planner.plan()
        self.home, self.origins = first.folder.path.parent, first.origins | goal.origins
        with located(self.origins):
            require_sound_run(first, self.ladder)
            self.ladder.check_baseline(first)
        data = self.planner.data(first.experiment)
        has_groups = first.data.test_groups < first.data.test_images
        self.groups = {"val": data.val.groups, "test": data.test.groups if has_groups else None}
        """By split, as are the `labels`. Every setting is scored on the baseline's images."""
        self.labels = {"val": data.val.labels.numpy(), "test": data.test.labels.numpy()}
        self.classes = data.classes

    def plan(self, setting: Setting, needed: Mapping[str, Plan]) -> Plan:
        """`needed` are the runs of its `named_settings`, by key. They need not be trained yet."""
        for each in needed.values():
            self.planner.expect(each)
        with without_routine_notes():
            return self.planner.plan(naming(setting, {key: each.folder for key, each in needed.items()}))

    def require_comparable(self, plan: Plan, setting: Setting) -> None:
        with located(plan.origins):
            require_sound_run(plan, self.ladder)
            require_same_scores(plan, self.baseline)
            self.ladder.check_setting(setting.keys_naming_baseline)

    def forecast(self, plan: Plan, at_once: int, takes_steps: bool = True) -> tuple[Forecast, Placement]:
        data, placement = self.planner.data(plan.experiment), self.placement(plan, at_once)
        found = _rescaled(*self._alone, placement) if self._alone and plan is self.baseline else None
        device = torch.device(placement.device)
        return Forecast(
            plan, data, found or estimate_run(plan, data, placement, device, takes_steps)
        ), placement

    def placement(self, plan: Plan, at_once: int) -> Placement:
        """This machine may be only the head of a cluster, and too small for the run as it is written."""
        try:
            return plan.place(this_machine(), at_once, self.local)
        except InputError:
            alone = plan.experiment.model_copy(update={"device": "cpu", "threads": None, "gpu_share": 1.0})
            return replace(plan, experiment=alone).place(this_machine(), local=True)

    def require_paired(self, scored_on: str) -> None:
        if scored_on != self.baseline.data.scored_on:
            raise ImagesChanged(_CHANGED)

    def require_same_images(self) -> None:
        """Reads the data anew. A change may first show as any other error, such as a missing file."""
        baseline = self.baseline
        try:
            with without_routine_notes():
                now = self.planner.data(baseline.experiment, is_fresh=True).fingerprint
        except InputError as error:
            now = "" if error.key not in ("init_from", "teacher") else baseline.data.fingerprint
        if now != baseline.data.fingerprint:
            raise ImagesChanged(_CHANGED)


def naming(setting: Setting, folders: Mapping[str, RunFolder]) -> list[Assignment]:
    """Its changes, with these folders under their keys."""
    return [
        replace(each, value=Scalar(str(folder.path), each.origin, True))
        if (folder := folders.get(".".join(each.target)))
        else each
        for each in setting.changes
    ]


def why_left_out(error: InputError, setting: Setting, is_own: bool) -> str:
    """A setting that the user wrote is not passed over: its error is raised."""
    if is_own:
        raise InputError(
            f"{error.problem}\nAt the setting: {setting.name}", error.key, error.origin
        ) from None
    return str(InputError(error.problem, error.key))


def nothing_to_try(cost: str, left_out: Mapping[str, str]) -> InputError:
    reasons = "".join(f"\n  {name}: {reason}" for name, reason in left_out.items())
    remedy = "Give settings of your own under minimize.ladder."
    return InputError(f"no setting lowers {cost} here. {remedy}{reasons}", "minimize.cost")


def _as_base(source: ExperimentSource) -> ExperimentSource:
    """The same experiment, with its default components named, so that naming another drops their keys."""
    source = source.with_overrides_as_files()
    experiment, names = read_experiment(source)[0], {}
    for key in filter(experiment.uses, ("recipe", "optimizer", "schedule", "exchange")):
        if experiment.resolved()[key]["name"] == (default := Experiment.model_fields[key].default).name:
            names[key] = default.name
    return replace(source, files=(*source.files, *read_source(names, origin=source.files[-1].origin).files))


def _rescaled(found: RunEstimate, then: Placement, now: Placement) -> RunEstimate | None:
    """For another placement, unless that must be timed anew."""
    steps = found.experiment.epochs * found.replica.steps_per_epoch
    if then.threads != now.threads and (now.device != "cpu" or found.seconds < _LONG_STEP_SECONDS * steps):
        return None
    return replace(found, seconds=found.seconds * then.threads / now.threads)


@contextmanager
def without_routine_notes() -> Iterator[None]:
    """A ladder's settings are meant to drop keys of the baseline, and to load its weights."""
    levels = {each: each.level for each in (binding.log, starting.log)}
    for each in levels:
        each.setLevel(logging.WARNING)
    try:
        yield
    finally:
        for each, level in levels.items():
            each.setLevel(level)
