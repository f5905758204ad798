"""A marked table as tabulars that fit the text of an article page, with no package but booktabs.

Columns and rows that do not fit go into further tabulars, which repeat the names and the headers.
"""

import math
import re
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass

from bitmill.report.render.latex_text import latex_text, pieces, width
from bitmill.report.render.marked_table import Cell, MarkedTable

LINE_EMS = 38.5
"""The article class's line at 10, 11 or 12 points, in ems of \\footnotesize."""
PAGE_LINES = 36
_SIGNS = {"-": "$-$", "~": r"$\sim$"}
_GAP, _BOLD, _MARK = 0.8, 1.16, 0.85
_NARROWEST_NAMES, _WIDEST_HEADER_WORD, _WIDEST_HEADER = 10.0, 7.5, 9.0


def _marks(cell: Cell) -> str:
    return rf"\textsuperscript{{{','.join(cell['marks'])}}}" if cell["marks"] else ""


def _marks_width(cell: Cell) -> float:
    return _MARK * width(",".join(cell["marks"]))


def _lines(text_width: float, room: float) -> int:
    """Ragged lines are not full."""
    return 1 if text_width <= room else math.ceil(1.3 * text_width / room)


@dataclass
class _Column:
    header: str
    is_numeric: bool
    cells: list[Cell]

    def __post_init__(self) -> None:
        words = (piece for word in self.header.split() for piece in pieces(word, _WIDEST_HEADER_WORD))
        header = max([min(width(self.header) / 2, _WIDEST_HEADER), *map(width, words)])
        self.margin = max((each["text"].partition(" ±")[2] for each in self.cells), key=width, default="")
        self.hanging = max(map(_marks_width, self.cells), default=0) * self.is_numeric
        """The room for marks to the right of figures, which so stay in line."""
        self.width = max([header, *map(self._width_of, self.cells)])
        self.wraps = False

    def _is_padded(self, cell: Cell) -> bool:
        """Whether it is a figure without an interval, among some that have one."""
        return bool(self.is_numeric and self.margin and re.fullmatch(r"[-+]?\d[^±]*", cell["text"]))

    def _sign(self, cell: Cell) -> str:
        is_signed = self.is_numeric and re.match(r".\d", cell["text"])
        return _SIGNS.get(cell["text"][0], "") if is_signed else ""

    def _width_of(self, cell: Cell) -> float:
        text = cell["text"] + f" ±{self.margin}" * self._is_padded(cell)
        sign = 0.5 * bool(self._sign(cell))
        return (width(text) + sign) * _BOLD ** cell["is_bold"] + _marks_width(cell) * (not self.is_numeric)

    @property
    def room(self) -> float:
        return self.width + self.hanging + _GAP

    def specification(self, is_last: bool) -> str:
        kind = "r" if self.is_numeric else f"p{{{self.width:.1f}em}}" if self.wraps else "l"
        return rf"{kind}@{{\hspace{{{self.hanging + _GAP * (not is_last):.1f}em}}}}"

    def heading(self) -> str:
        if width(self.header) <= self.width:
            return latex_text(self.header)
        text, side = latex_text(self.header, _WIDEST_HEADER_WORD), "left" if self.is_numeric else "right"
        return rf"\parbox[b]{{{self.width:.1f}em}}{{\ragged{side} {text}\strut}}"

    def text(self, row: int) -> str:
        cell = self.cells[row]
        if self.wraps:
            text = latex_text(cell["text"], self.width - 2)
            return rf"\raggedright\hangindent=1em {text}{_marks(cell)}"
        sign = self._sign(cell)
        text = sign + latex_text(cell["text"][bool(sign) :])
        text = rf"\textbf{{{text}}}" if cell["is_bold"] else text
        text += rf"\rlap{{{_marks(cell)}}}" if self.is_numeric and cell["marks"] else _marks(cell)
        return text + rf"\hphantom{{{latex_text(f' ±{self.margin}')}}}" * self._is_padded(cell)

    def lines(self, row: int) -> int:
        return _lines(self._width_of(self.cells[row]), self.width - 1) if self.wraps else 1


def _packed(columns: list[_Column], room: float) -> list[list[_Column]]:
    """In as few parts as fit, and those as even as can be."""

    def parts_of(most: int) -> list[list[_Column]]:
        parts: list[list[_Column]] = []
        for column in columns:
            if not parts or len(parts[-1]) == most or sum(each.room for each in (*parts[-1], column)) > room:
                parts.append([])
            parts[-1].append(column)
        return parts

    return min((parts_of(most) for most in range(1, len(columns) + 1)), key=len, default=[])


class _Part:
    """Columns that fit side by side. The last of the names gets the room that the others leave."""

    def __init__(self, names: list[_Column], own: list[_Column], is_first: bool) -> None:
        *before, wrapping = names
        wrapping, left = copy(wrapping), LINE_EMS - sum(each.room for each in (*before, *own))
        wrapping.wraps, wrapping.width = wrapping.width > left, min(wrapping.width, left)
        self.columns, self.own = [*before, wrapping, *own], own
        self.heights = {
            row: wrapping.lines(row)
            for row in range(len(wrapping.cells))
            if is_first or any(each.cells[row]["text"] for each in own)
        }

    @property
    def lines(self) -> int:
        header = max(_lines(width(each.header), each.width) for each in self.columns)
        return 3 + header + sum(self.heights.values())

    def _pages(self) -> list[list[int]]:
        pages: list[list[int]] = [[]]
        for row in self.heights:
            if pages[-1] and sum(self.heights[each] for each in (*pages[-1], row)) > PAGE_LINES:
                pages.append([])
            pages[-1].append(row)
        return pages

    def _spanning(self, text: str) -> str:
        room, last = sum(each.room for each in self.own) - _GAP, len(self.columns)
        first, words = last - len(self.own), latex_text(text, room)
        if width(text) > room:
            words = rf"\parbox[b]{{{room:.1f}em}}{{\centering {words}}}"
        cell = rf"\multicolumn{{{len(self.own)}}}{{@{{}}c@{{}}}}{{{words}}}"
        return " & " * first + rf"{cell} \\ \cmidrule{{{first + 1}-{last}}}"

    def tabulars(self, above: str) -> Iterator[str]:
        columns = self.columns
        kinds = "".join(each.specification(each is columns[-1]) for each in columns)
        for page in self._pages():
            yield from (rf"\begin{{tabular}}{{@{{}}{kinds}}}", r"\toprule")
            if above:
                yield self._spanning(above)
            yield " & ".join(each.heading() for each in columns) + r" \\"
            yield r"\midrule"
            yield from (" & ".join(each.text(row) for each in columns) + r" \\" for row in page)
            yield from (r"\bottomrule", r"\end{tabular}\par\medskip")


class Layout:
    def __init__(self, table: MarkedTable, names: int, divide_at: int = 0, above: str = "") -> None:
        """The first `names` columns are repeated, and the last of them may wrap.

        If the others do not fit side by side, that at `divide_at` starts a tabular. `above` spans them.
        """
        columns = [
            _Column(header, table["is_numeric"][place], [row[place] for row in table["rows"]])
            for place, header in enumerate(table["headers"])
        ]
        *before, wrapping = columns[:names]
        room = LINE_EMS - sum(each.room for each in before) - min(wrapping.width, _NARROWEST_NAMES)
        parts = _packed(columns[names:], room)
        if len(parts) > 1 and divide_at > names:
            parts = _packed(columns[names:divide_at], room) + _packed(columns[divide_at:], room)
        self._parts = [_Part(columns[:names], own, not place) for place, own in enumerate(parts or [[]])]
        self._above, self.lines = above, sum(each.lines for each in self._parts)

    def tabulars(self) -> list[str]:
        return [line for part in self._parts for line in part.tabulars(self._above)]
