"""A CSV of photos to label, and the page beside it that shows them."""

import csv
import html
import io
import os
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Self

from bitmill.config.errors import InputError
from bitmill.data.images import Framing
from bitmill.data.pictures.decode import Pixels
from bitmill.data.pictures.thumbnail import thumbnail
from bitmill.labels.pool import Pool
from bitmill.runs.files import replacing

PAGE_TITLE = "<title>Photos to label</title>"
FIRST_ROW = 2

_THUMBNAIL_SIDE = 256
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.4 system-ui, sans-serif }
body { margin: 1.5rem }
main { display: grid; gap: 1rem; grid-template-columns: repeat(auto-fill, minmax(11rem, 1fr)) }
figure { margin: 0; break-inside: avoid }
img { width: 100%; aspect-ratio: 1; object-fit: contain; background: #8882 }
figcaption { font-size: 13px; overflow-wrap: anywhere }
"""


@dataclass(frozen=True)
class Figure:
    caption: str
    address: str

    @classmethod
    def of(cls, caption: str, pixels: Pixels) -> Self:
        return cls(caption, thumbnail(pixels, _THUMBNAIL_SIDE))


def for_thumbnails(framing: Framing) -> Framing:
    """What their photos are decoded for."""
    return replace(framing, shape=(3, *framing.shape[1:]), resize=_THUMBNAIL_SIDE)


def path_cell(path: str, sheet: Path) -> str:
    """From the sheet's folder. A spreadsheet would compute a cell that starts with a sign, or is a number."""
    relative = os.path.relpath(path, sheet.parent.resolve())
    is_plain = (relative[0].isalnum() and Path(relative).suffix[1:2].isalpha()) or relative.startswith("../")
    return relative if is_plain else f"./{relative}"


def sheet_bytes(picks: Iterable[str], labels: Mapping[str, str], pool: Pool, sheet: Path) -> bytes:
    """The picks come first, and then all earlier rows, so that one file holds every label."""
    rows = {path: (label, "train") for path, label in (dict.fromkeys(picks, "") | dict(labels)).items()}
    width = 2 if pool.held_rows else 1
    table = [["path", *["label", "split"][:width], *pool.ids]]
    for path, cells in (rows | pool.held_rows).items():
        ids = (of_image.get(path, "") for of_image in pool.ids.values())
        table.append([path_cell(path, sheet), *cells[:width], *ids])
    return csv_bytes(table)


def csv_bytes(rows: Iterable[Sequence[str]]) -> bytes:
    csv.writer(text := io.StringIO()).writerows(map(_as_text, cells) for cells in rows)
    return text.getvalue().encode("utf-8-sig")


def _as_text(cell: str) -> str:
    """And not as a formula."""
    return f" {cell}" if cell.startswith(("=", "+", "-", "@")) else cell


def page_bytes(by_row: Mapping[int, Figure], sheet: Path, *paragraphs: str) -> bytes:
    figures = "\n".join(
        f'<figure><img alt="The photo of row {row}" src="{each.address}">'
        f"<figcaption><b>Row {row}</b> {html.escape(each.caption)}</figcaption></figure>"
        for row, each in by_row.items()
    )
    more = "".join(f"<p>{html.escape(each)}</p>" for each in paragraphs if each)
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
{PAGE_TITLE}<style>{_STYLE}</style>
<h1>Photos to label</h1>
<p>Open {html.escape(sheet.name)} in a spreadsheet, write each photo's class into its row,
and save it under the same name, as “CSV UTF-8” or as a workbook.
A row that you leave blank stays unlabelled.</p>{more}
<main>{figures}</main></html>
""".encode(errors="replace")


def save(
    sheet: Path, contents: Mapping[Path, bytes], key: str = "", guard: Callable[[], None] | None = None
) -> str | None:
    """Returns the copy of a sheet that it replaces, which may have notes. `guard` may raise to keep that."""
    backup = None
    try:
        sheet.parent.mkdir(parents=True, exist_ok=True)
        if sheet in contents and sheet.exists():
            names = (sheet.with_name(f"{sheet.name}.{number}.bak") for number in count(1))
            backup = str(shutil.copy2(sheet, next(each for each in names if not each.exists())))
        for file, content in contents.items():
            if not (file.is_file() and file.read_bytes() == content):
                with replacing(file, guard=guard if file == sheet else None) as stream:
                    stream.write(content)
    except OSError as error:
        raise InputError(f"cannot write {sheet}: {error.strerror}.", key) from None
    return backup
