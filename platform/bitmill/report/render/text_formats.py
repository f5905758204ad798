"""Markdown, CSV and LaTeX. Whatever a user wrote stays text in each."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from typing import Any

from bitmill import readable
from bitmill.report.analysis.comparison import Section
from bitmill.report.analysis.groups import SeedGroup
from bitmill.report.analysis.label_costs import INHERITED, MONITORING
from bitmill.report.analysis.names import differing_keys
from bitmill.report.analysis.targets import seeds_at_target
from bitmill.report.render.conclusion import conclude, saving
from bitmill.report.render.search_view import SearchText
from bitmill.report.render.table import Table, costs_of, grouped_remarks, results_table, settings_table
from bitmill.runs.folder import COSTS, LATENCY, TARGET_COSTS
from bitmill.stats.seeds import Estimate

_OF_THE_SECTION = ("section", "metric", "comparisons", "within", "is_provisional")
_LATEX = {
    **{letter: f"\\{letter}" for letter in "&%$#_{}"},
    **{letter: f"{{{letter}}}" for letter in "[]*`'-"},  # These would join what comes before them.
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
}


def _one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f\x85\u2028\u2029]+", " ", text)


def _markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$@#!]|:(?=//))", r"\\\1", _one_line(text))


def _markdown_table(table: Table) -> str:
    rule = ["---:" if is_numeric else "---" for is_numeric in table.is_numeric]
    header, *rows = ([_markdown_text(cell) for cell in row] for row in (table.headers, *table.rows))
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def as_markdown(sections: list[Section], unreadable: list[str], searches: Sequence[SearchText] = ()) -> str:
    def blocks() -> Iterator[str]:
        for search in searches:
            yield f"## {_markdown_text(search.title)}"
            yield _markdown_text(search.conclusion)
            yield _markdown_table(search.results)
            yield "\n".join(f"- {_markdown_text(each)}" for each in (*search.notes, *search.remarks))
        for section in sections:
            yield f"## {_markdown_text(section.title)}"
            yield _markdown_text(conclude(section).text)
            yield _markdown_table(results_table(section))
            yield "\n".join(
                f"- {_markdown_text(each)}" for each in (*section.notes(), *grouped_remarks(section))
            )
            if (settings := settings_table(section)).rows:
                yield _markdown_table(settings)
        yield from map(_markdown_text, unreadable)

    return "\n\n".join(blocks()) + "\n"


def _latex_text(text: str) -> str:
    return "".join(_LATEX.get(letter, letter) for letter in _one_line(text))


def as_latex(sections: list[Section], unreadable: list[str], searches: Sequence[SearchText] = ()) -> str:
    def cell(text: str, is_numeric: bool) -> str:
        is_negative = is_numeric and re.match(r"-\d", text)
        return f"$-${_latex_text(text[1:])}" if is_negative else _latex_text(text)

    def lines() -> Iterator[str]:
        yield r"% Needs \usepackage{booktabs}. For a narrow page, drop columns or use \resizebox."
        yield from (f"% {_one_line(each)}" for each in unreadable)
        tables = [
            (each.results, [each.title, each.conclusion, *each.notes, *each.remarks]) for each in searches
        ]
        tables += [(results_table(each), [each.title, *each.notes()]) for each in sections]
        for table, comments in tables:
            header, *rows = (
                " & ".join(map(cell, row, table.is_numeric)) + r" \\" for row in (table.headers, *table.rows)
            )
            yield from (f"% {_one_line(each)}" for each in comments)
            yield rf"\begin{{tabular}}{{{''.join('r' if each else 'l' for each in table.is_numeric)}}}"
            yield from (r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", "")

    return "\n".join(lines())


def records(section: Section) -> list[dict[str, Any]]:
    """A flat row of unrounded values for each group."""
    fronts = {cost: {group.id for group in section.front(cost)} for cost in section.plotted_costs}
    target_costs = TARGET_COSTS if section.targets else ()
    costs = dict.fromkeys([*(cost for cost in COSTS if cost != LATENCY), *target_costs, *costs_of(section)])
    keys = differing_keys([group.first["settings"] for group in section.groups])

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
        for split, metric in (("val", section.metric), ("test", section.test_metric)):
            found, name = section.difference(group, metric), f"{split}_difference"
            row |= spread(split, group.estimate(metric)) | spread(name, found.over_seeds if found else None)
            row[f"{split}_verdict"] = section.verdict(group, metric)
            intervals |= shown(split, group.shown(metric)) | shown(name, found.shown if found else None)
            intervals[f"{split}_lower_bound"] = section.lower_bound(group, metric)
        paired = section.difference(group, section.metric)
        baseline = section.baseline_of(group)
        row |= {"pairs": paired and paired.over_seeds.count, "baseline": baseline and baseline.label}
        if target_costs:
            row["target"] = group.target or None
            row["met_target"] = seeds_at_target(group.runs.values()) if group.target else None
        for cost in costs:
            row |= spread(cost, group.estimate(cost))
        row |= {name: (used := group.estimate(name)) and used.mean for name in (MONITORING, INHERITED)}
        row |= {f"{cost}_front": group.id in front for cost, front in fronts.items()}
        if section.conditions:
            row["latency_conditions"] = str(section.conditions) if group.estimate(LATENCY) else None
        row |= {"machine": group.machine, "runs": " ".join(run["id"] for run in group.finished.values())}
        row |= intervals | {"is_provisional": bool(section.awaited), "val_so_far": so_far and so_far[0]}
        row |= {f"{cost}_saving": baseline and saving(group, baseline, cost) for cost in costs}
        return row | {f"settings.{key}": group.first["settings"].get(key) for key in keys}

    rows = [record(group) for group in section.groups]
    blank = dict.fromkeys(rows[0]) | {key: rows[0][key] for key in _OF_THE_SECTION}
    blank |= {"n": 0, "val_verdict": "", "test_verdict": "", "runs": ""}
    blank |= {f"{cost}_front": False for cost in fronts}
    return rows + [blank | {"label": each.label, "unfinished": each.shortfall} for each in section.unstarted]


def _csv_cell(value: Any) -> Any:
    if value is None or type(value) in (int, float):
        return value
    text = _one_line(readable.setting(value))
    # A spreadsheet would run it as a formula, also after a semicolon where that separates cells.
    return re.sub(r"(^|;)(?=[\s\"]*[=+\-@])", r"\1'", text)


def as_csv(sections: list[Section]) -> str:
    rows = [row for section in sections for row in records(section)]
    columns, text = list(dict.fromkeys(key for row in rows for key in row)), io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_csv_cell, columns))
    writer.writerows([_csv_cell(row.get(key)) for key in columns] for row in rows)
    return text.getvalue()
