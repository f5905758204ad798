"""Taking the labels that a page has saved into its sheet, which stays the one file that has them all.

A page cannot write to the disk. It hands the browser a copy of the sheet, with a note on the rows that it
answers. Only what it has changed since its last save is taken, so edits in a spreadsheet stay.
"""

import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import platformdirs

from bitmill import readable
from bitmill.config.errors import InputError, shorten
from bitmill.data.listings.scan import Listing
from bitmill.data.listings.spellings import missing_among, spelling_key
from bitmill.data.tables.page_record import SAVED_NAME, Labels, PageRecord, record_file
from bitmill.data.tables.sheets import csv_bytes, read_sheet, save
from bitmill.data.tables.table import Table
from bitmill.data.tables.twins import read_latest, twins_of

NOTE_COLUMN, NOTE = "note", "from the page"

log = logging.getLogger(__name__)


class _Sheet:
    """The rows of the sheet, or of a workbook beside it if that has later labels."""

    def __init__(self, file: Path, record: PageRecord) -> None:
        def listing(each: Path) -> Listing:
            table = read_sheet(each, record.columns)
            return Listing(each, _column(table, record.key), _column(table, "label"))

        latest = read_latest(file if file.exists() else twins_of(file)[0], listing).origin
        table = read_sheet(latest, record.columns)
        self.file, self._headings, self._key = file, table.headings, record.key
        self._label, width = table.headings.index("label"), len(table.headings)
        body = ([*cells, *[""] * (width - len(cells))] for cells in table.rows.values())
        self.rows = [table.header or [], *body]
        self._row_of = dict(zip(_column(table, record.key), self.rows[1:], strict=True))
        self._blanks = missing_among({*_column(table, "label"), ""})

    def __contains__(self, key: str) -> bool:
        return key in self._row_of

    def label(self, key: str) -> str:
        label = self._row_of[key][self._label] if key in self else ""
        return "" if label in self._blanks else label

    def put(self, key: str, label: str) -> None:
        self._row_of[key][self._label] = label
        self._blanks -= {label}

    def add(self, cells: dict[str, str]) -> None:
        """A row that a later round has dropped, without its label."""
        self.rows.append(
            [cells.get(name, "") * (name not in ("label", NOTE_COLUMN)) for name in self._headings]
        )
        self._row_of[cells[self._key]] = self.rows[-1]


def take_saved(file: Path) -> None:
    """To be called before a label file is read. Unless it has a page, nothing happens."""
    if not (record := PageRecord.read(file)):
        return
    saves = [*_new_saves(file, record)]
    try:
        sheet = _Sheet(file, record)
    except InputError:
        if saves:
            raise
        return  # Whoever reads it next may take more kinds of file, and says what is wrong.
    before, said = csv_bytes(sheet.rows), []
    if len(record.filled) > 1 and all(key in sheet and not sheet.label(key) for key in record.filled):
        for key, label in record.filled.items():
            sheet.put(key, label)
        said.append(
            f"Put the page's last {len(record.filled):,} labels back into {file}. An older copy seems to "
            "have been saved over it. To begin anew, delete it."
        )
    for progress, number, table in saves:
        changes = _merge(sheet, table, record, record.taken.get(progress, (0, {}))[1])
        record.taken[progress], record.question = (number, _answers(table, record)), ""
        if changes:
            record.filled = {key: label for key, label in changes.items() if label}
            left = sum(not sheet.label(key) for key in record.asked)
            rest = f" Still without one: {left:,} of the page's {len(record.asked):,} photos." * bool(left)
            said.append(f"Took {readable.count(len(changes), 'label')} from {table.file} into {file}.{rest}")
    if said or saves:
        # The record comes last, so that after a crash the same saves are taken again.
        files = ({file: csv_bytes(sheet.rows)} if said else {}) | {record_file(file): record.to_bytes()}
        save(file, files, keeps_copy=file.exists() and file.read_bytes() != before)
    for sentence in said:
        log.info("%s", sentence)
    if problem := _unanswered(sheet, record):
        log.warning("%s", problem)


def require_answers(file: Path) -> None:
    """For a command that is to follow the labelling, and would else go on without any of it."""
    if (record := PageRecord.read(file)) and not any(_new_saves(file, record)):
        try:
            sheet = _Sheet(file, record)
        except InputError:
            return
        if not record.filled.keys() & {*record.asked} and (problem := _unanswered(sheet, record)):
            raise InputError(f"{problem} To go on without these photos, delete their rows.")


def _unanswered(sheet: _Sheet, record: PageRecord) -> str | None:
    if not (asked := [key for key in record.asked if key in sheet]) or any(map(sheet.label, asked)):
        return None
    file = sheet.file
    return (
        f"{file} has no label yet for the {readable.count(len(asked), 'photo')} that it asks about. "
        f"Fill it in, or label them in {file.with_suffix('.html').name} and press Save. If you did, move "
        f"the saved {file.stem}-{record.sheet_id}-….csv into {file.parent}: it is not there, "
        f"nor in {platformdirs.user_downloads_dir()}."
    )


def _new_saves(sheet: Path, record: PageRecord) -> Iterator[tuple[str, int, Table]]:
    """The last one of each progress, if it has other labels than were taken. The oldest comes first."""
    found = []
    for folder in (sheet.parent, platformdirs.user_downloads_path()):
        with suppress(OSError):  # It may be missing, or closed to the terminal.
            for file in folder.glob("[!.]*.csv"):
                if (name := SAVED_NAME.search(file.stem)) and name["sheet"] == record.sheet_id:
                    found.append((int(name["number"]), file.stat().st_mtime, name["progress"], file))
                elif name and file.stem[: name.start()] == sheet.stem and folder == sheet.parent:
                    problem = "%s is not used, since it is from the page of another sheet. %s"
                    log.warning(problem, file, f"If it is the right one, rename it to {sheet.name}.")
    last = {progress: (time, number, progress, file) for number, time, progress, file in sorted(found)}
    for _, number, progress, file in sorted(last.values()):
        taken_number, taken = record.taken.get(progress, (0, {}))
        if number >= taken_number:
            table = read_sheet(file, [*record.columns, NOTE_COLUMN])
            if _answers(table, record) != taken:
                yield progress, number, table


def _column(table: Table, heading: str) -> list[str]:
    return table.column(table.headings.index(heading))


def _answers(table: Table, record: PageRecord) -> Labels:
    rows = zip(*(_column(table, each) for each in (record.key, "label", NOTE_COLUMN)), strict=True)
    return {key: label for key, label, note in rows if label and note == NOTE}


def _merge(sheet: _Sheet, table: Table, record: PageRecord, taken: Labels) -> Labels:
    """Returns the labels that it changed. `taken` are those of the save before."""
    answers, changes = _answers(table, record), {}
    for line, cells in table.rows.items():
        row = dict(zip(table.headings, cells, strict=False))
        key = row.get(record.key, "")
        old, new, present = taken.get(key, ""), answers.get(key, ""), sheet.label(key)
        if new == old or spelling_key(new) == spelling_key(present):
            continue
        if present and spelling_key(present) != spelling_key(old):
            if not new:
                continue
            both = f"as '{shorten(new)}', and {sheet.file} as '{shorten(present)}'"
            remedy = "Correct the wrong one, or clear it in the sheet."
            raise table.error(f"labels '{shorten(row['path'])}' {both}. {remedy}", line)
        if key not in sheet:
            sheet.add(row)
        sheet.put(key, new)
        changes[key] = new
    return changes
