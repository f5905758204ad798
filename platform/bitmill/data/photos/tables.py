"""A label file as rows of text: delimited, JSON lines or Parquet."""

import csv
import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from bitmill.config.errors import InputError, Origin, shorten
from bitmill.config.yaml_text import decode_text
from bitmill.data.photos.finder import ImageFinder
from bitmill.data.photos.parquet import read_records
from bitmill.data.photos.reading import once

LIST_ENDINGS = (".txt", ".csv", ".tsv", ".lst", ".list", ".jsonl", ".parquet")
SAMPLED_ROWS = 20
_QUOTED_CELL = re.compile(r'(?<![^,;\t\r\n])"(?:[^"]++|"")*+"(?![^,;\t\r\n])')

Splitter = Callable[[str], list[str]]


@dataclass(frozen=True)
class Table:
    file: Path
    rows: dict[int, list[str]]
    """By line or record, counted from 1. In a text file, the header is among them."""
    header: list[str] | None = None
    class_names: dict[str, list[str]] = field(default_factory=dict)
    """By column, in the file's own order."""

    def column(self, place: int) -> list[str]:
        return [cells[place] if place < len(cells) else "" for cells in self.rows.values()]

    def error(self, problem: str, line: int | None = None) -> InputError:
        return InputError(problem, "", Origin(str(self.file), self.file.parent, line))


def read_table(file: Path, find: ImageFinder, has_numbered_columns: bool = False) -> Table:
    """Unless the user has numbered its columns, a line is split at one space at most."""
    return once(_read_table, file, find, has_numbered_columns)


def _read_table(file: Path, find: ImageFinder, has_numbered_columns: bool) -> Table:
    if file.suffix.lower() == ".parquet":
        records, names = read_records(file)
        return replace(_from_records(file, enumerate(records, 1)), class_names=names)
    text = decode_text(file.read_bytes(), Origin(str(file), file.parent))
    if file.suffix.lower() in (".csv", ".tsv"):  # A cell may have several lines, and is still in one row.
        text = _QUOTED_CELL.sub(lambda cell: " ".join(cell[0].splitlines()), text)
    lines = {number: line for number, line in enumerate(text.splitlines(), 1) if line.strip(" \t,;")}
    if file.suffix.lower() == ".jsonl":
        return _from_records(file, ((number, _record(file, number, line)) for number, line in lines.items()))

    def is_comment(line: str) -> bool:
        if re.fullmatch(r'"?sep=.?"?', line.strip(), re.IGNORECASE):  # Excel's note on the separator.
            return True
        return line[0] == "#" and not any(find(line[: gap.start()]) for gap in re.finditer(r"[\s;,]", line))

    lines = {number: line for number, line in lines.items() if not is_comment(line)}
    split = _best_splitter(list(islice(lines.values(), SAMPLED_ROWS)), find, has_numbered_columns)
    return Table(file, {number: split(line) for number, line in lines.items()})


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
        if isinstance(value, list)
        else str(value).strip()
    )


def _at_separator(separator: str, line: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:
        return [line]


def _at_space(split: Callable[[str, None, int], list[str]], most: int, line: str) -> list[str]:
    return [cell.strip('"') for cell in split(line.strip(), None, most)]


def _best_splitter(lines: list[str], find: ImageFinder, at_every_space: bool) -> Splitter:
    """The one under which most lines name a file or, if none does, have several cells."""

    def merit(split: Splitter) -> tuple[int, int, int]:
        rows = [cells for cells in map(split, lines) if len(cells) > 1]
        found = [cells for cells in rows if any(map(find, cells))]
        # A bare number may be the id of a file by chance.
        return (
            len(found),
            sum(any("." in cell and find(cell) for cell in cells) for cells in found),
            len(rows),
        )

    splitters: list[Splitter] = [partial(_at_separator, separator) for separator in "\t;,"]
    splitters += [partial(_at_space, str.split, -1)] if at_every_space else []
    splitters += [
        partial(_at_space, str.rsplit, 1),
        partial(_at_space, str.split, 1),
        partial(_at_separator, "|"),
    ]
    best = max(splitters, key=merit)
    # A list of files alone may have spaces in their names.
    return splitters[0] if not merit(best)[0] and any(map(find, lines)) else best
