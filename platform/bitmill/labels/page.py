"""The page beside a sheet, in which its photos are labelled. It is one file, and works offline."""

import json
import math
import os
import shlex
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from importlib import resources
from pathlib import Path
from string import Template
from typing import TypeVar

from bitmill.data.cache import short_hash
from bitmill.data.images import Framing
from bitmill.data.listings.spellings import MISSING
from bitmill.data.pictures.decode import Pixels
from bitmill.data.pictures.thumbnail import thumbnail
from bitmill.data.tables.found_saves import NOTE, NOTE_COLUMN
from bitmill.data.tables.page_record import PageRecord, record_file

T = TypeVar("T")

PAGE_TITLE = "<title>Photos to label</title>"

_SCRIPTS = ("spelling", "progress", "saving", "views", "main")
_SIDES = (400, 1024)
_PIXELS_IN_ALL = 2000 * _SIDES[0] ** 2
"""They make a page of up to about 60 MB."""
_MOST_THREADS = 8


@dataclass(frozen=True, kw_only=True)
class Questions:
    table: Sequence[Sequence[str]]
    """The sheet, with its header."""
    pictures: dict[int, tuple[int, str]]
    """By place in the `table`, the row that a spreadsheet shows it in, and the photo as a `data:` URL."""
    classes: Sequence[str]
    commands: Sequence[Sequence[str]]
    """The words of those that come next."""
    columns: Sequence[str] = ("path", "label")
    key: str = "path"
    """The column that tells a row's photo."""
    no_class: str | None = None
    """If there can be no new class, the label of a photo that shows none."""


def pictures_of(photos: Sequence[T], decode: Callable[[T, Framing], Pixels], framing: Framing) -> list[str]:
    """As `data:` URLs. The more there are, the smaller each is."""
    side = min(max(math.isqrt(_PIXELS_IN_ALL // max(1, len(photos))), _SIDES[0]), _SIDES[1])
    # `side` is the longer one, and `resize` the shorter.
    framing = replace(framing, shape=(3, *framing.shape[1:]), resize=side * 3 // 4)
    with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as threads:
        return [*threads.map(lambda photo: thumbnail(decode(photo, framing), side), photos)]


def page_files(sheet: Path, questions: Questions) -> dict[Path, bytes]:
    """The page and its record. To be called before the sheet is written, which tells whether it is new."""
    table, column = questions.table, questions.table[0].index(questions.key)
    shown = {table[place][column]: picture for place, (_, picture) in questions.pictures.items()}
    question = short_hash((sorted(shown.items()), questions.no_class and [*questions.classes]))
    if not (record := PageRecord.read(sheet)) or not record.is_original(sheet):
        record = PageRecord([*questions.columns], questions.key, place=str(sheet.resolve()))
    record = record.asking(question, [*shown])
    data = {
        "sheet": {"id": record.sheet_id, "name": sheet.name, "folder": str(sheet.parent.absolute())},
        "number": record.page_number,
        "table": table,
        "keyColumn": column,
        "note": {"heading": NOTE_COLUMN, "text": NOTE},
        "classes": [*questions.classes],
        "noClass": questions.no_class,
        "missing": MISSING.pattern,
        "commands": [shlex.join(each) for each in (["cd", str(Path.cwd())], *questions.commands)]
        if questions.commands
        else [],
        "photos": [
            {"place": place, "row": row, "picture": picture}
            for place, (row, picture) in questions.pictures.items()
        ],
    }
    page = Template(_asset("page.html")).substitute(
        style=_asset("style.css"),
        script="\n".join(_asset(f"{name}.js") for name in _SCRIPTS),
        data=json.dumps(data).replace("<", "\\u003c"),  # Without it, no text can end the script element.
    )
    return {record_file(sheet): record.to_bytes(), sheet.with_suffix(".html"): page.encode()}


def _asset(name: str) -> str:
    return resources.files("bitmill.labels").joinpath("web", name).read_text("utf-8")
