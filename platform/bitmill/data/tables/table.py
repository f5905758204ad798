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
RECORD_ENDINGS = (".parquet", ".jsonl", ".json")
_SEARCHED_ROWS = 1000
_LARGE_BYTES = 1 << 25
_HEAD_BYTES = 1 << 18


class NoImages(InputError):
    """The file is a table of something else."""


@dataclass(frozen=True)
class Table:
    file: Path
    find: ImageFinder
    rows: dict[int, list[str]]
    """By line or record, counted from 1. In a text file, the header is among them."""
    header: list[str] | None = None
    class_names: dict[str, list[str]] = field(default_factory=dict)
    """By column, in the file's own order."""
    comments: dict[int, list[str]] = field(default_factory=dict)
    """The lines that start with `#` and are no rows. One may be the header."""

    @property
    def sample(self) -> list[list[str]]:
        return list(islice(self.rows.values(), SAMPLED_ROWS))

    @property
    def headings(self) -> list[str]:
        """The header's cells, `folded`."""
        return list(map(folded, self.header or ()))

    def column(self, place: int) -> list[str]:
        return [cells[place] if place < len(cells) else "" for cells in self.rows.values()]

    def error(self, problem: str, line: int | None = None, kind: type[InputError] = InputError) -> InputError:
        return kind(problem, "", Origin(str(self.file), self.file.parent, line))


def folded(cell: str) -> str:
    return re.sub(r"[ -]", "_", cell.strip().lower())


def read_table(
    file: Path, root: Path | None, has_numbered_columns: bool = False, find: ImageFinder | None = None
) -> Table:
    """Unless the user has numbered its columns, a line is split at one space at most."""
    empty = Table(file, find := find or ImageFinder(file, root), {})
    if is_workbook(file):
        return _sheet_of_images(empty)
    if not _starts_with_images(file, find):
        problem = f"its first rows hold no image, and name none that is under {file.parent}."
        raise empty.error(problem, kind=NoImages)
    if file.suffix.lower() in RECORD_ENDINGS:
        return replace(once(_table_of_records, file), find=find)
    rows, comments = read_rows(file, find, has_numbered_columns)
    return replace(empty, rows=rows, comments=comments)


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


def _sheet_of_images(empty: Table) -> Table:
    def merit(table: Table) -> int:
        """A table of the classes may have numbers that are those of files."""
        cells = [cell for each in table.sample for cell in each if table.find(cell)]
        return bool(cells) + any(not cell.isdigit() for cell in cells)

    sheets = {name: replace(empty, rows=rows) for name, rows in once(read_sheets, empty.file).items()}
    merits = {name: merit(table) for name, table in sheets.items()}
    names = [name for name in sheets if merits[name] == max(1, *merits.values())]
    if not names:
        raise empty.error(f"names no image that is under {empty.file.parent}.", kind=NoImages)
    if len(names) > 1:
        problem = f"lists images on the sheets '{names[0]}' and '{names[1]}'."
        raise empty.error(f"{problem} Put them on one, with a column for any splits, or hide one.")
    return sheets[names[0]]


def _table_of_records(file: Path) -> Table:
    empty = Table(file, ImageFinder(file, None), {})
    if file.suffix.lower() == ".parquet":
        records, names = read_records(file)
        return _with_records(replace(empty, class_names=names), enumerate(records, 1))
    if file.suffix.lower() == ".jsonl":
        lines = read_lines(file).items()
        return _with_records(empty, ((line, _record(empty, line, text)) for line, text in lines))
    try:
        records = [record for task in json.loads(read_text(file)) for record in flattened(task)]
    except (ValueError, AttributeError, TypeError, KeyError, RecursionError):
        raise empty.error("expected a JSON list with an object for each image.") from None
    return _with_records(empty, enumerate(records, 1))


def _record(table: Table, number: int, line: str) -> dict[str, Any]:
    try:
        return dict(json.loads(line).items())
    except (ValueError, AttributeError, RecursionError):
        raise table.error(f"expected a JSON object, got '{shorten(line)}'.", number) from None


def _with_records(empty: Table, numbered: Iterable[tuple[int, dict[str, Any]]]) -> Table:
    records = dict(numbered)
    header = list(dict.fromkeys(key for record in records.values() for key in record))
    rows = {number: [_cell(each.get(key)) for key in header] for number, each in records.items()}
    return replace(empty, rows=rows, header=header)


def _cell(value: Any) -> str:
    if isinstance(value, list) and len(value) < 2:
        return _cell(value[0] if value else None)
    if isinstance(value, list | dict):
        return json.dumps(value, default=str)
    return "" if value is None else str(value).strip()
