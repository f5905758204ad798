"""What the charts show, as plain values. The page and the figure files both draw these."""

import math
import re
import statistics
from collections import defaultdict
from typing import Any

from bitmill.costs import BYTES_DOWN, BYTES_UP, LABELS, Cost
from bitmill.report.analysis.groups import SeedGroup
from bitmill.report.analysis.index import Index
from bitmill.report.analysis.names import Flat, label_groups
from bitmill.report.analysis.ranking import score_at
from bitmill.report.analysis.run_costs import BUDGET_KEYS, varies
from bitmill.report.analysis.section import Section
from bitmill.report.render.cost_notes import INHERITED, more_labels
from bitmill.runs.folder import Metrics, RunFolder, has_exchanged, target_of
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
_DIRECTIONS = {"Bytes uploaded": (BYTES_UP,), "Bytes both ways": (BYTES_UP, BYTES_DOWN)}
_BUDGET = "data.label_budget"
_SET_BY_A_BUDGET = ("data.label_choice", "validation.keep", *BUDGET_KEYS)


def coloured_groups(section: Section) -> dict[str, str]:
    """The leader's baseline is always among them."""
    chosen, baseline = section.groups[: len(COLOURS)], section.baseline_of(section.groups[0])
    if baseline and not any(each is baseline for each in chosen):
        chosen = [*chosen[:-1], baseline]
    return {group.id: colour for group, colour in zip(chosen, COLOURS, strict=False)}


def figure_name(title: str) -> str:
    return re.sub(r"\W+", "-", title.lower())


def log_ticks(low: float, high: float) -> list[float]:
    """Round numbers from `low` to `high`, few enough to be read. A narrow range gets its two ends."""
    powers, ticks = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1), []
    for multiples in ((1,), (1, 3), (1, 2, 5)):
        ticks = [tick for power in powers for each in multiples if low <= (tick := each * 10**power) <= high]
        if len(ticks) >= 4:
            return ticks[:: math.ceil(len(ticks) / _MOST_TICKS)]
    return ticks if len(ticks) >= 2 else [low, high]


def series(lines: list[Metrics], metric: str) -> dict[float, float]:
    """By epoch."""
    return {line["epoch"]: value for line in lines if (value := score_at(line, metric)) is not None}


def _curve(group: SeedGroup, colour: str, metric: str) -> dict[str, Any]:
    """The finished runs' mean and interval, for as long as all of them ran. Without any, one run as it is."""
    runs = [series(group.index.lines(folder), metric) for folder in group.finished or list(group.runs)[:1]]
    runs = [run for run in runs if run] or [{}]  # A damaged file costs only its own run.
    epochs = [epoch for epoch in runs[0] if all(epoch in run for run in runs)]
    means = [found for epoch in epochs if (found := estimate([run[epoch] for run in runs]))]
    return {
        "label": group.label,
        "colour": colour,
        "is_whole": group.is_whole,
        "x": epochs,
        "y": [each.mean for each in means],
        "margin": [each.margin for each in means] if len(runs) > 1 else None,
    }


def with_divergence(metric: str, curves: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Marks the losses that would flatten all others, so that they may leave the chart."""
    peaks = [max(each["y"], default=0) for each in curves]
    usual = statistics.median_low([each for each in peaks if each] or [0])
    limit = max(_HIGHEST_USUAL_LOSS, 4 * usual) if "loss" in metric else math.inf
    return [each | {"has_diverged": peak > limit} for each, peak in zip(curves, peaks, strict=True)]


def curves(section: Section) -> dict[str, list[dict[str, Any]]]:
    colours = coloured_groups(section)
    shown = [group for group in section.groups if group.id in colours]
    return {
        metric: with_divergence(metric, [_curve(group, colours[group.id], metric) for group in shown])
        for metric in (section.metric, "train/loss")
    }


def scores_of(section: Section, group: SeedGroup) -> dict[str, Any]:
    """By split, its mean and margin."""
    shown = {split: group.shown(metric) for split, metric in section.metrics.items()}
    return {split: each and [each.mean, each.margin] for split, each in shown.items()}


def tradeoffs(section: Section) -> list[dict[str, Any]]:
    """For each cost, the groups' scores against it. Labels have a chart of their own."""
    return [_tradeoff(section, cost) for cost in section.plotted_costs if cost is not LABELS]


def _tradeoff(section: Section, cost: Cost) -> dict[str, Any]:
    """`front` has places in `points`."""
    colours, points = coloured_groups(section), dict[str, dict[str, Any]]()
    for group in section.groups:
        if (price := group.estimate(cost.name)) and price.mean > 0:
            point = {"label": group.label, "colour": colours.get(group.id, GREY), "cost": price.mean}
            counts = section.is_rival(group, cost.name)
            points[group.id] = point | {"counts": counts} | scores_of(section, group)
    prices, ids = [each["cost"] for each in points.values()] or [1], list(points)
    return {
        "cost": cost.name,
        "title": cost.title,
        "unit": cost.unit,
        "varies": varies(prices),
        "is_log": max(prices) > 8 * min(prices),
        "points": list(points.values()),
        "front": [ids.index(group.id) for group in section.front(cost) if group.id in points],
    }


def _without(settings: Flat, *keys: str) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in keys and value is not None}


def _methods(groups: list[SeedGroup]) -> list[list[SeedGroup]]:
    """In the order of their leading groups. Each begins with a group that is its own alone."""
    methods: dict[str, list[SeedGroup]] = defaultdict(list)
    for group in groups:
        methods[group.method].append(group)
    budgeted = {key for key, own in methods.items() if any(each.settings.get(_BUDGET) for each in own)}
    # Without a budget no labels are chosen, so such a group ends the line of every way to choose them.
    for group in (each for each in groups if not each.settings.get(_BUDGET)):
        rest = _without(group.settings, "seed", *_SET_BY_A_BUDGET)
        for own in (methods[key] for key in budgeted):
            is_alike = _without(own[0].settings, "seed", *_SET_BY_A_BUDGET) == rest
            if is_alike and all(each.settings.get(_BUDGET) for each in own):
                own.append(group)
                if group.method not in budgeted and len(methods.get(group.method, ())) == 1:
                    del methods[group.method]
    return list(methods.values())


def _method_names(methods: list[list[SeedGroup]]) -> list[str]:
    # An experiment called "fixmatch-100" would misname a line that also has "fixmatch-250".
    has_names = all(len({group.first["name"] for group in own}) == 1 for own in methods)
    descriptions = {}
    for own in methods:
        point = next((each.point for each in own if each.point and each.method == own[0].method), {})
        descriptions[own[0].id] = (
            own[0].first["name"] if has_names else "",
            {key: value for key, value in own[0].settings.items() if key not in BUDGET_KEYS},
            {key: value for key, value in point.items() if key not in BUDGET_KEYS},
        )
    return [name or "all settings" for name in label_groups(descriptions).values()]


def label_chart(section: Section) -> dict[str, Any] | None:
    """A line for each method, if labels differ. A logarithmic axis has no place for a group without any."""
    counts = {
        each.id: found.mean for each in section.groups if (found := each.estimate(LABELS.name)) and found.mean
    }
    if len(set(counts.values())) < 2:
        return None
    front = {group.id for group in section.front(LABELS)}

    def point(group: SeedGroup) -> dict[str, Any]:
        about = {"labels": counts[group.id], "is_whole": group.is_whole, "is_on_front": group.id in front}
        return about | scores_of(section, group)

    groups = [group for group in section.groups if group.id in counts]
    methods, lines = _methods(groups), []
    for place, (own, name) in enumerate(zip(methods, _method_names(methods), strict=True)):
        # A figure travels without the table's notes.
        more = more_labels((run for group in own for run in group.finished.values()), INHERITED)
        label, is_named = f"{name} (inherits {more})" if more else name, place < len(COLOURS)
        colour = COLOURS[place] if is_named else GREY
        points = [point(group) for group in sorted(own, key=lambda each: counts[each.id])]
        lines.append({"label": label, "colour": colour, "is_named": is_named, "points": points})
    scored = {split: by for split, by in section.metrics.items() if any(each.estimate(by) for each in groups)}
    ticks = log_ticks(min(counts.values()), max(counts.values()))
    return {"metrics": scored, "lines": lines, "ticks": ticks} if scored else None


def _traffic(index: Index, folder: RunFolder, metric: str, costs: tuple[Cost, ...]) -> dict[str, Any]:
    pairs = [
        (sum(line.get(cost.name, 0) for cost in costs), score)
        for line in index.validations(folder)
        if (score := score_at(line, metric)) is not None
    ]
    pairs = [pair for pair in pairs if pair[0] > 0]  # A logarithmic axis has no place for the others.
    return {"x": [sent for sent, _ in pairs], "y": [score for _, score in pairs]}


def _traffic_chart(
    title: str, metric: str, targets: list[dict[str, float]], lines: list[dict[str, Any]]
) -> dict[str, Any] | None:
    if not (lines := [line for line in lines if line["x"]]):
        return None
    sizes = [size for line in lines for size in line["x"]]
    levels = sorted({target[metric] for target in targets if metric in target})
    is_log = max(sizes) > 30 * min(sizes)
    return {"title": title, "metric": metric, "is_log": is_log, "targets": levels, "lines": lines}


def traffic_charts(section: Section) -> list[dict[str, Any]]:
    """Validation against the bytes so far, for each direction. Empty if no leading group exchanged any.

    Each seed has its own line. A mean would end with the first seed to stop, short of the others' target.
    """
    colours = coloured_groups(section)
    runs = [
        (group, folder, run)
        for group in section.groups
        for folder, run in group.runs.items()
        if group.id in colours and has_exchanged(run)
    ]
    targets = [target_of(run) for _, _, run in runs]
    aimed_at = {name for target in targets for name in target if name.startswith("val/")}
    metric = min(aimed_at) if aimed_at and section.metric not in aimed_at else section.metric
    charts = []
    for title, costs in _DIRECTIONS.items():
        lines = [
            {"label": group.label, "seed": run["seed"], "colour": colours[group.id]}
            | {"is_whole": run["status"] == "finished"}
            | _traffic(section.index, folder, metric, costs)
            for group, folder, run in runs
        ]
        charts.append(_traffic_chart(title, metric, targets, lines))
    return list(filter(None, charts))


def run_traffic(index: Index, folder: RunFolder) -> dict[str, Any] | None:
    """One run's chart, with a line for each direction. None if it exchanged nothing."""
    run = index.runs[folder]
    lines = [
        {"label": title, "colour": colour, "is_whole": True} | _traffic(index, folder, run["metric"], costs)
        for (title, costs), colour in zip(_DIRECTIONS.items(), COLOURS, strict=False)
        if has_exchanged(run)
    ]
    return _traffic_chart("Bytes so far", run["metric"], [target_of(run)], lines)
