"""Finding what a sheet's page saved: copies of it, with a note on the rows that it asked about."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from bitmill.config.errors import InputError
from bitmill.data.tables.page_record import SAVED_NAME, Labels, PageRecord
from bitmill.data.tables.sheets import read_sheet
from bitmill.data.tables.table import Table

NOTE_COLUMN, NOTE = "note", "from the page"


@dataclass(frozen=True, order=True)
class Save:
    number: int
    time: float
    file: Path
    sheet_stem: str
    sheet_id: str
    progress: str

    def read(self, record: PageRecord) -> tuple[Table, Labels]:
        """With the labels that the page gave."""
        table = read_sheet(self.file, [*record.columns, NOTE_COLUMN])
        rows = zip(*(cells_under(table, each) for each in (record.key, "label", NOTE_COLUMN)), strict=True)
        return table, {key: label for key, label, note in rows if label and note == NOTE}


def cells_under(table: Table, heading: str) -> list[str]:
    return table.column(table.headings.index(heading))


def saves_near(sheet: Path) -> list[Save]:
    """Of any sheet, beside this one or in Downloads. The last of each progress, and the oldest first."""
    found = sorted(
        each for folder in (sheet.parent, platformdirs.user_downloads_path()) for each in _saves_in(folder)
    )
    last = {(each.sheet_id, each.progress, each.file.parent): each for each in found}
    return sorted(last.values(), key=lambda each: each.time)


def _saves_in(folder: Path) -> Iterator[Save]:
    with suppress(OSError):  # It may be missing, or closed to the terminal.
        for file in folder.glob("[!.]*.csv"):
            if name := SAVED_NAME.search(file.stem):
                stem, time = file.stem[: name.start()], file.stat().st_mtime
                yield Save(int(name["number"]), time, file, stem, name["sheet"], name["progress"])


def lost_record(sheet: Path, saves: list[Save]) -> PageRecord | None:
    """For a sheet that was moved without its hidden record. A save that was put beside it is its own."""
    record, is_known = PageRecord(["path", "label"], "path"), False
    for each in saves:
        if each.sheet_stem == sheet.stem and sheet.is_file():
            with suppress(InputError):  # A name with a date and a time looks like a save's.
                each.read(record)
                is_known = True
                if each.file.parent == sheet.parent:
                    record.sheet_id = each.sheet_id
    return record if is_known else None
