"""Label files: a row for each image, with its class and perhaps its split and its user."""

import logging
import re
from dataclasses import replace
from itertools import islice
from pathlib import Path

from bitmill.config.errors import InputError, shorten
from bitmill.data.photos.class_names import PLURALS
from bitmill.data.photos.columns import Columns, NamedColumns, choose_columns, folded, with_header
from bitmill.data.photos.finder import ImageFinder
from bitmill.data.photos.ids import group_name
from bitmill.data.photos.scan import Listing, class_name, entries
from bitmill.data.photos.split_names import SPLIT_BY_NAME
from bitmill.data.photos.tables import LIST_ENDINGS, SAMPLED_ROWS, Table, read_table

_NO_LABEL_FILE = re.compile(r"readme|licen[cs]e|submission|prediction|^sample_", re.IGNORECASE)
_FLAGS = {"true": True, "1": True, "false": False, "0": False}
_TWIN_ENDINGS = (".html", ".xlsx", ".xls", ".ods", ".numbers")
"""Of files that may lie beside a label file under its name: its page of thumbnails, or its spreadsheet."""
_UNNAMED = NamedColumns()

log = logging.getLogger(__name__)


def label_files(folder: Path) -> list[Path]:
    """The tables in the folder itself that name images. Notes, such as a text beside each image, are none."""
    files = [
        Path(each.path)
        for each in entries(folder)
        if each.name.lower().endswith(LIST_ENDINGS) and each.is_file()
    ]
    stems = {
        Path(each.name).stem
        for each in entries(folder)
        if not each.name.lower().endswith((*LIST_ENDINGS, *_TWIN_ENDINGS)) and each.is_file()
    }
    return [
        file
        for file in files
        if file.stem not in stems and not _NO_LABEL_FILE.search(file.stem) and _names_images(file)
    ]


def _names_images(file: Path) -> bool:
    try:
        table = read_table(file, find := ImageFinder(file, None))
    except InputError:
        return file.suffix.lower() != ".txt"  # So that its damage is reported.
    rows = list(islice(table.rows.values(), SAMPLED_ROWS))
    header = with_header(table, _UNNAMED, find).header
    return any(find(cell) for cells in rows for cell in cells) or (
        file.suffix.lower() != ".txt" and bool(header) and not table.header
    )


def has_label_column(file: Path) -> bool:
    """One that is named so, or one-hot columns."""
    try:
        table = with_header(read_table(file, find := ImageFinder(file, None)), _UNNAMED, find)
        columns = choose_columns(table, _UNNAMED, find) if table.header and table.rows else None
    except InputError:
        return False
    # A table of the classes' numbers and names has such a column too, and no images.
    rows = islice(table.rows.values(), SAMPLED_ROWS)
    return bool(
        columns
        and columns.labels
        and not columns.is_guess
        and any(find(cell) for cells in rows for cell in cells[columns.path : columns.path + 1])
    )


def ids_in(file: Path, root: Path | None, named: NamedColumns) -> list[set[str]]:
    """The names in each column that is passed over for the class, since it holds ids."""
    find = ImageFinder(file, root)
    try:
        table = with_header(read_table(file, find, named.are_numbered), named, find)
        places = choose_columns(table, named, find).ids if table.rows else ()
    except InputError:
        return []
    return [set(map(group_name, table.column(place))) for place in places]


def read_list(
    file: Path,
    root: Path | None,
    named: NamedColumns = _UNNAMED,
    needs_users: bool = False,
    is_for_training: bool = False,
) -> Listing:
    """Paths start from the list's folder, the folder named like it, or `root`, or else are looked for below.

    A file without labels, a test split without, and the blank rows of one that `is_for_training` give empty
    ones. If it `needs_users` and their column is named, every training image must have one.
    """
    find = ImageFinder(file, root)
    table = with_header(read_table(file, find, named.are_numbered), named, find)
    if not table.rows:
        raise table.error("lists no images.")
    columns = choose_columns(table, named, find, needs_users)
    if table.header and columns.labels == (columns.width - 1,):  # Spreadsheets may drop an empty last cell.
        rows = {line: [*cells, ""][: max(len(cells), columns.width)] for line, cells in table.rows.items()}
        table = replace(table, rows=rows)
    for line, cells in table.rows.items():
        if len(cells) < columns.width or any(cells[columns.width :]) or not cells[columns.path]:
            content = "a path and a class" if columns.user is None else "a path, any class and a user"
            raise table.error(
                f"expected {content} in {columns.width} cells, got '{shorten(' | '.join(cells))}'.",
                line,
            )
    if is_for_training and len(columns.labels) == 1:
        table = _without_absent_blanks(table, columns, find)
    splits = row_splits(table, columns)
    labels = [_label(table, columns, line) for line in table.rows]
    users = (
        None if columns.user is None else [_name(table, line, "user", columns.user) for line in table.rows]
    )
    first_line: dict[str, int] = {}
    has_labels = any(labels)
    for place, (line, cells) in enumerate(table.rows.items()):
        name, split = cells[columns.path], splits[place] if splits else None
        may_be_blank = split == "test" or (is_for_training and split != "val" and len(columns.labels) == 1)
        if not labels[place] and not may_be_blank and has_labels:
            raise table.error(f"expected a path and a class, and '{shorten(name)}' has no class.", line)
        if needs_users and users and not users[place] and split in (None, "train"):
            raise table.error(f"'{shorten(name)}' has no user: its cell in data.user_column is empty.", line)
        if not (found := find(name, split)):
            raise table.error(f"there is no file '{shorten(name)}' under {file.parent}.", line)
        if len(found) > 1:
            raise table.error(f"'{shorten(name)}' could be {found[0]} or {found[1]}. Write its path.", line)
        if first_line.setdefault(found[0], line) != line:
            raise table.error(
                f"lists {found[0]} again, after line {first_line[found[0]]}. An image has one class.", line
            )
    if {"-1", "0"} <= set(labels):
        log.warning("%s has the label -1, which counts as a class. Leave unlabelled rows blank.", file)
    if all(re.fullmatch(r"\d+( +\d+)+", label) for label in labels):
        log.warning(
            "%s has classes such as '%s'. To take one of the numbers, set data.label_column.", file, labels[0]
        )
    header = table.header[columns.labels[0]] if table.header and columns.labels else ""
    names = tuple(map(class_name, table.class_names.get(header, ())))
    return Listing(
        file, list(first_line), labels, splits, folded(header) if columns.is_guess else None, names, users
    )


def _without_absent_blanks(table: Table, columns: Columns, find: ImageFinder) -> Table:
    """Whoever labels photos also deletes or moves some. No label is lost with such a row."""
    absent = {
        line: cells[columns.path]
        for line, cells in table.rows.items()
        if not cells[columns.labels[0]]
        and not any(find(cells[columns.path], each) for each in (None, "test"))
    }
    if not absent or len(absent) == len(table.rows):
        return table
    example = shorten(next(iter(absent.values())))
    log.warning(
        "%s: %d rows without a label name no file, such as '%s'. They are passed over.",
        table.file,
        len(absent),
        example,
    )
    return replace(table, rows={line: cells for line, cells in table.rows.items() if line not in absent})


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
    has_lists = table.file.suffix.lower() in (".jsonl", ".parquet") or text[1:2] in ("'", '"')
    if has_lists and re.fullmatch(r"\[.+,.+\]", text):
        raise table.error(f"has the {PLURALS[kind]} {shorten(text)}. An image has one {kind}.", line)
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
    name, meanings = folded(table.header[columns.split]) if table.header else "", SPLIT_BY_NAME
    if name.startswith("is_") and (flagged := SPLIT_BY_NAME.get(name.removeprefix("is_"))):
        other = "test" if flagged == "train" else "train"
        meanings = {text: flagged if is_set else other for text, is_set in _FLAGS.items()}
    values = {line: cells[columns.split] for line, cells in table.rows.items()}
    unknown = [line for line, value in values.items() if value.lower() not in meanings]
    if len(unknown) == len(values):
        log.warning("%s: the column %s names no train, val or test, and is not used.", table.file, name)
        return None
    if unknown:
        raise table.error(
            f"'{shorten(values[unknown[0]])}' is no split. Valid: {', '.join(meanings)}.", unknown[0]
        )
    return [meanings[value.lower()] for value in values.values()]
