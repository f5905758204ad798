"""The comparison as a web page: its data, and the files that show it."""

import html
import json
from collections import Counter
from dataclasses import asdict
from importlib import resources
from typing import Any

from bitmill import readable
from bitmill.costs import COSTS
from bitmill.report.analysis.groups import SeedGroup
from bitmill.report.analysis.names import shared_settings
from bitmill.report.analysis.run_costs import table_costs
from bitmill.report.analysis.section import Section
from bitmill.report.render import charts
from bitmill.report.render.basis import section_basis
from bitmill.report.render.conclusion import conclude, describe_saving
from bitmill.report.render.effects import effects_data
from bitmill.report.render.notes import chart_note, section_notes, section_remarks
from bitmill.report.render.table import results_table, settings_table
from bitmill.runs.used_settings import used_settings

_SCRIPTS = ("dom", "address", "filter", "table", "plot", "charts", "effects", "comparison", "front", "search")
"""Those of both the report and the dashboard."""


def asset(name: str) -> str:
    if name == "plotly.js":
        return resources.files("plotly").joinpath("package_data/plotly.min.js").read_text("utf-8")
    return resources.files("bitmill.report").joinpath("web", name).read_text("utf-8")


def _as_script(value: Any) -> str:
    """Without a "<", no text can end a script element."""
    return json.dumps(value, allow_nan=False).replace("<", "\\u003c")


def script(*more: str) -> str:
    """A page's scripts as one. `COSTS` is all that they know of costs, in the order of a table's columns."""
    costs = {
        cost.name: {"heading": cost.heading or cost.name, "unit": cost.unit, "column": cost.column}
        for cost in (*table_costs(), *COSTS.values())
    }
    parts = (asset(f"{name}.js") for name in (*_SCRIPTS, *more))
    return "\n".join(['"use strict";', f"const COSTS = {_as_script(costs)};", *parts])


def _open_variants(section: Section) -> list[str]:
    """Those with several points, which as the baseline give one at each."""
    counts = Counter(name for group in section.groups for name in group.variants)
    return sorted(name for name, count in counts.items() if count > 1)


def _group_data(section: Section, group: SeedGroup, colour: str) -> dict[str, Any]:
    """What its row has beside the table's text."""
    names, baseline = [*section.metrics.values(), *section.costs], section.baseline_of(group)
    savings = {cost: group.saving(baseline, cost) for cost in section.costs} if baseline else {}
    return {
        "id": group.id,
        "label": group.label,
        "colour": colour,
        "rank": section.ranks.get(group.id),
        "competes": section.competes(group),
        "values": {name: found.mean for name in names if (found := group.estimate(name))},
        "savings": {cost: describe_saving(each) for cost, each in savings.items() if each},
        "runs": [[run["seed"], group.index.key(folder.path)] for folder, run in group.runs.items()],
    }


def section_data(section: Section, cost: str = "") -> dict[str, Any]:
    """`cost` is the one whose saving the conclusion states."""
    colours, found = charts.coloured_groups(section), conclude(section, cost)
    shared = shared_settings([used_settings(group.first) for group in section.groups])
    return {
        "title": section.title,
        "study": section.study,
        "conclusion": found.text,
        **asdict(found),
        # It matters only to verdicts, and to the choice of the cheapest setting.
        "within": section.within if section.baselines.by_group or found.costs else None,
        "ranked_by": section.ranked_by,
        "rankings": _rankings(section),
        "metrics": section.metrics,
        "groups": [_group_data(section, each, colours.get(each.id, charts.GREY)) for each in section.groups],
        "variants": _open_variants(section),
        "results": asdict(results_table(section)),
        "settings": asdict(settings_table(section)),
        # They have no column, but a filter may name them.
        "shared_settings": {key: readable.setting(each) for key, each in shared.items() if each is not None},
        "basis": section_basis(section),
        "notes": section_notes(section),
        "chart_note": chart_note(section),
        "remarks": section_remarks(section),
        "curves": charts.curves(section),
        "tradeoffs": charts.tradeoffs(section),
        "labels": charts.label_chart(section),
        "traffic": charts.traffic_charts(section),
        "effects": effects_data(section),
    }


def _rankings(section: Section) -> list[str]:
    leader, costs = section.groups[0], (cost.name for cost in section.plotted_costs)
    others = filter(leader.estimate, ("val/top1", "val/top5", "val/balanced_top1", "val/loss", *costs))
    return list(dict.fromkeys([leader.first["metric"], section.ranked_by, *others]))


def report_page(title: str, data: dict[str, Any]) -> str:
    """Everything is inside it, and its policy forbids fetching anything."""
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:">
<title>{html.escape(title)} · bitmill report</title>
<style>{asset("style.css")}</style>
<link rel="icon" href="data:,">
<header><span class="brand">bitmill</span><span class="place">{html.escape(title)}</span></header>
<main id="view"></main>
<script>{asset("plotly.js")}</script>
<script>{script()}</script>
<script>const report = {_as_script(data)}; mount(() => comparisonView(report));</script>
</html>
"""
