"""The comparison as a web page: its data, and the files that show it."""

import html
import json
from collections import Counter
from dataclasses import asdict
from importlib import resources
from typing import Any

from bitmill.report import charts
from bitmill.report.comparison import Section
from bitmill.report.index import Index
from bitmill.report.interval_notes import chart_note
from bitmill.report.label_curves import label_chart
from bitmill.report.table import remarks, results_table, settings_table
from bitmill.report.traffic import traffic_charts

SHARED_SCRIPTS = ("dom.js", "charts.js", "comparison.js")


def asset(name: str) -> bytes:
    if name == "plotly.js":
        return resources.files("plotly").joinpath("package_data/plotly.min.js").read_bytes()
    return resources.files("bitmill.report").joinpath("web", name).read_bytes()


def unreadable_runs(index: Index) -> list[str]:
    lost = "Without it the baseline, variants and missing seeds are unknown, so the ranking may be wrong."
    left_out = [f"Left out: {run['error']}" for run in index.runs.values() if run["status"] == "unreadable"]
    return [*(f"{problem} {lost}" for problem in index.sweep_problems), *left_out]


def _open_variants(section: Section) -> list[str]:
    """Those with several points, which as the baseline give one at each."""
    counts = Counter(name for group in section.groups for name in group.variants)
    return sorted(name for name, count in counts.items() if count > 1)


def section_data(index: Index, section: Section) -> dict[str, Any]:
    colours = charts.coloured_groups(section)
    return {
        "title": section.title,
        "metrics": {"val": section.metric, "test": section.test_metric},
        "groups": [
            {"id": each.id, "label": each.label, "colour": colours.get(each.id, charts.GREY)}
            for each in section.groups
        ],
        "baseline": section.baseline and section.baseline.id,
        "variants": _open_variants(section),
        "results": asdict(results_table(section)),
        "settings": asdict(settings_table(section)),
        "notes": section.notes(),
        "chart_note": chart_note(section),
        "remarks": remarks(section),
        "curves": charts.curves(index, section),
        "tradeoffs": charts.tradeoffs(section),
        "labels": label_chart(section),
        "traffic": traffic_charts(index, section),
    }


def report_page(title: str, data: dict[str, Any]) -> str:
    """Everything is inside it, and its policy forbids fetching anything."""
    scripts = "\n".join(f"<script>{asset(name).decode()}</script>" for name in ("plotly.js", *SHARED_SCRIPTS))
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
<header><span class="brand">bitmill</span><span class="place">{html.escape(title)}</span></header>
<main id="view"></main>
{scripts}
<script>showComparison(document.getElementById("view"), {content});</script>
</html>
"""
