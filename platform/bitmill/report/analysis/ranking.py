"""Ranking the points of a sweep by the mean over their seeds."""

import statistics
from dataclasses import dataclass, replace
from typing import Any

from bitmill.report.analysis.targets import seeds_at_target, targets_among
from bitmill.runs.folder import LATENCY, TARGET_COSTS, Metrics, Summary, of_average
from bitmill.runs.latency import Conditions, common_conditions, latency_under


def score(summary: Summary, metric: str, conditions: Conditions | None = None) -> float | None:
    """Validation and training metrics are the best epoch's. Costs and test scores are the whole run's.

    A run with a moving average is scored by that, as its best epoch was chosen. A latency counts only
    if it was measured under `conditions`.
    """
    if metric == LATENCY:
        return latency_under(summary, conditions)
    if metric == "model_bytes":
        return summary[metric]
    of_best = metric.startswith(("val/", "train/")) and (
        summary["best"] or summary.get("validation") != "none"
    )
    line = summary["best" if of_best else "metrics"] or {}
    return line.get(of_average(metric), line.get(metric))


def score_at(line: Metrics, metric: str) -> float | None:
    """In one epoch. A plug-in's own number may be missing."""
    return line.get(of_average(metric), line.get(metric))


@dataclass(frozen=True)
class Spread:
    mean: float
    deviation: float | None
    """The sample standard deviation. One seed has none."""


@dataclass(frozen=True)
class Row:
    point: dict[str, Any]
    runs: list[Summary]
    conditions: Conditions | None = None
    """Those of the latencies that count, which all rows share."""
    rank: int | None = None
    """Equal means share a rank. A point with an unfinished seed has none."""

    @property
    def finished(self) -> list[Summary]:
        return [run for run in self.runs if run["status"] == "finished"]

    def spread(self, metric: str) -> Spread | None:
        """Over the finished runs only. A cost to the target needs every seed, or a miss would lower it."""
        values = [
            value for run in self.finished if (value := score(run, metric, self.conditions)) is not None
        ]
        if not values or (metric in TARGET_COSTS and len(values) < len(self.runs)):
            return None
        return Spread(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None)


def rank(summaries: list[Summary]) -> list[Row]:
    """The points of a sweep's summaries, best first.

    Incomplete points come last: the mean of the seeds that did not diverge would flatter them.
    By a cost to the target, so do points in which a seed missed it.
    """
    if not summaries:
        return []
    rows: dict[str, Row] = {}
    conditions = common_conditions(summaries)
    for summary in summaries:
        point = summary["sweep"]["point"]
        rows.setdefault(repr(point), Row(point, [], conditions)).runs.append(summary)
    metric, sign = summaries[0]["sweep"]["metric"], -1 if summaries[0]["sweep"]["mode"] == "max" else 1
    scored, incomplete = [], []
    are_comparable = metric not in TARGET_COSTS or len(targets_among(summaries)) < 2
    for row in rows.values():
        if are_comparable and len(row.finished) == len(row.runs) and (spread := row.spread(metric)):
            # Rounding lets equal counts of hits tie, however they were split among the seeds.
            scored.append((round(sign * spread.mean, 10), row))
        else:
            incomplete.append(row)
    scored.sort(key=lambda pair: pair[0])
    places: dict[float, int] = {}
    ranked = [replace(row, rank=places.setdefault(key, place)) for place, (key, row) in enumerate(scored, 1)]
    incomplete.sort(key=lambda row: -max(run.get("epochs", 0) for run in row.runs))
    if metric in TARGET_COSTS:
        incomplete.sort(key=lambda row: -seeds_at_target(row.runs))
    return ranked + incomplete


def with_ranks(summaries: list[Summary]) -> list[Summary]:
    """A sweep's summaries, the best point first, each with its `rank` under `sweep`."""
    return [
        summary | {"sweep": summary["sweep"] | {"rank": row.rank}}
        for row in rank(summaries)
        for summary in row.runs
    ]
