"""The comparison as a web page: its data, and the files that show it."""

import html
import json
from collections import Counter
from dataclasses import asdict
from importlib import resources
from typing import Any

from bitmill import readable
from bitmill.report.analysis.comparison import Section
from bitmill.report.analysis.groups import SeedGroup
from bitmill.report.analysis.index import Index
from bitmill.report.analysis.interval_notes import chart_note
from bitmill.report.analysis.verdicts import is_in_points
from bitmill.report.render import charts
from bitmill.report.render.conclusion import conclude, describe_saving, saving
from bitmill.report.render.effects import effects_data
from bitmill.report.render.label_curves import label_chart
from bitmill.report.render.table import costs_of, grouped_remarks, remarks, results_table, settings_table
from bitmill.report.render.traffic import traffic_charts

SHARED_SCRIPTS = (
    "dom.js",
    "address.js",
    "filter.js",
    "table.js",
    "plot.js",
    "charts.js",
    "effects.js",
    "comparison.js",
    "search.js",
)
"""Those of both the report and the dashboard."""


def asset(name: str) -> bytes:
    if name == "plotly.js":
        return resources.files("plotly").joinpath("package_data/plotly.min.js").read_bytes()
    return resources.files("bitmill.report").joinpath("web", name).read_bytes()


def unreadable_runs(index: Index) -> list[str]:
    lost = "Without it the baseline, variants and missing seeds are unknown, so the ranking may be wrong."
    left_out = [f"Left out: {run['error']}" for run in index.runs.values() if run["status"] == "unreadable"]
    return [*(f"{problem} {lost}" for problem in index.sweep_problems), *index.search_problems, *left_out]


def _open_variants(section: Section) -> list[str]:
    """Those with several points, which as the baseline give one at each."""
    counts = Counter(name for group in section.groups for name in group.variants)
    return sorted(name for name, count in counts.items() if count > 1)


def _group_data(index: Index, section: Section, group: SeedGroup, costs: list[str]) -> dict[str, Any]:
    """What its row has beside the table's text."""
    names, baseline = [section.metric, section.test_metric, *costs], section.baseline_of(group)
    savings = {cost: saving(group, baseline, cost) for cost in costs} if baseline else {}
    return {
        "id": group.id,
        "label": group.label,
        "rank": section.ranks.get(group.id),
        "values": {name: found.mean for name in names if (found := group.estimate(name))},
        "savings": {cost: describe_saving(each) for cost, each in savings.items() if each},
        "runs": [[run["seed"], index.key(folder.path)] for folder, run in group.runs.items()],
    }


def section_data(index: Index, section: Section, cost: str | None = None) -> dict[str, Any]:
    """`cost` is the one whose saving the conclusion states."""
    colours, costs, found = charts.coloured_groups(section), costs_of(section), conclude(section, cost)
    first, baseline = section.groups[0], section.baseline
    return {
        "title": section.title,
        "study": section.study,
        "conclusion": found.text,
        "sentences": found.sentences,
        "cheapest": found.cheapest,
        "cost": found.cost,
        "costs": found.costs,
        "takes_within": is_in_points(section.metric) and bool(section.baselines.by_group),
        "ranked_by": section.ranked_by,
        "rankings": list(dict.fromkeys([first.first["metric"], section.ranked_by, *_rankings(section)])),
        "metrics": {"val": section.metric, "test": section.test_metric},
        "groups": [
            _group_data(index, section, each, costs) | {"colour": colours.get(each.id, charts.GREY)}
            for each in section.groups
        ],
        "baseline": baseline and baseline.id,
        "variants": _open_variants(section),
        "results": asdict(results_table(section)),
        "settings": asdict(settings_table(section)),
        "shared_settings": _shared_settings(section),
        "notes": section.notes(),
        "chart_note": chart_note(section),
        "remarks": remarks(section),
        "grouped_remarks": grouped_remarks(section),
        "curves": charts.curves(index, section),
        "tradeoffs": charts.tradeoffs(section),
        "labels": label_chart(section),
        "traffic": traffic_charts(index, section),
        "effects": effects_data(index, section),
    }


def _shared_settings(section: Section) -> dict[str, str]:
    """They have no column, but a filter may name them."""
    first, *others = (group.first["settings"] for group in section.groups)
    return {
        key: readable.setting(value)
        for key, value in first.items()
        if key != "seed" and value is not None and all(each.get(key) == value for each in others)
    }


def _rankings(section: Section) -> list[str]:
    scores = ("val/top1", "val/top5", "val/balanced_top1", "val/loss")
    return [name for name in (*scores, *section.plotted_costs) if section.groups[0].estimate(name)]


def report_page(title: str, data: dict[str, Any]) -> str:
    """Everything is inside it, and its policy forbids fetching anything."""
    scripts = "\n".join(
        f"<script>{asset(name).decode()}</script>" for name in ("plotly.js", *SHARED_SCRIPTS, "report.js")
    )
    # Without a "<", no text can end the script element.
    content = json.dumps(data, allow_nan=False).replace("<", "\\u003c")
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:">
<title>{html.escape(title)} · bitmill report</title>
<style>{asset("style.css").decode()}</style>
<link rel="icon" href="data:,">
<header><span class="brand">bitmill</span><span class="place">{html.escape(title)}</span></header>
<main id="view"></main>
{scripts}
<script>showReport({content});</script>
</html>
"""
