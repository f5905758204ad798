"""Markdown and CSV. Whatever a user wrote stays text in both."""

import csv
import io
import re
from collections.abc import Iterable
from typing import Any

from bitmill import readable
from bitmill.costs import COSTS
from bitmill.report.analysis.groups import SeedGroup
from bitmill.report.analysis.names import differing_keys
from bitmill.report.analysis.run_costs import seeds_at_target, target_costs
from bitmill.report.analysis.section import Section
from bitmill.report.render.cost_notes import INHERITED, MONITORING
from bitmill.report.render.grid_table import headers_with_key
from bitmill.report.render.marked_table import Cell
from bitmill.report.render.source_scores import source_means
from bitmill.stats.seeds import Estimate

_OF_THE_SECTION = ("section", "metric", "comparisons", "within", "is_provisional")


def one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f\x85\u2028\u2029]+", " ", text)


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$@#!]|:(?=//))", r"\\\1", one_line(text))


def _markdown_rows(headers: Iterable[str], is_numeric: list[bool], rows: Iterable[Iterable[str]]) -> str:
    rule = ["---:" if each else "---" for each in is_numeric]
    return "\n".join(f"| {' | '.join(row)} |" for row in (headers, rule, *rows))


def markdown_table(table: dict[str, Any]) -> str:
    headers, *rows = (map(markdown_text, row) for row in (table["headers"], *table["rows"]))
    return _markdown_rows(headers, table["is_numeric"], rows)


def as_markdown(report: dict[str, Any]) -> str:
    """From the `searches`, `sections` and `unreadable` that the terminal shows."""
    blocks = []
    for part in (*report["searches"], *report["sections"]):
        blocks += [
            f"## {markdown_text(part['title'])}",
            markdown_text(part["conclusion"]),
            markdown_table(part["results"]),
            "\n".join(f"- {markdown_text(each)}" for each in (*part["notes"], *part["remarks"])),
        ]
        if "settings" in part and part["settings"]["rows"]:
            blocks.append(markdown_table(part["settings"]))
    return "\n\n".join([*blocks, *map(markdown_text, report["unreadable"])]) + "\n"


def grids_as_markdown(report: dict[str, Any]) -> str:
    def cell(own: Cell) -> str:
        text, marks = markdown_text(own["text"]), ",".join(own["marks"])
        return (f"**{text}**" if own["is_bold"] else text) + f"<sup>{marks}</sup>" * bool(marks)

    blocks = []
    for grid in report["grids"]:
        table = grid["table"]
        headers, rows = map(markdown_text, headers_with_key(grid)), (map(cell, row) for row in table["rows"])
        notes = [f"<sup>{mark}</sup> {markdown_text(remark)}" for mark, remark in table["legend"].items()]
        notes += map(markdown_text, (*grid["notes"], *grid["remarks"]))
        blocks += [
            f"## {markdown_text(grid['title'])}",
            markdown_text(grid["caption"]),
            _markdown_rows(headers, table["is_numeric"], rows),
            "\n".join(f"- {each}" for each in notes),
        ]
    blocks += map(markdown_text, (*report["grid_notes"], *report["unreadable"]))
    return "\n\n".join(filter(None, blocks)) + "\n"


def records(section: Section) -> list[dict[str, Any]]:
    """A flat row of unrounded values for each group."""
    fronts = {cost.name: {group.id for group in section.front(cost)} for cost in section.plotted_costs}
    counted = (name for name, cost in COSTS.items() if not (cost.measure or cost.until_target))
    costs = dict.fromkeys([*counted, *(target_costs() if section.targets else ()), *section.costs])
    keys = differing_keys([group.settings for group in section.groups])

    def spread(name: str, value: Estimate | None) -> dict[str, Any]:
        return {name: value and value.mean, f"{name}_margin": value and value.margin}

    def shown(name: str, value: Estimate | None) -> dict[str, Any]:
        if value is None or value.margin is None:
            return {f"{name}_shown_margin": None, f"{name}_covers": None}
        covers = "seeds and images" if value.covers_images else "seeds"
        return {f"{name}_shown_margin": value.margin, f"{name}_covers": covers}

    def record(group: SeedGroup) -> dict[str, Any]:
        row: dict[str, Any] = {
            "section": section.title,
            "rank": section.ranks.get(group.id),
            "label": group.label,
            "metric": section.metric,
        }
        row |= {"n": len(group.finished), "unfinished": group.shortfall()}
        so_far = group.score_so_far(section.metric)
        # `_margin` is over seeds alone, whatever the table shows, since scripts rely on that.
        intervals: dict[str, Any] = {"comparisons": section.comparisons, "within": section.within}
        for split, metric in section.metrics.items():
            found, name = section.difference(group, metric), f"{split}_difference"
            row |= spread(split, group.estimate(metric)) | spread(name, found.over_seeds if found else None)
            row[f"{split}_verdict"] = section.verdict(group, metric)
            intervals |= shown(split, group.shown(metric)) | shown(name, found.shown if found else None)
            intervals[f"{split}_lower_bound"] = section.lower_bound(group, metric)
        paired = section.difference(group, section.metric)
        baseline = section.baseline_of(group)
        row |= {"pairs": paired and paired.over_seeds.count, "baseline": baseline and baseline.label}
        if section.targets:
            row["target"] = group.target or None
            row["met_target"] = seeds_at_target(group.runs.values()) if group.target else None
        for cost in costs:
            row |= spread(cost, group.estimate(cost))
        row |= {name: (used := group.estimate(name)) and used.mean for name in (MONITORING, INHERITED)}
        row |= {f"{cost}_front": group.id in front for cost, front in fronts.items()}
        for name, conditions in section.conditions.items():
            if COSTS[name].hardware:
                text = str(conditions) if group.estimate(name) else None
                row[f"{COSTS[name].title.lower()}_conditions"] = text
        row |= {"machine": group.machine, "runs": " ".join(run["id"] for run in group.finished.values())}
        row |= intervals | {"is_provisional": bool(section.awaited), "val_so_far": so_far and so_far[0]}
        row |= {f"{cost}_saving": baseline and group.saving(baseline, cost) for cost in costs}
        for split in section.metrics:
            row |= {f"{split}_{title}": mean for title, mean in source_means(group, split).items()}
        return row | {f"settings.{key}": group.settings.get(key) for key in keys}

    rows = [record(group) for group in section.groups]
    blank = dict.fromkeys(rows[0]) | {key: rows[0][key] for key in _OF_THE_SECTION}
    blank |= {"n": 0, "val_verdict": "", "test_verdict": "", "runs": ""}
    blank |= {f"{cost}_front": False for cost in fronts}
    return rows + [blank | {"label": each.label, "unfinished": each.shortfall} for each in section.unstarted]


def _csv_cell(value: Any) -> Any:
    if value is None or type(value) in (int, float):
        return value
    text = one_line(readable.setting(value))
    # A spreadsheet would run it as a formula, also after a semicolon where that separates cells.
    return re.sub(r"(^|;)(?=[\s\"]*[=+\-@])", r"\1'", text)


def as_csv(rows: list[dict[str, Any]]) -> str:
    columns, text = list(dict.fromkeys(key for row in rows for key in row)), io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_csv_cell, columns))
    writer.writerows([_csv_cell(row.get(key)) for key in columns] for row in rows)
    return text.getvalue()
