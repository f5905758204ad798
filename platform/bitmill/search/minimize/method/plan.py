"""The baseline and the settings of a search, each checked and priced before any is trained."""

import logging
import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

from bitmill import readable
from bitmill.config.errors import InputError, located
from bitmill.config.minimize_settings import BASELINE, Setting
from bitmill.config.sources import read_source
from bitmill.planning.plan import Plan
from bitmill.report.render.minimize_text import seeds_covered
from bitmill.runs.folder import run_id
from bitmill.runs.provenance import hardware_name
from bitmill.search.minimize.ladder import Forecast
from bitmill.search.minimize.method.procedure import (
    Trial,
    fewest_runs,
    rungs_by_cost,
    seed_ranges,
)
from bitmill.search.minimize.request import Request, nothing_to_try, why_left_out
from bitmill.search.minimize.requirements import (
    require_enough_images,
    tolerance_advice,
)
from bitmill.search.minimize.savings import is_cheaper
from bitmill.stats.paired import one_seed_in
from bitmill.stats.power import usual_tolerance

log = logging.getLogger(__name__)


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


class MethodPlan:
    """Building one raises an `InputError` unless the search can give a sound answer. It writes nothing."""

    def __init__(self, request: Request, why_no_file: str | None = None) -> None:
        """`why_no_file` says why a claim about a file, which was asked for, cannot be made."""
        self.request, self.why_no_file = request, why_no_file
        goal, first = request.goal, request.baseline
        self.ladder, self.cost, self.home = request.ladder, request.ladder.cost, request.home
        settled = {"within": goal.settings.tolerance, "seeds": goal.settings.fresh_seeds}
        self.goal = goal.settings.model_copy(update={"cost": self.cost.name} | settled)
        self.at_once = self.goal.concurrency or max(self.goal.fresh_seeds, self.goal.search_seeds)
        self._planner, self.first_seed = request.planner, first.experiment.seed
        self._plans: dict[Trial, Plan] = {}
        self._seconds: dict[str, float] = {}
        """Of a run, by the changes that decide them."""
        with located(request.origins):
            require_enough_images(first, request.groups["test"], self.goal)
            self.baseline, forecast = self._priced(Setting(BASELINE, ()), first)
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
                self.request.require_paired(known.data.scored_on)
            else:
                known = self._planner.with_seed(planned.plan, trial.seed)
            self._plans[trial] = known
        return known

    def _plan(self, setting: Setting, seed: int) -> Plan:
        needed = {key: self.plan(Trial(BASELINE, seed)) for key in setting.keys_naming_baseline}
        plan = self._planner.with_seed(self.request.plan(setting, needed), seed)
        if not needed:
            return plan
        group = next(iter(needed.values())).blank_summary()["group"]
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
            self.request.require_comparable(plan, setting)
            planned, _ = self._priced(setting, plan)
        except InputError as error:
            self.left_out[setting.name] = why_left_out(error, setting, is_own)
            return
        cost, dearest = planned.cost, self.baseline.cost
        if twins := [name for name, each in self.settings.items() if each.plan.folder == plan.folder]:
            self.left_out[setting.name] = f"it computes the same as {twins[0]}."
        elif cost is not None and dearest is not None and not is_cheaper(cost, dearest):
            amounts = (readable.metric(self.cost.name, each) for each in (cost, dearest))
            self.left_out[setting.name] = "it saves nothing: {} against the baseline's {}.".format(*amounts)
        else:
            self.settings[setting.name] = planned

    def _priced(self, setting: Setting, plan: Plan) -> tuple[PlannedSetting, Forecast]:
        # A partition that suits the first seed may leave a user without images at another.
        for seed in chain(*seed_ranges(self.goal, self.first_seed)):
            self._planner.with_seed(plan, seed)
        idle = self.ladder.keys_of_equal_time(plan)
        kind = repr([each for each in setting.plain_changes.items() if idle.isdisjoint(each[0].split("."))])
        takes_steps = not idle or kind not in self._seconds  # Without such keys, the price may need them.
        run, placement = self.request.forecast(plan, self.at_once, takes_steps)
        seconds = self._seconds.setdefault(kind, run.estimate.seconds / placement.concurrency)
        return PlannedSetting(setting, plan, self.ladder.price(run), seconds), run

    def _require_room(self) -> None:
        if not self.names:
            raise nothing_to_try(self.cost.name, self.left_out)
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
        goal, data, groups = self.goal, self.baseline.plan.data, self.request.groups["test"]
        if self.why_no_file:
            yield f"The claim is about the method, not one file: {self.why_no_file}"
        if usual_tolerance(data.test_images, groups, goal.alpha) > goal.tolerance:
            images = readable.images_of_groups(data.test_images, data.test_groups, "test")
            yield f"Too little power with {images}. {tolerance_advice(data.test_images, groups, goal)}"
        if one_seed_in(goal.fresh_seeds, goal.alpha) > 2:
            yield (
                f"{goal.fresh_seeds} seeds support a claim only for "
                f"{seeds_covered(goal.fresh_seeds, goal.alpha)}. "
                f"One for a typical seed takes minimize.seeds={math.ceil(-math.log2(goal.alpha))}."
            )
        if goal.max_minutes and (seconds := self.usual_runs()[1]) > 60 * goal.max_minutes:
            yield f"The search needs about {readable.duration(seconds)}, so max_minutes will stop it first."
