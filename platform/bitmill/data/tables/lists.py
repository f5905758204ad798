"""Label files: a row for each image, with its class and perhaps its split and its user."""

import ast
import json
import logging
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from bitmill.config.errors import InputError, shorten
from bitmill.data.listings.reading import once
from bitmill.data.listings.scan import Listing, class_name
from bitmill.data.listings.spellings import PLURALS, is_missing
from bitmill.data.listings.split_names import SPLIT_BY_NAME, split_marked_by
from bitmill.data.tables.columns import UNNAMED, Columns, NamedColumns, choose_columns, read_headed
from bitmill.data.tables.label_studio import choices, own_columns
from bitmill.data.tables.page_saves import take_saved
from bitmill.data.tables.table import RECORD_ENDINGS, Table, folded
from bitmill.data.tables.twins import read_latest

_FLAGS = dict.fromkeys(("true", "yes", "1", "1.0"), True) | dict.fromkeys(("false", "no", "0", "0.0"), False)

log = logging.getLogger(__name__)


class UnclearSplit(InputError):
    """A file divides the images, so it may not be passed over."""


def read_list(
    file: Path,
    root: Path | None,
    named: NamedColumns = UNNAMED,
    needs_users: bool = False,
    is_for_training: bool = False,
) -> Listing:
    """Paths start from the list's folder, the folder named like it, or `root`, or else are looked for below.

    A file without labels, a test split without, and the blank rows of one that `is_for_training` give empty
    ones. If it `needs_users` and their column is named, every training image must have one.
    """
    once(take_saved, file)
    return read_latest(file, lambda each: _read_list(each, root, named, needs_users, is_for_training))


def _read_list(
    file: Path, root: Path | None, named: NamedColumns, needs_users: bool, is_for_training: bool
) -> Listing:
    table = read_headed(file, root, named)
    columns = choose_columns(table, named, needs_users)
    if table.header and columns.labels == (columns.width - 1,):  # Spreadsheets may drop an empty last cell.
        rows = {line: [*cells, ""][: max(len(cells), columns.width)] for line, cells in table.rows.items()}
        table = replace(table, rows=rows)
    for line, cells in table.rows.items():
        if len(cells) < columns.width or any(cells[columns.width :]) or not cells[columns.path]:
            content = "a path and a class" if columns.user is None else "a path, any class and a user"
            got = shorten(" | ".join(cells))
            raise table.error(f"expected {content} in {columns.width} cells, got '{got}'.", line)
    if is_for_training and len(columns.labels) == 1:
        table = _without_absent_blanks(table, columns)
    if own_columns(table.headings):
        table = _one_row_for_each_task(table, columns)
    splits = row_splits(table, columns)
    labels = [_label(table, columns, line) for line in table.rows]
    users = (
        None if columns.user is None else [_name(table, line, "user", columns.user) for line in table.rows]
    )
    first_line: dict[str, int] = {}
    has_labels = any(labels)
    hint = " If another column names the files, set data.path_column." * (columns.width > 2)
    for place, (line, cells) in enumerate(table.rows.items()):
        name, split = cells[columns.path], splits[place] if splits else None
        may_be_blank = split == "test" or (is_for_training and split != "val" and len(columns.labels) == 1)
        if not labels[place] and not may_be_blank and has_labels:
            raise table.error(f"expected a path and a class, and '{shorten(name)}' has no class.", line)
        if needs_users and users and is_missing(users[place]) and split in (None, "train"):
            raise table.error(f"'{shorten(name)}' has no user: its cell in data.user_column is empty.", line)
        if not (found := table.find(name, split)):
            raise table.error(f"there is no file '{shorten(name)}' under {file.parent}.{hint}", line)
        if len(found) > 1:
            raise table.error(f"'{shorten(name)}' could be {found[0]} or {found[1]}. Write its path.", line)
        if first_line.setdefault(found[0], line) != line:
            raise table.error(
                f"lists {found[0]} again, after line {first_line[found[0]]}. An image has one class.", line
            )
    if all(re.fullmatch(r"\d+( +\d+)+", label) for label in labels):
        log.warning(
            "%s has classes such as '%s'. To take one of the numbers, set data.label_column.", file, labels[0]
        )
    header = table.header[columns.labels[0]] if table.header and columns.labels else ""
    names = tuple(map(class_name, table.class_names.get(header, ())))
    return Listing(
        file, list(first_line), labels, splits, folded(header) if columns.is_guess else None, names, users
    )


def _without_absent_blanks(table: Table, columns: Columns) -> Table:
    """Whoever labels photos also deletes or moves some. No label is lost with such a row."""
    absent = {
        line: cells[columns.path]
        for line, cells in table.rows.items()
        if not cells[columns.labels[0]]
        and not any(table.find(cells[columns.path], each) for each in (None, "test"))
    }
    if not absent or len(absent) == len(table.rows):
        return table
    problem = "%s: %d rows without a label name no file, such as '%s'. They are passed over."
    log.warning(problem, table.file, len(absent), shorten(next(iter(absent.values()))))
    return replace(table, rows={line: cells for line, cells in table.rows.items() if line not in absent})


def _one_row_for_each_task(table: Table, columns: Columns) -> Table:
    """Label Studio has one for each annotator. Those who did not skip the task must agree."""
    kept: dict[str, int] = {}
    for line, cells in table.rows.items():
        before = kept.setdefault(name := cells[columns.path], line)
        old, new = (_label(table, columns, each) for each in (before, line))
        if old and new and old != new:
            problem = f"labels '{shorten(name)}' as '{new}', and line {before} as '{old}'."
            raise table.error(f"{problem} An image has one class.", line)
        kept[name] = before if old else line
    return replace(table, rows={line: table.rows[line] for line in sorted(kept.values())})


def _label(table: Table, columns: Columns, line: int) -> str:
    cells = table.rows[line]
    if len(columns.labels) > 1 and table.header:
        marked = [table.header[place] for place in columns.labels if cells[place] not in ("", "0", "0.0")]
        if len(marked) > 1:
            raise table.error(f"has both '{marked[0]}' and '{marked[1]}'. An image has one class.", line)
        return class_name("".join(marked))
    return _name(table, line, "class", *columns.labels)


def _name(table: Table, line: int, kind: str, *places: int) -> str:
    """Of a row's class or user."""
    text = "".join(table.rows[line][place] for place in places)
    is_typed = table.file.suffix.lower() in RECORD_ENDINGS
    if re.match(r"""\[?\{["'](choices|taxonomy)["']|\[["'\]]""", text) or (is_typed and text[:1] == "["):
        names = [text]
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            names = choices(json.loads(text) if '"' in text[:3] or is_typed else ast.literal_eval(text))
        if len(names) > 1:
            raise table.error(f"has the {PLURALS[kind]} {shorten(text)}. An image has one {kind}.", line)
        text = "".join(names).strip()
    return class_name(re.sub(r"^(-?\d+)\.0+$", r"\1", text))  # Spreadsheets and pandas write 1 as 1.0.


def row_splits(table: Table, columns: Columns) -> list[str] | None:
    """Each row's, from its column or else from the folder that its path starts with."""
    if columns.split is None:
        tops = [
            re.split(r"[/\\]", cells[columns.path].removeprefix("./"))[0].lower()
            for cells in table.rows.values()
        ]
        is_by_folder = (
            table.file.stem.lower() in ("metadata", "labels")
            and set(tops) <= SPLIT_BY_NAME.keys()
            and len(set(tops)) > 1
        )
        return [SPLIT_BY_NAME[top] for top in tops] if is_by_folder else None
    name, values = table.headings[columns.split] if table.header else "", table.column(columns.split)
    if (flagged := SPLIT_BY_NAME.get(name.removeprefix("is_").removesuffix("_image"))) and (
        name.startswith("is_") or {each.lower() for each in values} <= _FLAGS.keys()
    ):
        meanings = {True: flagged, False: "test" if flagged == "train" else "train"}
        valid = "true or false"
        split_of = {each: meanings[_FLAGS[each.lower()]] for each in {*values} if each.lower() in _FLAGS}
    else:
        valid = "train, val or test"
        split_of = {each: split for each in {*values} if (split := split_marked_by(each))}
    if not split_of and (len({*values}) < 2 or not re.search("split|^is_", name)):
        log.warning("%s: the column %s names no train, val or test, and is not used.", table.file, name)
        return None
    for (line, cells), value in zip(table.rows.items(), values, strict=True):
        if value not in split_of:
            subject = f"'{shorten(value or cells[columns.path])}' {'is' if value else 'has'}"
            problem = f"{subject} no split. Write {valid} in {f'the column {name}' if name else 'its cell'}."
            raise table.error(problem, line, UnclearSplit if split_of else InputError)
    return [split_of[value] for value in values]
