"""Text with a row on each line, whose cells are divided by a separator or by spaces."""

import csv
import re
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path

from bitmill.config.errors import Origin
from bitmill.config.yaml_text import decode_text
from bitmill.data.listings.reading import once
from bitmill.data.listings.scan import has_image_ending
from bitmill.data.tables.finder import ImageFinder

SAMPLED_ROWS = 20
_QUOTED_CELL = re.compile(r'(?<![^,;\t\r\n])"(?:[^"]++|"")*+"(?![^,;\t\r\n])')
_SEPARATOR_NOTE = re.compile(r'\s*"?sep=.?"?\s*', re.IGNORECASE)
"""Excel's."""

Splitter = Callable[[str], list[str]]
Rows = dict[int, list[str]]


def read_rows(file: Path, find: ImageFinder, has_numbered_columns: bool) -> tuple[Rows, Rows]:
    """By line, the rows and the comments."""
    lines = once(read_lines, file)
    plain = (line for line in lines.values() if line[0] != "#" or _starts_with_file(line, find))
    sample = list(islice(plain, SAMPLED_ROWS))
    marked = list(islice((line for line in lines.values() if line[0] == "#"), SAMPLED_ROWS))
    # All classes may start with `#`.
    split = _best_splitter(sample if len(sample) > 1 else sample + marked, find, has_numbered_columns)
    return _without_comments(once(_cells, file, split), lines, find)


def read_text(file: Path) -> str:
    return decode_text(file.read_bytes(), Origin(str(file), file.parent))


def read_lines(file: Path) -> dict[int, str]:
    text = read_text(file)
    if file.suffix.lower() in (".csv", ".tsv"):  # A cell may have several lines, and is still in one row.
        text = _QUOTED_CELL.sub(lambda cell: " ".join(cell[0].splitlines()), text)
    return {
        number: line
        for number, line in enumerate(text.splitlines(), 1)
        if line.strip(" \t,;") and not _SEPARATOR_NOTE.fullmatch(line)
    }


def _cells(file: Path, split: Splitter) -> Rows:
    return {number: split(line) for number, line in once(read_lines, file).items()}


def _starts_with_file(line: str, find: ImageFinder) -> bool:
    return any(find(line[: gap.start()]) for gap in re.finditer(r"[\s;,]", line))


def _without_comments(rows: Rows, lines: dict[int, str], find: ImageFinder) -> tuple[Rows, Rows]:
    """A line that starts with `#` is a row if that is how its file or its class starts, as in `#1 grade`."""
    marked = {
        number for number, line in lines.items() if line[0] == "#" and not _starts_with_file(line, find)
    }
    if not marked:
        return rows, {}
    plain = [cells for number, cells in rows.items() if number not in marked]
    found = [
        (place, cell) for cells in plain[:SAMPLED_ROWS] for place, cell in enumerate(cells) if find(cell)
    ]
    places = {place for place, cell in found if not cell.isdigit()} or {place for place, _ in found}
    firsts = {cells[0] for cells in plain}
    are_counted = (
        len(plain) > 2 and len(firsts) == len(plain) and all(each[0].isdigit() for each in plain[1:])
    )

    def is_row(cells: list[str]) -> bool:
        first = cells[0][1:]
        is_commented_out = first[:1] in ("", " ", "#") or first in firsts or (are_counted and first.isdigit())
        paths = [cell for place, cell in enumerate(cells) if place and (place in places or not places)]
        if is_commented_out or 0 in places or has_image_ending(first):
            return False
        return any(has_image_ending(cell) or find(cell) for cell in paths)

    comments = {number: rows[number] for number in sorted(marked) if not is_row(rows[number])}
    return {line: cells for line, cells in rows.items() if line not in comments}, comments


def _at_separator(separator: str, line: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:
        return [line]


def _at_space(split: Callable[[str, None, int], list[str]], most: int, line: str) -> list[str]:
    return [cell.strip('"') for cell in split(line.strip(), None, most)]


_AT_EVERY_SPACE = partial(_at_space, str.split, -1)
_SPLITTERS: list[Splitter] = [
    *(partial(_at_separator, separator) for separator in "\t;,"),
    _AT_EVERY_SPACE,
    partial(_at_space, str.rsplit, 1),
    partial(_at_space, str.split, 1),
    partial(_at_separator, "|"),
]


def _best_splitter(lines: list[str], find: ImageFinder, at_every_space: bool) -> Splitter:
    """The one under which most lines name a file or, if none does, have several cells."""

    def merit(split: Splitter) -> tuple[int, int, int]:
        rows = [cells for cells in map(split, lines) if len(cells) > 1]
        found = [cells for cells in rows if any(map(find, cells))]
        rows = rows[max(rows.index(found[0]) - 1, 0) :] if found else rows  # A title has spaces too.
        # A bare number may be the id of a file by chance.
        return (
            len(found),
            sum(any("." in cell and find(cell) for cell in cells) for cells in found),
            len(rows),
        )

    splitters = [each for each in _SPLITTERS if at_every_space or each is not _AT_EVERY_SPACE]
    best = max(splitters, key=merit)
    # A list of files alone may have spaces in their names.
    return splitters[0] if not merit(best)[0] and any(map(find, lines)) else best
