"""The sheets that bitmill writes for people to fill in: CSV files with a header, and a column of labels."""

import csv
import io
import re
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

from bitmill.config.errors import InputError
from bitmill.data.listings.reading import forget
from bitmill.data.listings.scan import has_image_ending
from bitmill.data.tables.columns import UNNAMED, column_hint, with_header
from bitmill.data.tables.finder import ImageFinder
from bitmill.data.tables.table import Table, read_table
from bitmill.runs.files import replacing

CODE = re.compile(r"p([0-9a-f]{16})[0-9a-f]{4}", re.IGNORECASE)
"""It names a photo by its hash."""


class _AnyPhoto(ImageFinder):
    """Tells the table's reader which cells name photos, also where those have moved."""

    def __call__(self, name: str, split: str | None = None) -> list[str]:
        return [name] if CODE.fullmatch(name) or has_image_ending(name) else []


def read_sheet(file: Path, columns: Sequence[str]) -> Table:
    """As a spreadsheet saved it, with each of the `columns` once. Without a header, they are its first."""
    table = with_header(read_table(file, None, find=_AnyPhoto(file, None)), UNNAMED)
    table = table if table.header else replace(table, header=[*columns])
    if lacking := [name for name in columns if table.headings.count(name) != 1]:
        hint = column_hint(lacking[0], table) if lacking[0] not in table.headings else "It has several."
        raise table.error(f"needs one column '{lacking[0]}', as when it was written. {hint}")
    return table


def csv_bytes(rows: Iterable[Sequence[str]]) -> bytes:
    """The byte-order mark tells Excel and Calc that it is UTF-8. Calc splits bare cells at `;` too."""
    text = io.StringIO()
    plain, quoted = csv.writer(text), csv.writer(text, quoting=csv.QUOTE_ALL)
    for cells in rows:
        writer = quoted if re.search("[;\t]", "".join(cells)) else plain
        writer.writerow(map(_as_text, cells))
    return text.getvalue().encode("utf-8-sig")


def _as_text(cell: str) -> str:
    """And not as a formula."""
    return f" {cell}" if cell.startswith(("=", "+", "-", "@")) else cell


def save(
    sheet: Path,
    contents: Mapping[Path, bytes],
    key: str = "",
    guard: Callable[[], None] | None = None,
    keeps_copy: bool = True,
) -> str | None:
    """Returns the copy of a sheet that it replaces, which may have notes. `guard` may raise to keep that."""
    backup = None
    try:
        sheet.parent.mkdir(parents=True, exist_ok=True)
        if keeps_copy and sheet in contents and sheet.exists():
            names = (sheet.with_name(f"{sheet.name}.{number}.bak") for number in count(1))
            backup = str(shutil.copy2(sheet, next(each for each in names if not each.exists())))
        for file, content in contents.items():
            if not (file.is_file() and file.read_bytes() == content):
                with replacing(file, guard=guard if file == sheet else None) as stream:
                    stream.write(content)
            forget(file)  # Also if another command has just written the same.
    except OSError as error:
        raise InputError(f"cannot write {sheet}: {error.strerror}.", key) from None
    return backup
