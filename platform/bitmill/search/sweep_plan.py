"""The runs that a sweep consists of, every one checked before any starts."""

import importlib.util
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from bitmill.config.errors import InputError, fold, located, suggest
from bitmill.config.grid import Grid, Point, assignments_of, spelled
from bitmill.config.nodes import plain
from bitmill.planning.plan import Plan
from bitmill.planning.planner import Planner
from bitmill.report.labels import point_label
from bitmill.runs.folder import COSTS, FORMAT, RunFolder, smaller_is_better

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SweepPoint:
    """One point of the sweep."""

    point: dict[str, Any]
    """The value of each swept key."""
    plans: list[Plan]
    """One for each seed."""

    def label(self, plan: Plan) -> str:
        seed = {"seed": plan.experiment.seed} if len(self.plans) > 1 or not self.point else {}
        return point_label(self.point | seed)


@dataclass(frozen=True)
class SweepPlan:
    grid: Grid
    planner: Planner
    entries: list[SweepPoint]
    """Of an adaptive search, the corners of its space, which are only validated."""
    metric: str
    mode: Literal["max", "min"]
    rungs: tuple[int, ...]
    """The epochs after which early stopping judges."""

    @property
    def plans(self) -> list[Plan]:
        return distinct_plans(self.entries)

    @property
    def home(self) -> Path:
        return self.entries[0].plans[0].folder.path.parent

    @property
    def most_trials(self) -> int:
        grid = self.grid
        return grid.samples * grid.settings.seed_count if grid.is_adaptive else len(self.plans)

    @property
    def most_at_once(self) -> int:
        return min(self.most_trials, self.grid.settings.concurrency or self.most_trials)

    def record(self, entries: list[SweepPoint]) -> dict[str, Any]:
        """The content of `sweep.json`."""
        members = [
            {"id": plan.folder.id, "point": entry.point, "seed": plan.experiment.seed}
            for entry in entries
            for plan in entry.plans
        ]
        rules = {"metric": self.metric, "mode": self.mode, "baseline": self.grid.settings.baseline}
        return {"format": FORMAT} | rules | {"rungs": list(self.rungs), "members": members}


def distinct_plans(entries: list[SweepPoint]) -> list[Plan]:
    """Each run once, since points may come to the same thing."""
    return list({plan.folder: plan for entry in entries for plan in entry.plans}.values())


def plan_entry(planner: Planner, grid: Grid, choices: Point) -> SweepPoint:
    try:
        plan = planner.plan(assignments_of(choices))
        plans = [planner.with_seed(plan, seed) for seed in grid.seeds(plan.experiment.seed)]
    except InputError as error:
        problem = f"{error.problem}\nAt the sweep's point: {spelled(choices)}" if choices else error.problem
        raise InputError(problem, error.key, error.origin) from None
    return SweepPoint({each.key: plain(each.value) for each in choices}, plans)


def plan_sweep(planner: Planner, grid: Grid) -> SweepPlan:
    if grid.is_adaptive and importlib.util.find_spec("optuna") is None:
        raise InputError(
            "needs another package: pip install optuna", "sweep.search", grid.origins["sweep.search"]
        )
    by_point: dict[str, SweepPoint] = {}
    for choices in grid.points():
        entry = plan_entry(planner, grid, choices)
        by_point.setdefault(repr(entry.point), entry)  # A value listed twice would else count its runs twice.
    entries = list(by_point.values())
    if not grid.is_adaptive:
        _warn_of_twins(entries)
    firsts = [entry.plans[0] for entry in entries]
    with located(grid.origins):
        metric = _metric(grid.settings.metric, firsts)
        rungs = _rungs(grid, metric, firsts)
    if len({plan.scored_on for plan in firsts}) > 1:
        log.warning("These points are scored on different images, so their ranking compares unlike things.")
    mode = grid.settings.mode or ("min" if smaller_is_better(metric) else "max")
    return SweepPlan(grid, planner, entries, metric, mode, rungs)


def _rungs(grid: Grid, metric: str, plans: list[Plan]) -> tuple[int, ...]:
    """The first waits until every point is warmed up, and is the network that it set out to be."""
    if (rule := grid.settings.early_stopping) is None:
        return ()
    if metric in COSTS:
        raise InputError(f"needs a metric that training improves, not {metric}.", "sweep.early_stopping")
    if not all(plan.experiment.checkpoints.enabled for plan in plans):
        raise InputError("needs checkpoints, from which its survivors go on.", "sweep.early_stopping")
    waits = (max(plan.first_whole_epoch, plan.experiment.schedule.warmup_epochs) for plan in plans)
    rung, longest, rungs = max(rule.grace_epochs, *waits), max(plan.experiment.epochs for plan in plans), []
    while rung < longest:
        rungs.append(rung)
        rung *= rule.reduction
    if not rungs:
        log.warning("Early stopping has no effect: no point can be judged fairly before epoch %d.", rung)
    return tuple(rungs)


def _warn_of_twins(entries: list[SweepPoint]) -> None:
    first_by_folder: dict[RunFolder, SweepPoint] = {}
    for member in entries:
        if (first := first_by_folder.setdefault(member.plans[0].folder, member)) is not member:
            log.warning(
                "%s computes the same as %s. They are one run, with one set of times.",
                member.point,
                first.point,
            )


def _metric(asked: str | None, plans: list[Plan]) -> str:
    recipes = [plan.experiment.recipe for plan in plans]
    shared = [name for name in recipes[0].ranking_metrics if all(name in r.ranking_metrics for r in recipes)]
    valid = [*shared, *COSTS]
    if not all(plan.experiment.validation.per_epoch for plan in plans):
        valid = [name for name in valid if not name.startswith("val/")]
        if asked is None:
            raise InputError(
                f"is needed, since some runs have no validation. {suggest('', valid)}", "sweep.metric"
            )
    if min(plan.classes for plan in plans) < 5:
        valid = [name for name in valid if "top5" not in name]
    if not all(plan.classes for plan in plans):
        valid = [name for name in valid if "top1" not in name]
        if asked is None:
            problem = (
                "is needed, since the data has no labels to score on. Better, name some as recipe.knn_data."
            )
            raise InputError(f"{problem} {suggest('', valid)}", "sweep.metric")
    if asked is None:
        if len({recipe.metric for recipe in recipes}) > 1:
            problem = f"is needed, since the swept recipes are scored differently. {suggest('', valid)}"
            raise InputError(problem, "sweep.metric")
        return recipes[0].metric
    if fold(asked) in valid:
        return fold(asked)
    reason = " Choosing by test scores would inflate them." if fold(asked).startswith("test/") else ""
    raise InputError(f"cannot rank this sweep by '{asked}'.{reason} {suggest(asked, valid)}", "sweep.metric")
