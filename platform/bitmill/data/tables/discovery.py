"""Telling label files from the other tables and texts in a folder."""

import re
from itertools import islice
from pathlib import Path

from bitmill.config.errors import InputError
from bitmill.data.listings.ids import group_name
from bitmill.data.listings.reading import once
from bitmill.data.listings.scan import entries
from bitmill.data.tables.columns import NamedColumns, choose_columns, with_header
from bitmill.data.tables.delimited import SAMPLED_ROWS
from bitmill.data.tables.finder import ImageFinder
from bitmill.data.tables.label_studio import is_json_export
from bitmill.data.tables.table import LIST_ENDINGS, NoImages, read_table
from bitmill.data.tables.twins import without_twins
from bitmill.data.tables.workbook import WORKBOOK_ENDINGS, is_workbook

_NO_LABEL_FILE = re.compile(r"readme|licen[cs]e|submission|prediction|^sample_", re.IGNORECASE)
_LABELS = re.compile(r"label|annotation|metadata|train", re.IGNORECASE)
_TWIN_ENDINGS = (".html", ".numbers", ".json", *WORKBOOK_ENDINGS)
"""Of files that may lie beside a label file under its name: its page of thumbnails, or its spreadsheet."""
_UNNAMED = NamedColumns()


def label_files(folder: Path) -> list[Path]:
    """The tables in the folder itself that name images. Notes, such as a text beside each image, are none."""
    return [*once(_label_files, folder)]


def _label_files(folder: Path) -> list[Path]:
    files = [Path(each.path) for each in entries(folder) if each.is_file()]
    stems = {file.stem for file in files if file.suffix.lower() not in (*LIST_ENDINGS, *_TWIN_ENDINGS)}
    files = [file for file in files if not _NO_LABEL_FILE.search(file.stem)]
    tables = [file for file in files if file.suffix.lower() in (*LIST_ENDINGS, *WORKBOOK_ENDINGS)]
    found = without_twins([file for file in tables if file.stem not in stems and _names_images(file)])
    exports = (file for file in files if file.suffix.lower() == ".json" and file.stem not in stems)
    return found or list(filter(is_json_export, exports))


def _names_images(file: Path) -> bool:
    try:
        table = read_table(file, find := ImageFinder(file, None))
    except NoImages:
        return False
    except InputError:  # So that its damage is reported.
        return bool(_LABELS.search(file.stem)) if is_workbook(file) else file.suffix.lower() != ".txt"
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
