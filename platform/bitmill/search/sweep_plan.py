"""The runs that a sweep consists of, every one checked before any starts."""

import logging
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from bitmill.config.errors import InputError, fold, located, suggest
from bitmill.config.grid import Grid, Point, assignments_of, spelled
from bitmill.config.nodes import plain
from bitmill.config.sweep_components import Asha
from bitmill.costs import COSTS, LATENCY, ROUNDS_TO_TARGET, Cost, smaller_is_better
from bitmill.planning.plan import Plan
from bitmill.planning.planner import Planner
from bitmill.report.analysis.run_costs import BUDGET_KEYS, describe_target
from bitmill.report.analysis.verdicts import is_in_points
from bitmill.runs.folder import RunFolder
from bitmill.runs.sweep_file import Member
from bitmill.search.stopping import Budget

if TYPE_CHECKING:
    from bitmill.cluster.tune.callbacks import CallbackSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SweepPoint:
    values: dict[str, Any]
    """The value of each swept key."""
    plans: list[Plan]
    """One for each seed."""

    @property
    def first(self) -> Plan:
        return self.plans[0]

    @property
    def budget(self) -> Budget:
        """From its settings, since a variant or a block may set it too."""
        return *attrgetter(*BUDGET_KEYS)(self.first.experiment), self.first.data.scored_on

    def config(self, plan: Plan) -> dict[str, Any]:
        return self.values | {"seed": plan.experiment.seed}

    def member(self, plan: Plan) -> Member:
        return {"id": plan.folder.id, "point": self.values, "seed": plan.experiment.seed}


@dataclass(frozen=True)
class SweepPlan:
    grid: Grid
    planner: Planner
    points: list[SweepPoint]
    """Of an adaptive search, the corners of its space, which are only validated."""
    metric: str
    mode: Literal["max", "min"]

    @cached_property
    def plans(self) -> list[Plan]:
        """Each run once, since points may come to the same thing."""
        return list({plan.folder: plan for point in self.points for plan in point.plans}.values())

    @property
    def home(self) -> Path:
        return self.points[0].first.folder.path.parent

    @property
    def most_trials(self) -> int:
        grid = self.grid
        return grid.samples * grid.settings.seed_count if grid.is_adaptive else len(self.plans)

    @property
    def most_at_once(self) -> int:
        return min(self.most_trials, self.grid.settings.concurrency or self.most_trials)

    @cached_property
    def epochs(self) -> int:
        return max(plan.experiment.epochs for plan in self.plans)

    @cached_property
    def steps(self) -> int:
        """Of the longest run."""
        firsts = (point.first.experiment for point in self.points)
        return max(each.epochs * each.epoch_steps(self.planner.data(each)) for each in firsts)

    @cached_property
    def first_fair_epoch(self) -> int:
        """By which every point is warmed up, and has all of its low-bit layers."""
        rule = self.grid.settings.early_stopping
        waits = (
            max(plan.dry_run.first_whole_epoch, plan.experiment.schedule.warmup_epochs) for plan in self.plans
        )
        return max(rule.grace_epochs if isinstance(rule, Asha) else 1, *waits)

    @cached_property
    def rungs(self) -> tuple[int, ...]:
        """The epochs after which successive halving compares the points."""
        rule, rung, rungs = self.grid.settings.early_stopping, self.first_fair_epoch, []
        while isinstance(rule, Asha) and rung < self.epochs:
            rungs.append(rung)
            rung *= rule.reduction
        return tuple(rungs)

    @property
    def stops_early(self) -> bool:
        return self.grid.settings.early_stopping is not None and self.first_fair_epoch < self.epochs

    @property
    def measured(self) -> dict[Cost, str]:
        """The costs that are measured after the last trial, each with the key that asks for it."""
        asked = {LATENCY: "sweep.latency"} if self.grid.settings.latency else {}
        cost = COSTS.get(self.metric)
        return asked | ({cost: "sweep.metric"} if cost and cost.measure else {})

    @property
    def callbacks(self) -> "CallbackSettings | None":
        if not self.grid.settings.callbacks:
            return None
        from bitmill.cluster.tune.callbacks import CallbackSettings  # Ray is slow to import.

        return CallbackSettings(self.grid.settings.callbacks, self.home, self.metric, self.mode)


def plan_point(planner: Planner, grid: Grid, choices: Point) -> SweepPoint:
    try:
        plan = planner.plan(assignments_of(choices))
        plans = [planner.with_seed(plan, seed) for seed in grid.seeds(plan.experiment.seed)]
    except InputError as error:
        problem = f"{error.problem}\nAt the sweep's point: {spelled(choices)}" if choices else error.problem
        raise InputError(problem, error.key, error.origin) from None
    return SweepPoint({each.key: plain(each.value) for each in choices}, plans)


def plan_sweep(planner: Planner, grid: Grid) -> SweepPlan:
    listed = (plan_point(planner, grid, choices) for choices in grid.points())
    # A value listed twice would else count its runs twice.
    points = list({repr(point.values): point for point in listed}.values())
    if not grid.is_adaptive:
        _warn_of_twins(points)
    firsts = [point.first for point in points]
    with located(grid.origins):
        metric = _metric(grid.settings.metric, firsts)
        planned = SweepPlan(grid, planner, points, metric, grid.settings.mode or _mode(metric, firsts))
        if grid.settings.early_stopping:
            _check_early_stopping(planned)
        for cost, key in planned.measured.items():
            _check_measurement(planned, cost, key)
        if callbacks := planned.callbacks:
            callbacks.build()
    if len({plan.data.scored_on for plan in firsts}) > 1:
        log.warning("These points are scored on different images, so their ranking compares unlike things.")
    return planned


def _mode(metric: str, plans: list[Plan]) -> Literal["max", "min"]:
    if smaller_is_better(metric):
        return "min"
    has_own_recipe = any(any(plan.experiment.recipe.plugins()) for plan in plans)
    if has_own_recipe and not is_in_points(metric):
        problem = f"is needed, since {metric} is your recipe's own number. Say whether max or min is best."
        raise InputError(problem, "sweep.mode")
    return "max"


def _check_early_stopping(planned: SweepPlan) -> None:
    key = "sweep.early_stopping"
    if planned.metric in COSTS:
        raise InputError(f"needs a metric that training improves, not {planned.metric}.", key)
    if not all(plan.experiment.checkpoints.enabled for plan in planned.plans):
        raise InputError("needs checkpoints, from which a stopped run can go on.", key)
    if not planned.stops_early:
        log.warning(
            "Early stopping has no effect: no point can be judged fairly before epoch %d.",
            planned.first_fair_epoch,
        )


def _check_measurement(planned: SweepPlan, cost: Cost, key: str) -> None:
    if planned.metric == cost.name and planned.grid.is_adaptive:
        raise InputError(
            f"cannot be guided by {cost.name}, which is measured only after the last trial. "
            "Search by a validation metric. sweep.latency: true then measures latency too.",
            "sweep.search",
        )
    if not all(plan.experiment.checkpoints.enabled for plan in planned.plans):
        raise InputError(f"needs checkpoints, since {cost.name} is measured on each run's export.", key)


def _warn_of_twins(points: list[SweepPoint]) -> None:
    first_by_folder: dict[RunFolder, SweepPoint] = {}
    for point in points:
        if (twin := first_by_folder.setdefault(point.first.folder, point)) is not point:
            pair = point.values, twin.values
            log.warning("%s computes the same as %s. They are one run, with one set of times.", *pair)


def _check_target(cost: Cost, plans: list[Plan]) -> None:
    metric, targets = cost.name, sorted({describe_target(plan.experiment.target) for plan in plans})
    if "" in targets:
        problem = f"is {metric}, so every point needs a target, such as target: {{val/top1: 97}}."
    elif len(targets) > 1:
        problem = f"is {metric}, and the points' targets differ: {'; '.join(targets)}. Sweep each alone."
    elif cost is ROUNDS_TO_TARGET and not all(plan.experiment.is_federated for plan in plans):
        problem = "is target/round, and only the federated exchange has rounds. Rank by target/step."
    else:
        return
    raise InputError(problem, "sweep.metric")


def _metric(asked: str | None, plans: list[Plan]) -> str:
    if asked and (cost := COSTS.get(fold(asked))) and cost.until_target:
        _check_target(cost, plans)
        return cost.name
    offered = [plan.dry_run.ranking_metrics for plan in plans]
    shared = [name for name in offered[0] if all(name in each for each in offered)]
    have_targets = all(plan.experiment.target for plan in plans)
    valid = [*shared, *(name for name, cost in COSTS.items() if have_targets or not cost.until_target)]
    validates = all(plan.experiment.validation.per_epoch for plan in plans)
    classes = min(plan.data.classes for plan in plans)
    if not validates:
        valid = [name for name in valid if not name.startswith("val/")]
    if classes < 5:
        valid = [name for name in valid if "top5" not in name and (classes or "top1" not in name)]
    if asked is None:
        if not validates:
            reason = "some runs have no validation."
        elif not classes:
            reason = "the data has no labels to score on. Better, name some as recipe.knn_data."
        elif len({plan.experiment.recipe.metric for plan in plans}) > 1:
            reason = "the swept recipes are scored differently."
        else:
            return plans[0].experiment.recipe.metric
        raise InputError(f"is needed, since {reason} {suggest('', valid)}", "sweep.metric")
    if found := next((name for name in valid if fold(name) == fold(asked)), None):
        return found
    reason = " Choosing by test scores would inflate them." if fold(asked).startswith("test/") else ""
    raise InputError(f"cannot rank this sweep by '{asked}'.{reason} {suggest(asked, valid)}", "sweep.metric")
