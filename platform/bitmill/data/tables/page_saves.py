"""Taking the labels that a page has saved into its sheet, which stays the one file that has them all.

A page cannot write to the disk, so it hands the browser a file. Only what it has changed since its last save
is taken, so edits in a spreadsheet stay.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

import platformdirs

from bitmill import readable
from bitmill.config.errors import InputError, shorten
from bitmill.data.listings.reading import forget
from bitmill.data.listings.scan import Listing
from bitmill.data.listings.spellings import missing_among, spelling_key
from bitmill.data.tables.found_saves import NOTE_COLUMN, Save, cells_under, lost_record, saves_near
from bitmill.data.tables.page_record import Labels, PageRecord, record_file
from bitmill.data.tables.sheets import csv_bytes, read_sheet, save
from bitmill.data.tables.table import Table
from bitmill.data.tables.twins import read_latest, twins_of

_settled: ContextVar[set[Path] | None] = ContextVar("settled", default=None)
_takes_saves = ContextVar("takes_saves", default=True)

log = logging.getLogger(__name__)


class _Sheet:
    """The rows of the sheet, or of a workbook beside it if that has later labels."""

    def __init__(self, file: Path, record: PageRecord) -> None:
        def listing(each: Path) -> Listing:
            table = read_sheet(each, record.columns)
            return Listing(each, cells_under(table, record.key), cells_under(table, "label"))

        latest = read_latest(file if file.exists() else twins_of(file)[0], listing).origin
        table = read_sheet(latest, record.columns)
        self.file, self._headings, self._key = file, table.headings, record.key
        self._label, width = table.headings.index("label"), len(table.headings)
        body = ([*cells, *[""] * (width - len(cells))] for cells in table.rows.values())
        self.rows = [table.header or [], *body]
        self._row_of = dict(zip(cells_under(table, record.key), self.rows[1:], strict=True))
        self._blanks = missing_among({*cells_under(table, "label"), ""})

    def __contains__(self, key: str) -> bool:
        return key in self._row_of

    def cell(self, key: str) -> str:
        return self._row_of[key][self._label] if key in self else ""

    def label(self, key: str) -> str:
        return "" if self.cell(key) in self._blanks else self.cell(key)

    def put(self, key: str, label: str) -> None:
        self._row_of[key][self._label] = label
        self._blanks -= {label}

    def add(self, cells: dict[str, str]) -> None:
        """A row that a later round has dropped, without its label."""
        self.rows.append(
            [cells.get(name, "") * (name not in ("label", NOTE_COLUMN)) for name in self._headings]
        )
        self._row_of[cells[self._key]] = self.rows[-1]


@contextmanager
def saves_taken_once() -> Iterator[None]:
    """For a command that reads its data again and again. A save that comes meanwhile waits for the next."""
    token = _settled.set(set())
    try:
        yield
    finally:
        _settled.reset(token)


@contextmanager
def no_saves_taken() -> Iterator[None]:
    """For a worker, which must find the labels that its command found."""
    token = _takes_saves.set(False)
    try:
        yield
    finally:
        _takes_saves.reset(token)


def take_saved(file: Path) -> None:
    """To be called before a label file is read. Unless it has a page, nothing happens."""
    file, settled = file.resolve(), _settled.get()
    if _takes_saves.get() and file not in (settled or ()):
        if problem := _take(file):
            log.warning("%s", problem)
        if settled is not None:
            settled.add(file)


def require_answers(file: Path) -> None:
    """For a command that is to follow the labelling, and would else go on without any of it."""
    if problem := _take(file.resolve()):
        raise InputError(f"{problem} To go on without these photos, delete their rows.")


def _take(file: Path) -> str | None:
    """Returns what to say if the page's photos still have no label."""
    if file.suffix.lower() != ".csv":
        return None
    found = saves_near(file)
    if not (record := PageRecord.read(file) or lost_record(file, found)):
        return None
    stored, is_original = record.to_bytes(), record.is_original(file)
    own = [
        each
        for each in found
        if each.sheet_id == record.sheet_id and (is_original or each.file.parent == file.parent)
    ]
    saves = [*_untaken(own, record)]
    forget(file)  # What was read of it may be older than the record.
    try:
        sheet = _Sheet(file, record)
    except InputError:
        if saves:
            raise
        return None  # Whoever reads it next may take more kinds of file, and says what is wrong.
    if is_original:
        record.place = str(file)
    before, said = csv_bytes(sheet.rows), _restore(sheet, record)
    try:
        for each, table, answers in saves:
            if changes := _merge(sheet, table, record, answers, record.taken.get(each.progress, (0, {}))[1]):
                left = sum(not sheet.label(key) for key in record.asked)
                rest = f" Still without one: {left:,} of the page's {len(record.asked):,} photos."
                took = f"Took {readable.count(changes, 'label')} from {each.file} into {file}."
                said.append(took + rest * bool(left))
            record.taken[each.progress], record.question = (each.number, answers), ""
    finally:  # Where two saves disagree, the first must be in the sheet, to be corrected there.
        if said:
            save(
                file, {file: csv_bytes(sheet.rows)}, keeps_copy=file.exists() and file.read_bytes() != before
            )
        if record.to_bytes() != stored:
            with suppress(InputError):  # Without it, as after a crash, the same saves are taken again.
                save(file, {record_file(file): record.to_bytes()})
        for sentence in said:
            log.info("%s", sentence)
    for each in found:
        if each not in own and each.sheet_stem == file.stem:
            _mention_unused(each, sheet, record, is_original)
    return _unanswered(sheet, record, is_original)


def _untaken(saves: list[Save], record: PageRecord) -> Iterator[tuple[Save, Table, Labels]]:
    last = {each.progress: each for each in sorted(saves)}
    for each in saves:
        number, taken = record.taken.get(each.progress, (0, {}))
        if each is last[each.progress] and each.number >= number:
            table, answers = each.read(record)
            if answers != taken:
                yield each, table, answers


def _restore(sheet: _Sheet, record: PageRecord) -> list[str]:
    """A spreadsheet that was open all along saves the sheet as it was before. Returns what was restored."""
    lost = [key for key in record.filled if not sheet.cell(key)]
    cleared, said = [key for key in lost if key in sheet], []
    if len(cleared) > 1 and record.latest and {*record.latest} <= {*cleared}:
        for key in cleared:
            sheet.put(key, record.filled[key])
        said.append(
            f"Put {len(cleared):,} labels of the page back into {sheet.file}. An older copy seems to have "
            "been saved over it. To begin anew, delete it."
        )
    if gone := [key for key in lost if not sheet.cell(key)]:
        problem = "%s no longer has %s that its page gave, such as that of %s. %s"
        remedy = "If an older copy was saved over it, put the page's last saved file in its place."
        log.warning(problem, sheet.file, readable.count(len(gone), "label"), gone[0], remedy)
    record.filled = {key: sheet.cell(key) for key in record.filled if sheet.cell(key)}
    record.latest = [key for key in record.latest if key in record.filled]
    return said


def _merge(sheet: _Sheet, table: Table, record: PageRecord, answers: Labels, taken: Labels) -> int:
    """Returns how many labels it changed: all or none. `taken` are those of the save before."""
    changes = {}
    for line, cells in table.rows.items():
        row = dict(zip(table.headings, cells, strict=False))
        key = row.get(record.key, "")
        old, new, present = taken.get(key, ""), answers.get(key, ""), sheet.label(key)
        if new in (old, present):
            continue
        if not present or spelling_key(present) == spelling_key(old):
            changes[key] = row
        elif new and spelling_key(new) != spelling_key(present):
            both = f"as '{shorten(new)}', and {sheet.file} as '{shorten(present)}'"
            remedy = "Correct the wrong one, or clear it in the sheet."
            raise table.error(f"labels '{shorten(row['path'])}' {both}. {remedy}", line)
    for key, row in changes.items():
        if key not in sheet:
            sheet.add(row)
        sheet.put(key, answers.get(key, ""))
        record.filled.pop(key, None)
    record.filled |= {key: sheet.cell(key) for key in answers if sheet.cell(key)}
    record.latest = [key for key in changes if key in answers] or record.latest
    return len(changes)


def _mention_unused(found: Save, sheet: _Sheet, record: PageRecord, is_original: bool) -> None:
    if found.file.parent == sheet.file.parent:
        problem = "%s is not used, since it is from the page of another sheet. %s"
        log.warning(problem, found.file, f"If it is the right one, rename it to {sheet.file.name}.")
    elif not is_original:
        with suppress(InputError):
            if any(key in sheet and not sheet.cell(key) for key in found.read(record)[1]):
                problem = "%s has labels that %s lacks, but its page was not written for this copy. %s"
                log.warning(problem, found.file, sheet.file, "To use them, move it beside the sheet.")


def _unanswered(sheet: _Sheet, record: PageRecord, is_original: bool) -> str | None:
    if not (asked := [key for key in record.asked if key in sheet]) or any(map(sheet.label, asked)):
        return None
    file, elsewhere = sheet.file, f", nor in {platformdirs.user_downloads_dir()}" * is_original
    return (
        f"{file} has no label yet for the {readable.count(len(asked), 'photo')} that it asks about. "
        f"Fill it in, or label them in {file.with_suffix('.html').name} and press Save. If you did, move "
        f"the saved {file.stem}-{record.sheet_id}-….csv into {file.parent}: it is not there{elsewhere}."
    )
