"""A label file as rows of text: delimited, a spreadsheet, JSON or Parquet."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from bitmill.config.errors import InputError, Origin, shorten
from bitmill.data.listings.reading import once
from bitmill.data.tables.delimited import SAMPLED_ROWS, read_lines, read_rows, read_text
from bitmill.data.tables.finder import ImageFinder
from bitmill.data.tables.label_studio import flattened
from bitmill.data.tables.parquet import read_records, starts_with_images
from bitmill.data.tables.workbook import is_workbook, read_sheets

TEXT_ENDINGS = (".txt", ".csv", ".tsv", ".lst", ".list")
LIST_ENDINGS = (*TEXT_ENDINGS, ".jsonl", ".parquet")
_SEARCHED_ROWS = 1000
_LARGE_BYTES = 1 << 25
_HEAD_BYTES = 1 << 18


class NoImages(InputError):
    """The file is a table of something else."""


@dataclass(frozen=True)
class Table:
    file: Path
    rows: dict[int, list[str]]
    """By line or record, counted from 1. In a text file, the header is among them."""
    header: list[str] | None = None
    class_names: dict[str, list[str]] = field(default_factory=dict)
    """By column, in the file's own order."""
    comments: dict[int, list[str]] = field(default_factory=dict)
    """The lines that start with `#` and are no rows. One may be the header."""

    def column(self, place: int) -> list[str]:
        return [cells[place] if place < len(cells) else "" for cells in self.rows.values()]

    def error(self, problem: str, line: int | None = None) -> InputError:
        return InputError(problem, "", Origin(str(self.file), self.file.parent, line))


def read_table(file: Path, find: ImageFinder, has_numbered_columns: bool = False) -> Table:
    """Unless the user has numbered its columns, a line is split at one space at most."""
    ending = file.suffix.lower()
    if is_workbook(file):
        return _sheet_of_images(file, find)
    if not _starts_with_images(file, find):
        problem = f"its first rows hold no image, and name none that is under {file.parent}."
        raise NoImages(*Table(file, {}).error(problem).args)
    if ending in (".parquet", ".jsonl", ".json"):
        return once(_table_of_records, file)
    rows, comments = read_rows(file, find, has_numbered_columns)
    return Table(file, rows, comments=comments)


def _starts_with_images(file: Path, find: ImageFinder) -> bool:
    """A large table of something else is refused before it fills the memory."""
    if file.suffix.lower() == ".parquet":
        return starts_with_images(file, _SEARCHED_ROWS, find)
    if file.stat().st_size < _LARGE_BYTES:
        return True
    with file.open("rb") as stream:
        head = stream.read(_HEAD_BYTES)
    text = head.decode(json.detect_encoding(head), "replace").replace("\\/", "/")
    lines = text.splitlines()[:_SEARCHED_ROWS]
    cells = {cell.strip() for line in lines for cell in re.split(r'[\t;,|"]', line)}
    words = (each for cell in cells for each in (cell, *cell.rsplit(None, 1), *cell.split(None, 1)))
    return any(map(find, words))


def _sheet_of_images(file: Path, find: ImageFinder) -> Table:
    def merit(rows: dict[int, list[str]]) -> int:
        """A table of the classes may have numbers that are those of files."""
        cells = [cell for each in islice(rows.values(), SAMPLED_ROWS) for cell in each if find(cell)]
        return bool(cells) + any(not cell.isdigit() for cell in cells)

    sheets = once(read_sheets, file)
    merits = {name: merit(rows) for name, rows in sheets.items()}
    names = [name for name in sheets if merits[name] == max(1, *merits.values())]
    if not names:
        raise NoImages(*Table(file, {}).error(f"names no image that is under {file.parent}.").args)
    if len(names) > 1:
        problem = f"lists images on the sheets '{names[0]}' and '{names[1]}'."
        raise Table(file, {}).error(f"{problem} Put them on one, with a column for any splits, or hide one.")
    return Table(file, sheets[names[0]])


def _table_of_records(file: Path) -> Table:
    if file.suffix.lower() == ".parquet":
        records, names = read_records(file)
        return replace(_from_records(file, enumerate(records, 1)), class_names=names)
    if file.suffix.lower() == ".jsonl":
        return _from_records(
            file, ((line, _record(file, line, text)) for line, text in read_lines(file).items())
        )
    try:
        records = [record for task in json.loads(read_text(file)) for record in flattened(task)]
    except (ValueError, AttributeError, TypeError, KeyError, RecursionError):
        raise Table(file, {}).error("expected a JSON list with an object for each image.") from None
    return _from_records(file, enumerate(records, 1))


def _record(file: Path, number: int, line: str) -> dict[str, Any]:
    try:
        return dict(json.loads(line).items())
    except (ValueError, AttributeError, RecursionError):
        raise Table(file, {}).error(f"expected a JSON object, got '{shorten(line)}'.", number) from None


def _from_records(file: Path, numbered: Iterable[tuple[int, dict[str, Any]]]) -> Table:
    records = dict(numbered)
    header = list(dict.fromkeys(key for record in records.values() for key in record))
    return Table(
        file, {number: [_cell(each.get(key)) for key in header] for number, each in records.items()}, header
    )


def _cell(value: Any) -> str:
    if isinstance(value, list) and len(value) < 2:
        return _cell(value[0] if value else None)
    return (
        ""
        if value is None
        else json.dumps(value, default=str)
        if isinstance(value, list | dict)
        else str(value).strip()
    )
