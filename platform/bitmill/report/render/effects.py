"""How much each swept key moves the score, as plain values for the page."""

import math
from dataclasses import asdict, replace
from itertools import compress
from typing import Any

import numpy as np

from bitmill import readable
from bitmill.costs import COSTS
from bitmill.report.analysis.groups import SeedGroup
from bitmill.report.analysis.index import is_number
from bitmill.report.analysis.section import Section
from bitmill.report.analysis.verdicts import is_in_points
from bitmill.report.render.charts import series
from bitmill.report.render.table import with_margin
from bitmill.stats.effects import Effect, drawn_effects, main_effects
from bitmill.stats.seeds import Estimate

_MOST_LEVELS, _RANGES = 6, 3
"""A number with more values than the first is divided into so many ranges."""
_ALL_POINTS = 100


def _scores(section: Section, groups: list[SeedGroup]) -> tuple[str, list[list[float]]]:
    """What is compared, and each group's values of it, of which it may have none."""
    metric = section.ranked_by
    if not any(each.is_eliminated for each in groups) or not metric.startswith(("val/", "train/")):
        return metric, [list(each.by_seed(metric).values()) if each.is_whole else [] for each in groups]
    # The points that finished are the lucky few, so all are compared where they all still ran.
    epoch = min(each.first["epochs"] for each in groups if each.is_eliminated or each.is_whole)
    curves = (series(section.index.lines(next(iter(each.runs))), metric) for each in groups)
    return f"{metric} after epoch {epoch}", [[curve[epoch]] if epoch in curve else [] for curve in curves]


def _number(value: float) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def _axis(key: str, values: list[Any]) -> tuple[dict[str, Any], list[int], list[str]]:
    """A key's place on the charts, each point's level, and the levels' names."""
    if not all(map(is_number, values)):
        texts = [readable.setting(each) for each in values]
        names = list(dict.fromkeys(texts))
        levels = [names.index(each) for each in texts]
        return {"key": key, "values": levels, "names": names, "is_log": False}, levels, names
    distinct = sorted(set(values))
    axis = {"key": key, "values": values, "names": None, "is_log": 0 < 20 * distinct[0] <= distinct[-1]}
    if len(distinct) <= _MOST_LEVELS:
        return axis, [distinct.index(each) for each in values], [readable.setting(each) for each in distinct]
    ranges = [[distinct[place] for place in part] for part in np.array_split(range(len(distinct)), _RANGES)]
    places = {value: place for place, own in enumerate(ranges) for value in own}
    names = [f"{_number(own[0])} to {_number(own[-1])}" for own in ranges]
    return axis, [places[each] for each in values], names


def _drawn_numbers(axis: dict[str, Any], names: list[str]) -> tuple[float, ...] | None:
    """On the axis's scale, if its levels are ranges."""
    if len(set(axis["values"])) == len(names):
        return None
    return tuple(map(math.log if axis["is_log"] else float, axis["values"]))


def effects_data(section: Section) -> dict[str, Any] | None:
    """None unless the section has one sweep's points, and at least two of them have a score."""
    swept = [each for each in section.groups if each.point]
    homes = {folder.path.parent for each in swept for folder in each.runs if each.index.member(folder)}
    if len(homes) != 1:
        return None
    order = {run_id: place for place, run_id in enumerate(section.index.sweeps[homes.pop()].members)}
    swept.sort(key=lambda each: order.get(each.first["id"], len(order)))
    title, scores = _scores(section, swept)
    scored, seeds = list(compress(swept, scores)), list(filter(None, scores))
    columns = {key: [(group.point or {}).get(key) for group in scored] for key in swept[0].point or ()}
    found = [_axis(key, values) for key, values in columns.items() if len(set(map(repr, values))) > 1]
    found = [each for each in found if len(each[2]) > 1]
    if not found:
        return None
    axes, levels, names = zip(*found, strict=True)
    means = [math.fsum(own) / len(own) for own in seeds]
    # Only in a whole grid do seeds repeat a combination of levels. Elsewhere they would share its misfit.
    is_grid = len(set(zip(*levels, strict=True))) == len(scored) == math.prod(map(len, names))
    numbers = tuple(map(_drawn_numbers, axes, names))
    is_grid &= not any(numbers)
    units = [(at, value) for at, own in enumerate(seeds) for value in (own if is_grid else [means[at]])]
    sign = 1 if section.is_descending else -1
    of_units = tuple(tuple(row[place] for place, _ in units) for row in levels)
    merits = tuple(sign * each for _, each in units)
    effects = drawn_effects(of_units, numbers, merits) if any(numbers) else main_effects(of_units, merits)
    if effects and is_in_points(section.ranked_by):  # An interval wider than the whole scale says nothing.
        effects = [
            replace(each, margin=None) if (each.margin or 0) >= _ALL_POINTS else each for each in effects
        ]
    left_out = section.coming + len(swept) - len(scored)
    rows = [
        asdict(effect)
        | {"key": axis["key"], "best": own[effect.best], "worst": own[effect.worst]}
        | {"text": with_margin(section.ranked_by, Estimate(effect.size, effect.margin, len(units)))}
        for axis, own, effect in zip(axes, names, effects or (), strict=False)
    ]
    return {
        "metric": section.ranked_by,
        "title": title,
        "is_cost": section.ranked_by in COSTS,
        "is_descending": section.is_descending,
        "axes": axes,
        "labels": [group.label for group in scored],
        "scores": means,
        "seeds": seeds,
        "outcomes": _outcomes(section, scored, means),
        "effects": sorted(rows, key=lambda row: -row["size"]),
        "notes": _notes(title != section.ranked_by, left_out, effects),
    }


def _outcomes(section: Section, groups: list[SeedGroup], compared: list[float]) -> list[dict[str, Any]]:
    """Each one's score, row and rank as the table has them, wherever the effects compare it."""
    metric, rows = section.ranked_by, {group.id: place for place, group in enumerate(section.groups)}

    def last_score(group: SeedGroup, earlier: float) -> float:
        found = group.estimate(metric)
        return found.mean if found else (group.score_so_far(metric) or (earlier,))[0]

    return [
        {"score": last_score(group, earlier), "row": rows[group.id], "rank": section.ranks.get(group.id)}
        for group, earlier in zip(groups, compared, strict=True)
    ]


def _notes(is_early: bool, left_out: int, effects: list[Effect] | None) -> list[str]:
    notes = [
        "An effect is the score at a key's best value minus that at its worst, averaged over the other keys. "
        "The 95% intervals hold together. They cover seeds and how keys interact, but not other images."
        if effects
        else "The keys changed together, or there are too few points, so their effects cannot be told apart."
    ]
    if any(each.margin is None for each in effects or ()):
        notes.append("An interval needs more seeds or points.")
    if is_early:
        notes.append(
            "Early stopping ended some points, so all are compared at the last epoch that they all reached."
        )
    if left_out:
        notes.append(f"Left out for lack of a score: {readable.count(left_out, 'setting')}.")
    return notes
