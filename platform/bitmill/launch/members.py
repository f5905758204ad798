"""The runs that a sweep consists of, every one checked before any starts."""

import logging
from dataclasses import dataclass
from typing import Any, Literal

from bitmill.config.errors import InputError, fold, located, suggest
from bitmill.config.grid import Grid, assignments_of
from bitmill.config.nodes import plain, render
from bitmill.launch.plan import Plan, Planner
from bitmill.runs.folder import FORMAT, RunFolder

_COSTS = ("bytes/up", "bytes/down", "model_bytes", "seconds")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Member:
    point: dict[str, Any]
    """The value of each swept key."""
    plan: Plan


@dataclass(frozen=True)
class SweepPlan:
    members: list[Member]
    metric: str
    mode: Literal["max", "min"]

    @property
    def plans(self) -> list[Plan]:
        """Each distinct run once, since points may come to the same thing."""
        return list({member.plan.folder: member.plan for member in self.members}.values())

    def record(self) -> dict[str, Any]:
        """The content of `sweep.json`."""
        members = [
            {"id": member.plan.folder.id, "point": member.point, "seed": member.plan.experiment.seed}
            for member in self.members
        ]
        return {"format": FORMAT, "metric": self.metric, "mode": self.mode, "members": members}


def plan_sweep(planner: Planner, grid: Grid) -> SweepPlan:
    points: dict[str, Member] = {}
    for choices in grid.points():
        try:
            plan = planner.plan(assignments_of(choices))
        except InputError as error:
            where = " ".join(f"{each.key}={render(each.value)}" for each in choices)
            problem = f"{error.problem}\nAt the sweep's point: {where}" if where else error.problem
            raise InputError(problem, error.key, error.origin) from None
        point = {each.key: plain(each.value) for each in choices}
        # A value listed twice would otherwise count its runs twice.
        points.setdefault(repr(point), Member(point, plan))
    _warn_of_twins(list(points.values()))
    seeds = grid.seeds(next(iter(points.values())).plan.experiment.seed)
    # Seed by seed, so that a sweep cut short has still seen every point.
    members = [
        Member(each.point, planner.with_seed(each.plan, seed)) for seed in seeds for each in points.values()
    ]
    with located(grid.origins):
        metric = _metric(grid.settings.metric, [each.plan for each in points.values()])
    smaller_is_better = metric in _COSTS or metric.endswith("/loss")
    return SweepPlan(members, metric, grid.settings.mode or ("min" if smaller_is_better else "max"))


def _warn_of_twins(members: list[Member]) -> None:
    first_by_folder: dict[RunFolder, Member] = {}
    for member in members:
        if (first := first_by_folder.setdefault(member.plan.folder, member)) is not member:
            log.warning(
                "%s computes the same as %s. They are one run, with one set of times.",
                member.point,
                first.point,
            )


def _metric(asked: str | None, plans: list[Plan]) -> str:
    recipes = [plan.experiment.recipe for plan in plans]
    shared = [name for name in recipes[0].ranking_metrics if all(name in r.ranking_metrics for r in recipes)]
    valid = [*shared, *_COSTS]
    if not all(plan.experiment.validation.per_epoch for plan in plans):
        valid = [name for name in valid if not name.startswith("val/")]
        if asked is None:
            raise InputError(
                f"is needed, since some runs have no validation. {suggest('', valid)}", "sweep.metric"
            )
    if not all(plan.has_labels for plan in plans):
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
