"""The baseline and the settings of a search, each checked and priced before any is trained."""

import logging
import math
import os
import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain

import torch

from bitmill import readable
from bitmill.cluster.capacity import this_machine
from bitmill.config import binding
from bitmill.config.errors import InputError, located
from bitmill.config.minimize_settings import BASELINE, Setting, names_baseline, read_goal
from bitmill.config.nodes import Scalar
from bitmill.config.sources import ExperimentSource, read_source
from bitmill.experiment.reading import read_experiment
from bitmill.experiment.schema import Experiment
from bitmill.planning.estimates import RunEstimate, estimate_run
from bitmill.planning.plan import Plan
from bitmill.planning.planner import Planner
from bitmill.report.render.minimize_text import seeds_covered
from bitmill.runs.errors import ImagesChanged
from bitmill.runs.folder import run_id
from bitmill.runs.placement import Placement
from bitmill.runs.provenance import hardware_name
from bitmill.search.minimize.ladder import Forecast
from bitmill.search.minimize.ladders import ladder_of
from bitmill.search.minimize.method.procedure import (
    Trial,
    fewest_runs,
    rungs_by_cost,
    seed_ranges,
)
from bitmill.search.minimize.requirements import (
    require_enough_images,
    require_same_scores,
    require_sound_run,
    tolerance_advice,
)
from bitmill.search.minimize.savings import is_cheaper
from bitmill.stats.paired import one_seed_in
from bitmill.stats.power import usual_tolerance
from bitmill.weights import starting

log = logging.getLogger(__name__)

Timed = tuple[RunEstimate, Placement]

_LONG_STEP_SECONDS = 0.2
"""Such a step keeps all its threads busy, so its time tells that with fewer of them."""
_CHANGED = (
    "the images or their labels have changed during the search, so its runs cannot be compared. "
    "Undo the change, and the same command continues. With the change, it starts a new search."
)


@dataclass(frozen=True)
class PlannedSetting:
    setting: Setting
    plan: Plan
    """With the first seed."""
    cost: float | None
    """None if only its run can tell."""
    seconds: float

    @property
    def shares_weights(self) -> bool:
        """Whether all its seeds start or learn from the same ones."""
        used = {"init_from": self.plan.start_fingerprint, "teacher": self.plan.teacher_fingerprint}
        return any(each for key, each in used.items() if key not in self.setting.keys_naming_baseline)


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


class MinimizePlan:
    """Building one raises an `InputError` unless the search can give a sound answer. It writes nothing."""

    def __init__(
        self, source: ExperimentSource, out: str | os.PathLike[str], local: bool, alone: Timed | None = None
    ) -> None:
        """`alone` is the baseline as a run by itself, if that was timed on this machine."""
        goal = read_goal(source)
        with located(goal.origins):
            self.ladder = ladder_of(goal.settings.cost or "model_bytes")
        self.cost, self._local = self.ladder.cost, local
        self.goal = goal.settings.model_copy(
            update={
                "cost": self.cost.name,
                "within": goal.settings.tolerance,
                "seeds": goal.settings.fresh_seeds,
            }
        )
        self.at_once = self.goal.concurrency or max(self.goal.fresh_seeds, self.goal.search_seeds)
        self._planner = Planner(_as_base(source), out, local)
        self._plans: dict[Trial, Plan] = {}
        self._seconds: dict[str, float] = {}
        """Of a run, by the changes that decide them."""
        first = self._planner.plan()
        self.first_seed, self.home = first.experiment.seed, first.folder.path.parent
        with located(first.origins | goal.origins):
            require_sound_run(first, self.ladder)
            self.ladder.check_baseline(first)
            data = self._planner.data(first.experiment)
            self.groups = {"val": data.val.groups, "test": data.test.groups}
            """By split. Every setting is scored on the baseline's images."""
            self.labels = {"val": data.val.labels.numpy(), "test": data.test.labels.numpy()}
            if first.data.test_groups == first.data.test_images:
                self.groups["test"] = None
            require_enough_images(first, self.groups["test"], self.goal)
            self.baseline, forecast = self._priced(Setting(BASELINE, ()), first, alone)
            self.settings = {BASELINE: self.baseline}
            self.left_out: dict[str, str] = {}
            """By name, why a setting is not tried."""
            rungs = () if goal.own else self.ladder.rungs(forecast)
            ladder = goal.own or [Setting(name, read_source({}, each).overrides) for name, each in rungs]
            log.info("Checking %s, and what each would cost.", readable.count(len(ladder), "setting"))
            for each in ladder:
                self._admit(each, is_own=bool(goal.own))
            self.screens = goal.axes > 1 or any(each.cost is None for each in self.settings.values())
            """Whether each setting is first trained once, since nothing else can order them."""
            self._require_room()

    @property
    def names(self) -> list[str]:
        """Of all but the baseline, in the order in which they were given."""
        return list(self.settings)[1:]

    @property
    def rungs(self) -> list[list[str]]:
        """Without known costs, each setting stands alone."""
        costs = {name: cost for name in self.names if (cost := self.settings[name].cost)}
        return rungs_by_cost(costs) if len(costs) == len(self.names) else [[name] for name in self.names]

    def plan(self, trial: Trial) -> Plan:
        """A setting that names the baseline has its id only once that is trained with this seed."""
        known = self._plans.get(trial)
        if known is None or (known.is_provisional and not known.unfinished_prerequisites()):
            planned = self.settings[trial.setting]
            if planned.plan.is_provisional or planned.setting.keys_naming_baseline:
                known = self._plan(planned.setting, trial.seed)
                self.require_paired(known.data.scored_on)
            else:
                known = self._planner.with_seed(planned.plan, trial.seed)
            self._plans[trial] = known
        return known

    def require_paired(self, scored_on: str) -> None:
        if scored_on != self.baseline.plan.data.scored_on:
            raise ImagesChanged(_CHANGED)

    def require_same_images(self) -> None:
        """Reads the data anew. A change may first show as any other error, such as a missing file."""
        baseline = self.baseline.plan
        try:
            with without_routine_notes():
                now = self._planner.data(baseline.experiment, is_fresh=True).fingerprint
        except InputError as error:
            now = "" if error.key not in ("init_from", "teacher") else baseline.data.fingerprint
        if now != baseline.data.fingerprint:
            raise ImagesChanged(_CHANGED)

    def _plan(self, setting: Setting, seed: int) -> Plan:
        changes, group = list(setting.changes), None
        for place, change in enumerate(setting.changes):
            if names_baseline(change):
                self._planner.expect(baseline := self.plan(Trial(BASELINE, seed)))
                changes[place] = replace(change, value=Scalar(str(baseline.folder.path), change.origin, True))
                group = baseline.blank_summary()["group"]
        with without_routine_notes():
            plan = self._planner.with_seed(self._planner.plan(changes), seed)
        if group is None:
            return plan
        named = setting.keys_naming_baseline
        start = group if "init_from" in named else plan.start_fingerprint
        teacher = group if "teacher" in named else plan.teacher_fingerprint
        return replace(plan, shared_group=plan.experiment.group(plan.data.fingerprint, start, teacher))

    def _admit(self, setting: Setting, is_own: bool) -> None:
        try:
            plan = self._plan(setting, self.first_seed)
            defaults = self.ladder.defaults(plan)
            if unset := {key: each for key, each in defaults.items() if key not in plan.origins}:
                setting = replace(setting, changes=(*setting.changes, *read_source({}, unset).overrides))
                plan = self._plan(setting, self.first_seed)
            with located(plan.origins):
                require_sound_run(plan, self.ladder)
                require_same_scores(plan, self.baseline.plan)
                self.ladder.check_setting(setting.keys_naming_baseline)
            planned, _ = self._priced(setting, plan)
        except InputError as error:
            if is_own:
                problem = f"{error.problem}\nAt the setting: {setting.name}"
                raise InputError(problem, error.key, error.origin) from None
            self.left_out[setting.name] = str(InputError(error.problem, error.key))
            return
        cost, dearest = planned.cost, self.baseline.cost
        if twins := [name for name, each in self.settings.items() if each.plan.folder == plan.folder]:
            self.left_out[setting.name] = f"it computes the same as {twins[0]}."
        elif cost is not None and dearest is not None and not is_cheaper(cost, dearest):
            amounts = (readable.metric(self.goal.cost, each) for each in (cost, dearest))
            self.left_out[setting.name] = "it saves nothing: {} against the baseline's {}.".format(*amounts)
        else:
            self.settings[setting.name] = planned

    def _priced(
        self, setting: Setting, plan: Plan, alone: Timed | None = None
    ) -> tuple[PlannedSetting, Forecast]:
        # A partition that suits the first seed may leave a user without images at another.
        for seed in chain(*seed_ranges(self.goal, self.first_seed)):
            self._planner.with_seed(plan, seed)
        idle = self.ladder.keys_of_equal_time(plan)
        kind = repr([each for each in setting.plain_changes.items() if idle.isdisjoint(each[0].split("."))])
        data, placement = self._planner.data(plan.experiment), self._placement_here(plan)
        found = alone and _rescaled(*alone, placement)
        device = torch.device(placement.device)
        takes_steps = not idle or kind not in self._seconds  # Without such keys, the price may need them.
        run = Forecast(plan, data, found or estimate_run(plan, data, placement, device, takes_steps))
        seconds = self._seconds.setdefault(kind, run.estimate.seconds / placement.concurrency)
        return PlannedSetting(setting, plan, self.ladder.price(run), seconds), run

    def _placement_here(self, plan: Plan) -> Placement:
        """This machine may be only the head of a cluster, and too small for the run as it is written."""
        try:
            return plan.place(this_machine(), self.at_once, self._local)
        except InputError:
            alone = plan.experiment.model_copy(update={"device": "cpu", "threads": None, "gpu_share": 1.0})
            return replace(plan, experiment=alone).place(this_machine(), local=True)

    def _require_room(self) -> None:
        if not self.names:
            reasons = "".join(f"\n  {name}: {reason}" for name, reason in self.left_out.items())
            remedy = "Give settings of your own under minimize.ladder."
            raise InputError(f"no setting lowers {self.goal.cost} here. {remedy}{reasons}", "minimize.cost")
        least = fewest_runs(self.goal, len(self.names) * self.screens)
        if least > (self.goal.max_runs or least):
            problem = f"is too few: trying and confirming even one setting takes {least:,} runs."
            raise InputError(f"{problem} Raise it, or lower the seeds.", "minimize.max_runs")

    def key(self) -> str:
        """Equal for searches that ask the same. The baseline must have its id."""
        goal = self.goal.model_dump(exclude={"max_minutes", "concurrency", "under", "students", "metric"})
        goal |= {} if self.goal.metric == "top1" else {"metric": self.goal.metric}
        ladder = [(name, repr(self.settings[name].plan.experiment.identity())) for name in self.names]
        baseline = self.plan(Trial(BASELINE, self.first_seed)).folder.id
        machine = hardware_name() if self.cost.hardware else None
        return run_id({"baseline": baseline, "goal": goal, "ladder": ladder, "machine": machine})

    def usual_runs(self) -> tuple[int, float]:
        """The runs of a search in which each rung's first setting decides, and their seconds of training."""
        goal, screened = self.goal, len(self.names) * self.screens
        probes = min(len(self.rungs), math.ceil(math.log2(len(self.rungs) + 1)) + 1)
        of_baseline = goal.search_seeds + goal.fresh_seeds
        others = screened + probes * (goal.search_seeds - self.screens) + min(2, probes) * goal.fresh_seeds
        others = min(others, (goal.max_runs or of_baseline + others) - of_baseline)
        usual = statistics.fmean(self.settings[name].seconds for name in self.names)
        return of_baseline + others, of_baseline * self.baseline.seconds + others * usual

    def warnings(self) -> Iterator[str]:
        goal, data, groups = self.goal, self.baseline.plan.data, self.groups["test"]
        if usual_tolerance(data.test_images, groups, goal.alpha) > goal.tolerance:
            images = readable.images_of_groups(data.test_images, data.test_groups, "test")
            yield f"Too little power with {images}. {tolerance_advice(data.test_images, groups, goal)}"
        if one_seed_in(goal.fresh_seeds, goal.alpha) > 2:
            yield (
                f"{goal.fresh_seeds} seeds support a claim only for {seeds_covered(goal.fresh_seeds, goal.alpha)}. "
                f"One for a typical seed takes minimize.seeds={math.ceil(-math.log2(goal.alpha))}."
            )
        if goal.max_minutes and (seconds := self.usual_runs()[1]) > 60 * goal.max_minutes:
            yield f"The search needs about {readable.duration(seconds)}, so max_minutes will stop it first."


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
