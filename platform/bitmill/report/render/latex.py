"""`table.tex`: figures in the cells, and words as marks and notes below them."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from bitmill.costs import COSTS
from bitmill.report.render.latex_layout import LINE_EMS, PAGE_LINES, Layout
from bitmill.report.render.latex_text import LETTER_MACRO, latex_text, width
from bitmill.report.render.marked_table import Legend, MarkedTable
from bitmill.report.render.text_formats import one_line

_ON_THE_NAME = {"compared with": "compared with {}", "target": "target {}", "note": "{}"}
"""The columns that become marks on a row's name, each with its remark."""
_WIDEST_WORDS = 8
"""In ems. A cell with more words becomes a mark."""
_WIDEST_IN_PROSE = 15
_IN_WORDS = re.compile(r"(\S+) (by epoch \d+)|()(not comparable)")
_ADVICE = re.compile(r"(?<=\.) (?=[^.]*(?<!\S)(--\w|bitmill )).*")
"""From the first sentence on that names an option or a command."""


def as_latex(report: dict[str, Any]) -> str:
    """It holds no float, so it may stand inside one, or run over several pages."""
    lines = list(_comments(report["unreadable"]))
    for part in report["searches"]:
        notes = part["conclusion"], *part["notes"], *part["remarks"]
        lines += _block(part["title"], _marked(part["results"]), notes)
    for part in report["sections"]:
        lines += _comments([part["conclusion"], *part["remarks"]])
        lines += _block(part["title"], _marked(_one_difference(part["results"])), part["notes"])
    return _file(lines)


def grids_as_latex(report: dict[str, Any]) -> str:
    lines = list(_comments([*report["grid_notes"], *report["unreadable"]]))
    for grid in report["grids"]:
        layout = Layout(grid["table"], 1, above=grid["column_key"])
        caption = f"{grid['caption']} Runs: {grid['title']}."
        below = [*grid["table"]["legend"].values(), *grid["notes"]]
        # A float cannot be longer than a page.
        is_float = layout.lines + 1.5 * sum(map(width, [caption, *below])) / LINE_EMS < PAGE_LINES + 8
        lines += _comments(grid["remarks"])
        lines.append(
            r"\begin{table}[htbp]"
            if is_float
            else r"\begin{center}\expandafter\def\csname @captype\endcsname{table}"
        )
        short = latex_text(grid["caption"].partition(" by ")[0])
        lines.append(rf"\caption[{{{short}}}]{{\raggedright {_prose(caption)}}}")
        lines += [r"\medskip\nopagebreak\centering\footnotesize", *layout.tabulars()]
        lines += [*_notes(grid["table"], grid["notes"]), r"\end{table}" if is_float else r"\end{center}", ""]
    return _file(lines)


def _file(lines: list[str]) -> str:
    macro = [f"{LETTER_MACRO}%"] * any(r"\bitmillletter" in line for line in lines)
    return "\n".join(
        [r"% Needs \usepackage{booktabs}, and a line as wide as the article class's.", *macro, *lines]
    )


def _comments(texts: Iterable[str]) -> Iterator[str]:
    return (f"% {one_line(each)}" for each in texts)


def _prose(text: str) -> str:
    return re.sub(r"(?<!\S)'(?=\w)", "`", latex_text(text, _WIDEST_IN_PROSE))


def _block(title: str, table: MarkedTable, notes: Iterable[str]) -> Iterator[str]:
    headers = table["headers"]
    costs = (place for place, header in enumerate(headers) if header in COSTS or header == "met target")
    yield r"\begin{center}\footnotesize"
    yield rf"\textbf{{{_prose(title)}}}\par\nopagebreak\smallskip"
    yield from Layout(table, table["is_numeric"].index(False) + 1, next(costs, 0)).tabulars()
    yield from (*_notes(table, notes), r"\end{center}", "")


def _notes(table: MarkedTable, notes: Iterable[str]) -> Iterator[str]:
    """What a note advises the user is no part of a paper, and stays as a comment."""
    yield r"\raggedright"
    for mark, remark in table["legend"].items():
        yield rf"\textsuperscript{{{mark}}}\,{_prose(remark)}.\quad"
    yield r"\par\smallskip"
    for note in notes:
        if (printed := _ADVICE.sub("", note)) != note:
            yield from _comments([note])
        yield _prose(printed)
    yield r"\par"


def _one_difference(results: dict[str, Any]) -> dict[str, Any]:
    """Where the test has a difference for every row that validation has one for, it alone is printed."""
    rows = [dict(zip(results["headers"], row, strict=True)) for row in results["rows"]]
    is_needed = any(row.get("val difference") and not row.get("test difference") for row in rows)
    kept = [
        place
        for place, header in enumerate(results["headers"])
        if is_needed or header not in ("val difference", "val verdict")
    ]
    headers, kinds, *cells = (
        [line[place] for place in kept]
        for line in (results["headers"], results["is_numeric"], *results["rows"])
    )
    return {"headers": headers, "is_numeric": kinds, "rows": cells}


def _has_difference(headers: list[str], texts: list[str]) -> bool:
    return any(text for header, text in zip(headers, texts, strict=True) if header.endswith(" difference"))


def _marked(results: dict[str, Any]) -> MarkedTable:
    """A verdict marks the difference before it. Columns that are left empty go."""
    headers, kinds, legend = results["headers"], results["is_numeric"], Legend()
    name = kinds.index(False)
    rows = []
    for texts in results["rows"]:
        cells: dict[int, tuple[str, list[str]]] = {}
        for place, (header, text) in enumerate(zip(headers, texts, strict=True)):
            if header == "compared with" and not _has_difference(headers, texts):
                continue
            if header in _ON_THE_NAME:
                said = text.split(", ") if header == "note" else [text]
                cells[name][1].extend(_ON_THE_NAME[header].format(each) for each in said if each)
            elif header.endswith(" verdict"):
                figure = cells[place - 1][0]
                cells[place - 1] = (text, []) if text == "baseline" else (figure, [text] * bool(text))
            elif place != name and (found := _IN_WORDS.fullmatch(text)):
                cells[place] = found[1] or "", [found[2] or found[4]]
            elif place != name and not kinds[place] and width(text) > _WIDEST_WORDS:
                cells[place] = "", [text]
            else:
                cells[place] = text, []
        rows.append(
            {
                place: legend.cell(text or "\N{EN DASH}" * bool(said), said)
                for place, (text, said) in cells.items()
            }
        )
    kept = [place for place in rows[0] if place <= name or any(row[place]["text"] for row in rows)]
    return legend.table(
        [headers[place] for place in kept],
        [kinds[place] for place in kept],
        [[row[place] for place in kept] for row in rows],
    )
