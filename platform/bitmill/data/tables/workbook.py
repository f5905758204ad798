"""The sheets of a spreadsheet, as rows of text."""

from pathlib import Path

import python_calamine as calamine

from bitmill.config.errors import InputError

WORKBOOK_ENDINGS = (".xlsx", ".xlsm", ".xls", ".ods")
_SHOWN = calamine.SheetVisibleEnum.Visible, calamine.SheetTypeEnum.WorkSheet


def is_workbook(file: Path) -> bool:
    return file.suffix.lower() in WORKBOOK_ENDINGS


def read_sheets(file: Path) -> dict[str, dict[int, list[str]]]:
    """By name, the visible sheets' rows that are not empty, under the numbers that a spreadsheet shows."""
    may_merge = file.suffix.lower() != ".ods"  # The library cannot tell its merged cells.
    try:
        with calamine.CalamineWorkbook.from_path(file) as book:
            return {
                each.name: _rows(book.get_sheet_by_name(each.name, load_merged_cells=may_merge), may_merge)
                for each in book.sheets_metadata
                if (each.visible, each.typ) == _SHOWN
            }
    except calamine.CalamineError as error:
        raise InputError(
            f"{file} cannot be read as a spreadsheet ({error}). Save it again.", "data"
        ) from None


def _rows(sheet: calamine.CalamineSheet, may_merge: bool) -> dict[int, list[str]]:
    rows = [list(map(_text, cells)) for cells in sheet.to_python(skip_empty_area=False)]
    if may_merge:  # One cell may give several rows their class.
        for (top, left), (bottom, _) in sheet.merged_cell_ranges:
            for cells in rows[top + 1 : bottom + 1]:
                cells[left : left + 1] = rows[top][left : left + 1]
    return {number: cells for number, cells in enumerate(rows, 1) if any(cells)}


def _text(value: object) -> str:
    """As the spreadsheet would save it in a CSV."""
    if isinstance(value, bool):
        return str(value).upper()
    is_whole = isinstance(value, float) and value.is_integer()
    return f"{value:.0f}" if is_whole else " ".join(str(value).splitlines()).strip()
