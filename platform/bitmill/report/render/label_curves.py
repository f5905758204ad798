"""The score against labels, a line for each method, as plain values for the page and the figures."""

from collections import defaultdict
from typing import Any

from bitmill.costs import LABELS
from bitmill.report.analysis.groups import SeedGroup
from bitmill.report.analysis.names import Flat, label_groups
from bitmill.report.analysis.run_costs import BUDGET_KEYS
from bitmill.report.analysis.section import Section
from bitmill.report.render.charts import COLOURS, GREY, log_ticks, scores_of
from bitmill.report.render.cost_notes import INHERITED, more_labels

_BUDGET = "data.label_budget"
_SET_BY_A_BUDGET = ("data.label_choice", "validation.keep", *BUDGET_KEYS)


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


def _names(methods: list[list[SeedGroup]]) -> list[str]:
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
    """None unless labels differ. A logarithmic axis has no place for a group without any."""
    counts = {
        each.id: found.mean for each in section.groups if (found := each.estimate(LABELS.name)) and found.mean
    }
    if len(set(counts.values())) < 2:
        return None
    front = {group.id for group in section.front(LABELS)}

    def point(group: SeedGroup) -> dict[str, Any]:
        about = {"labels": counts[group.id], "is_whole": group.is_whole, "is_on_front": group.id in front}
        return about | scores_of(section, group)

    methods, lines = _methods([group for group in section.groups if group.id in counts]), []
    for place, (own, name) in enumerate(zip(methods, _names(methods), strict=True)):
        # A figure travels without the table's notes.
        more = more_labels((run for group in own for run in group.finished.values()), INHERITED)
        lines.append(
            {
                "label": f"{name} (inherits {more})" if more else name,
                "colour": COLOURS[place] if place < len(COLOURS) else GREY,
                "is_named": place < len(COLOURS),
                "points": [point(group) for group in sorted(own, key=lambda each: counts[each.id])],
            }
        )
    scored = {
        split: metric
        for split, metric in section.metrics.items()
        if any(group.estimate(metric) for group in section.groups if group.id in counts)
    }
    ticks = log_ticks(min(counts.values()), max(counts.values()))
    return {"metrics": scored, "lines": lines, "ticks": ticks} if scored else None
