"""Telling label files from the other tables and texts in a folder."""

import re
from pathlib import Path

from bitmill.config.errors import InputError
from bitmill.data.listings.ids import group_name
from bitmill.data.listings.reading import once
from bitmill.data.listings.scan import entries
from bitmill.data.tables.columns import UNNAMED, NamedColumns, choose_columns, read_headed, with_header
from bitmill.data.tables.label_studio import is_json_export
from bitmill.data.tables.page_record import is_saved_beside_its_sheet
from bitmill.data.tables.table import LIST_ENDINGS, TEXT_ENDINGS, NoImages, read_table
from bitmill.data.tables.workbook import WORKBOOK_ENDINGS, is_workbook

_NO_LABEL_FILE = re.compile(r"readme|licen[cs]e|submission|prediction|^sample_", re.IGNORECASE)
_LABELS = re.compile(r"label|annotation|metadata|train", re.IGNORECASE)
_TWIN_ENDINGS = (".html", ".numbers", ".json", *WORKBOOK_ENDINGS)
"""Of files that may lie beside a label file under its name: its labelling page, or its spreadsheet."""


def label_files(folder: Path) -> list[Path]:
    """The tables in the folder itself that name images. Notes, such as a text beside each image, are none."""
    return [*once(_label_files, folder)]


def _label_files(folder: Path) -> list[Path]:
    files = [Path(each.path) for each in entries(folder) if each.is_file()]
    stems = {file.stem for file in files if file.suffix.lower() not in (*LIST_ENDINGS, *_TWIN_ENDINGS)}
    files = [
        file for file in files if not (_NO_LABEL_FILE.search(file.stem) or is_saved_beside_its_sheet(file))
    ]
    tables = [file for file in files if file.suffix.lower() in (*LIST_ENDINGS, *WORKBOOK_ENDINGS)]
    found = [file for file in tables if file.stem not in stems and _names_images(file)]
    texts = {file.stem for file in found if file.suffix.lower() in TEXT_ENDINGS}  # Each stands for its twins.
    found = [file for file in found if not (is_workbook(file) and file.stem in texts)]
    exports = (file for file in files if file.suffix.lower() == ".json" and file.stem not in stems)
    return found or list(filter(is_json_export, exports))


def _names_images(file: Path) -> bool:
    try:
        table = read_table(file, None)
    except NoImages:
        return False
    except InputError:  # So that its damage is reported.
        return bool(_LABELS.search(file.stem)) if is_workbook(file) else file.suffix.lower() != ".txt"
    if any(table.find(cell) for cells in table.sample for cell in cells):
        return True
    return file.suffix.lower() != ".txt" and not table.header and bool(with_header(table, UNNAMED).header)


def has_label_column(file: Path) -> bool:
    """One that is named so, or one-hot columns."""
    try:
        columns = choose_columns(table := read_headed(file, None, UNNAMED), UNNAMED)
    except InputError:
        return False
    # A table of the classes' numbers and names has such a column too, and no images.
    paths = (cell for cells in table.sample for cell in cells[columns.path : columns.path + 1])
    return bool(table.header and columns.labels and not columns.is_guess and any(map(table.find, paths)))


def ids_in(file: Path, root: Path | None, named: NamedColumns) -> list[set[str]]:
    """The names in each column that is passed over for the class, since it holds ids."""
    try:
        places = choose_columns(table := read_headed(file, root, named), named).ids
    except InputError:
        return []
    return [set(map(group_name, table.column(place))) for place in places]
