"""A table for print, whose cells hold figures and short marks, and whose legend explains those."""

from collections.abc import Iterable
from string import ascii_lowercase
from typing import TypedDict


class Cell(TypedDict):
    text: str
    marks: list[str]
    is_bold: bool


class MarkedTable(TypedDict):
    headers: list[str]
    is_numeric: list[bool]
    rows: list[list[Cell]]
    legend: dict[str, str]
    """Each mark's remark."""


class Legend:
    """Gives each remark a letter, in the order of their first use."""

    def __init__(self) -> None:
        self._marks: dict[str, str] = {}

    def cell(self, text: str, remarks: Iterable[str] = (), is_bold: bool = False) -> Cell:
        marks = {self._marks.setdefault(each, _letters(len(self._marks))) for each in remarks if each}
        return Cell(text=text, marks=sorted(marks, key=lambda each: (len(each), each)), is_bold=is_bold)

    def table(self, headers: list[str], is_numeric: list[bool], rows: list[list[Cell]]) -> MarkedTable:
        legend = {mark: remark for remark, mark in self._marks.items()}
        return MarkedTable(headers=headers, is_numeric=is_numeric, rows=rows, legend=legend)


def _letters(number: int) -> str:
    """a to z, then aa."""
    more, last = divmod(number, len(ascii_lowercase))
    return (_letters(more - 1) if more else "") + ascii_lowercase[last]
