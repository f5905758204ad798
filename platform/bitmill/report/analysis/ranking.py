"""A run's scores, and the points of a sweep ranked by the mean over their seeds."""

import statistics
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

from bitmill.costs import COSTS
from bitmill.report.analysis.run_costs import (
    Conditions,
    seeds_at_target,
    target_costs,
    targets_among,
    usual_conditions,
)
from bitmill.runs.folder import Metrics, Summary, of_average
from bitmill.stats.ranking import ranks

SPLITS = {"val": "validation", "test": "test"}
"""In words, by how the names of metrics begin."""


def score(summary: Summary, metric: str, conditions: Conditions | None = None) -> float | None:
    """Validation and training metrics are the best epoch's. Costs and test scores are the whole run's.

    A measured cost counts only under its `conditions`.
    """
    if cost := COSTS.get(metric):
        return cost.under(summary, (conditions or {}).get(metric))
    has_best = summary.get("best") or summary.get("validation") != "none"
    of_best = metric.startswith(("val/", "train/")) and has_best
    return score_at(summary["best" if of_best else "metrics"] or {}, metric)


def score_at(line: Metrics, metric: str) -> float | None:
    """In one epoch. A plug-in's own number may be missing.

    A run with a moving average is scored by that, as its best epoch was chosen.
    """
    return line.get(of_average(metric), line.get(metric))


def on_test(metric: str) -> str:
    """The name of a validation metric when it is measured on the test split."""
    return f"test/{metric.partition('/')[2]}"


@dataclass(frozen=True)
class Row:
    point: dict[str, Any]
    runs: list[Summary]
    conditions: Conditions
    """All rows share them."""
    rank: int | None = None
    """Equal means share a rank. A point with an unfinished seed has none."""

    @property
    def finished(self) -> list[Summary]:
        return [run for run in self.runs if run["status"] == "finished"]

    def scores(self, metric: str) -> list[float]:
        """Of the finished runs only. A cost to the target needs every seed, or a miss would lower it."""
        found = [each for run in self.finished if (each := score(run, metric, self.conditions)) is not None]
        return [] if metric in target_costs() and len(found) < len(self.runs) else found


def rank(summaries: list[Summary]) -> list[Row]:
    """The points of a sweep's summaries, best first.

    Incomplete points come last: the mean of the seeds that did not diverge would flatter them.
    By a cost to the target, so do points in which a seed missed it.
    """
    if not summaries:
        return []
    by_point, conditions = defaultdict(list), usual_conditions(summaries)
    for summary in summaries:
        by_point[repr(summary["sweep"]["point"])].append(summary)
    rows = [Row(runs[0]["sweep"]["point"], runs, conditions) for runs in by_point.values()]
    metric, is_descending = summaries[0]["sweep"]["metric"], summaries[0]["sweep"]["mode"] == "max"
    is_to_target = metric in target_costs()
    are_comparable = not is_to_target or len(targets_among(summaries)) < 2
    means = {
        place: statistics.fmean(scores)
        for place, row in enumerate(rows)
        if are_comparable and len(row.finished) == len(row.runs) and (scores := row.scores(metric))
    }
    found = ranks(means, is_descending)

    def order(row: Row) -> tuple[bool, int, int]:
        if row.rank:
            return False, row.rank, 0
        return True, -seeds_at_target(row.runs) * is_to_target, -max(run.get("epochs", 0) for run in row.runs)

    return sorted((replace(row, rank=found.get(place)) for place, row in enumerate(rows)), key=order)


def with_ranks(summaries: list[Summary]) -> list[Summary]:
    """A sweep's summaries, the best point first, each with its `rank` under `sweep`."""
    return [
        summary | {"sweep": summary["sweep"] | {"rank": row.rank}}
        for row in rank(summaries)
        for summary in row.runs
    ]
