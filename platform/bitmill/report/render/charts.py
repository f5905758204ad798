"""What the charts show, as plain values. The page and the figure files both draw these."""

import math
import statistics
from typing import Any

from bitmill.report.analysis.comparison import Section
from bitmill.report.analysis.groups import SeedGroup
from bitmill.report.analysis.index import Index
from bitmill.runs.folder import LABELS, LATENCY, Metrics, of_average
from bitmill.stats.seeds import estimate

COLOURS = (
    "#2563eb",
    "#ea580c",
    "#059669",
    "#9333ea",
    "#db2777",
    "#0891b2",
    "#a16207",
    "#dc2626",
    "#4d7c0f",
    "#64748b",
)
"""The best groups get one each. Further ones are grey, and have no curve."""
GREY = "#b6bfcc"
_MOST_TICKS = 6
_HIGHEST_USUAL_LOSS = 8
"""Guessing among 1,000 classes has a cross-entropy of 6.9."""
_TIME_UNITS = {"seconds": "s", LATENCY: "ms"}


def coloured_groups(section: Section) -> dict[str, str]:
    """The leader's baseline is always among them."""
    chosen, baseline = section.groups[: len(COLOURS)], section.baseline_of(section.groups[0])
    if baseline and not any(each is baseline for each in chosen):
        chosen = [*chosen[:-1], baseline]
    return {group.id: colour for group, colour in zip(chosen, COLOURS, strict=False)}


def log_ticks(low: float, high: float) -> list[float]:
    """Round numbers from `low` to `high`, few enough to be read. A narrow range gets its two ends."""
    powers, ticks = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1), []
    for multiples in ((1,), (1, 3), (1, 2, 5)):
        ticks = [tick for power in powers for each in multiples if low <= (tick := each * 10**power) <= high]
        if len(ticks) >= 4:
            return ticks[:: math.ceil(len(ticks) / _MOST_TICKS)]
    return ticks if len(ticks) >= 2 else [low, high]


def series(lines: list[Metrics], metric: str) -> dict[float, float]:
    """By epoch. A run with a moving average is shown by that, as it is judged."""
    values = {line["epoch"]: line.get(of_average(metric), line.get(metric)) for line in lines}
    return {epoch: value for epoch, value in values.items() if value is not None}


def _curve(index: Index, group: SeedGroup, metric: str) -> dict[str, Any]:
    """The finished runs' mean and interval, for as long as all of them ran. Without any, one run as it is."""
    runs = [series(index.lines(folder), metric) for folder in group.finished or list(group.runs)[:1]]
    runs = [run for run in runs if run] or [{}]  # A damaged file costs only its own run.
    means = {
        epoch: estimate([run[epoch] for run in runs])
        for epoch in runs[0]
        if all(epoch in run for run in runs)
    }
    return {
        "label": group.label,
        "is_whole": group.is_whole,
        "x": list(means),
        "y": [each.mean for each in means.values() if each],
        "margin": [each.margin for each in means.values() if each] if len(runs) > 1 else None,
    }


def with_divergence(metric: str, curves: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Marks the losses that would flatten all others, so that they may leave the chart."""
    peaks = [max(each["y"], default=0) for each in curves]
    usual = statistics.median_low([each for each in peaks if each] or [0])
    limit = max(_HIGHEST_USUAL_LOSS, 4 * usual) if "loss" in metric else math.inf
    return [each | {"has_diverged": peak > limit} for each, peak in zip(curves, peaks, strict=True)]


def curves(index: Index, section: Section) -> dict[str, list[dict[str, Any]]]:
    colours = coloured_groups(section)
    shown = [group for group in section.groups if group.id in colours]
    return {
        metric: with_divergence(
            metric, [_curve(index, group, metric) | {"colour": colours[group.id]} for group in shown]
        )
        for metric in (section.metric, "train/loss")
    }


def tradeoffs(section: Section) -> list[dict[str, Any]]:
    """For each cost, the groups' scores against it. `front` has places in `points`.

    Labels have a chart of their own.
    """
    colours, charts = coloured_groups(section), []
    for cost, title in section.plotted_costs.items():
        if cost == LABELS:
            continue
        points, places, unlike = (
            list[dict[str, Any]](),
            {},
            section.timed_elsewhere() if cost == "seconds" else set(),
        )
        for group in section.groups:
            scores = {"val": group.shown(section.metric), "test": group.shown(section.test_metric)}
            if (price := group.estimate(cost)) and price.mean > 0:
                places[group.id] = len(points)
                point = {"label": group.label, "colour": colours.get(group.id, GREY), "cost": price.mean}
                point |= {"counts": group.is_whole and group.id not in unlike}
                points.append(
                    point | {split: each and [each.mean, each.margin] for split, each in scores.items()}
                )
        prices = [each["cost"] for each in points] or [1]
        front = [places[group.id] for group in section.front(cost) if group.id in places]
        charts.append(
            {
                "cost": cost,
                "title": title,
                "unit": _TIME_UNITS.get(cost, "B"),
                "varies": max(prices) > 1.01 * min(prices),  # A file's header varies by a few bytes.
                "is_log": max(prices) > 8 * min(prices),
                "points": points,
                "front": front,
            }
        )
    return charts
