"""The sheet of unlabelled test photos on which two models disagree. It does not tell which said what.

A row's code holds the hash of its photo, so a label follows that photo, and never passes to another file.
"""

import logging
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bitmill.config.errors import InputError, Origin, shorten, suggest
from bitmill.data.cache import short_hash, stamp
from bitmill.data.images import ImageData
from bitmill.data.listings.scan import Listing, class_name
from bitmill.data.listings.spellings import missing_among, spelling_key
from bitmill.data.photos.unlabelled_test import UnlabelledTest, decoded
from bitmill.data.source import reading_files
from bitmill.data.tables.page_saves import take_saved
from bitmill.data.tables.sheets import CODE, csv_bytes, read_sheet, save
from bitmill.data.tables.twins import read_latest, twins_of
from bitmill.labels.page import Questions, page_files, pictures_of
from bitmill.labels.sheet import FIRST_ROW, path_cell

NO_CLASS = "none of these"
"""Not `none`, which programs write for a blank."""

_COLUMNS = ("path", "label", "code")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Row:
    path: str
    label: str = ""
    """As it was typed."""
    meaning: int | str | None = None
    """A class's index, or -1 for none of them. Text if it is no class, and None if it is no label."""
    line: int = 0


_Rows = dict[int, _Row]
"""By the hash of the photo."""


def read_labels(sheet: Path, photos: UnlabelledTest, classes: Sequence[str]) -> dict[int, int]:
    """By place in `photos`, the index of its class, or -1 if it shows none of them."""
    with reading_files():
        take_saved(sheet)
    file, sheets = _read_all(sheet, photos, classes)
    places = {content: place for place, content in enumerate(photos.hashes.tolist())}
    labels, unused = {}, []
    for content, row in sheets.get(file, {}).items():
        if row.meaning is None:
            continue
        if content not in places:
            unused.append(row.path)
        elif isinstance(row.meaning, int):
            labels[places[content]] = row.meaning
        else:
            problem = f"row {row.line} has the label '{shorten(row.label)}', which is no class."
            hint = suggest(row.label, [*classes, NO_CLASS])
            raise InputError(f"{problem} {hint}", origin=Origin(str(file), file.parent, row.line))
    if unused:
        problem = "%s: %s labels are not used, as their photos are changed, gone or left out. One is %s."
        log.warning(problem, file, f"{len(unused):,}", unused[0])
    return labels


def write_sheet(sheet: Path, photos: UnlabelledTest, wanted: Sequence[int], data: ImageData) -> Path:
    """Lists the `wanted` places in `photos` beside all that has a label so far. Returns the sheet's page."""
    hashes = photos.hashes.tolist()
    pictures = pictures_of(
        wanted, lambda place, framing: decoded(photos, place, framing)[0], data.test.framing
    )
    picture_of = {hashes[place]: each for place, each in zip(wanted, pictures, strict=True)}
    state = _state(sheet)
    file, sheets = _read_all(sheet, photos, data.classes)
    latest, present = sheets.get(file, {}), dict(zip(hashes, photos.paths, strict=True))
    rows = {content: _Row("") for content in picture_of} | {
        key: row for key, row in latest.items() if row.label
    }
    for content in rows.keys() & present.keys():
        rows[content] = replace(rows[content], path=_cell(present[content], sheet))
    # Whoever works on in an open file still finds each photo in the row that the page names.
    order = (
        latest if latest.keys() == rows.keys() else sorted(rows, key=lambda key: (bool(rows[key].label), key))
    )
    rows = {content: replace(rows[content], line=line) for line, content in enumerate(order, FIRST_ROW)}
    files = {}
    if sheet in sheets and _cells(sheets[sheet]) == _cells(rows):
        rows = sheets[sheet]
    else:
        files[sheet] = csv_bytes([_COLUMNS, *_cells(rows)])
    questions = Questions(
        table=[_COLUMNS, *_cells(rows)],
        pictures={
            place: (row.line, picture_of[content])
            for place, (content, row) in enumerate(rows.items(), 1)
            if content in picture_of
        },
        classes=data.classes,
        commands=_own_command(),
        columns=_COLUMNS,
        key="code",
        no_class=NO_CLASS,
    )
    files |= page_files(sheet, questions)

    def require_unedited() -> None:
        if _state(sheet) != state:
            raise InputError(f"{sheet} was saved just now, and is left as it is. Run the command again.")

    save(sheet, files, guard=require_unedited)
    return sheet.with_suffix(".html")


def _own_command() -> list[list[str]]:
    """To be repeated. There is none if a program of the user's called the search."""
    is_ours = re.search(r"(^|/)bitmill(/__main__\.py)?$", sys.argv[0])
    return [["bitmill", *sys.argv[1:]]] if is_ours else []


def _state(sheet: Path) -> str:
    return stamp([*map(str, (sheet, *twins_of(sheet)))])


def _cell(path: str, sheet: Path) -> str:
    return "".join(each if each.isprintable() else "?" for each in path_cell(path, sheet)).strip()


def _cells(rows: _Rows) -> list[tuple[str, str, str]]:
    return [(row.path, row.label, _code(content, row.path)) for content, row in rows.items()]


def _code(content: int, path: str) -> str:
    """Its end ties it to the file's name, unless that has letters which a spreadsheet may not keep."""
    name = re.split(r"[/\\]", path)[-1]
    check = short_hash((content, spelling_key(name) if name.isascii() else ""))
    return f"p{content:016x}{check[:4]}"  # Without the letter, some would be read as numbers.


def _read_all(sheet: Path, photos: UnlabelledTest, classes: Sequence[str]) -> tuple[Path, dict[Path, _Rows]]:
    """The sheet and any workbook beside it, after the one of them that has the latest labels."""
    with reading_files():
        sheets = {file: _read(file, classes) for file in (sheet, *twins_of(sheet)) if file.exists()}
    paths = dict(zip(photos.hashes.tolist(), photos.paths, strict=True))

    def listing(file: Path) -> Listing:
        rows = {content: row for content, row in sheets[file].items() if row.meaning is not None}
        names = [paths.get(content, f"p{content:016x}") for content in rows]
        return Listing(file, names, [str(row.meaning) for row in rows.values()])

    return read_latest(next(iter(sheets)), listing).origin if sheets else sheet, sheets


def _read(file: Path, classes: Sequence[str]) -> _Rows:
    table = read_sheet(file, _COLUMNS)
    rows: _Rows = {}
    columns = (table.column(table.headings.index(name)) for name in _COLUMNS)
    for line, path, label, code in zip(table.rows, *columns, strict=True):
        row = _Row(path, label, _meaning(label, classes), line)
        content = int(match[1], 16) if (match := CODE.fullmatch(code)) else 0
        if code.lower() not in (_code(content, path), _code(content, "")):
            if row.meaning is None or table.rows[line] == table.header:
                continue
            problem = f"row {line} lacks the code that '{shorten(path)}' was given, so its photo is unknown."
            remedy = "Undo the change, or clear its label. When you sort, select all columns."
            raise table.error(f"{problem} {remedy}", line)
        before = rows.setdefault(content, row)
        if before.meaning is None and label:
            rows[content] = row
        elif row.meaning not in (None, before.meaning):
            both = f"as '{shorten(label)}', and row {before.line} as '{shorten(before.label)}'"
            raise table.error(f"row {line} labels '{shorten(path)}' {both}. A photo has one class.", line)
    return rows


def _meaning(label: str, classes: Sequence[str]) -> int | str | None:
    name = class_name(label)
    if name in classes:
        return classes.index(name)
    key = spelling_key(re.sub(r"^(-?\d+)[.,]0+$", r"\1", name))
    alike = [place for place, each in enumerate(classes) if spelling_key(each) == key]
    if len(alike) == 1:
        return alike[0]
    if key == spelling_key(NO_CLASS):
        return -1
    return None if not key or name in missing_among([*classes, name]) else label
