"""The files of `bitmill suggest`: a CSV to fill in, and a page that shows its photos."""

import csv
import html
import io
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from bitmill.data.images import Framing
from bitmill.data.pictures.framing import decode_for
from bitmill.data.pictures.thumbnail import thumbnail
from bitmill.labels.pool import Pool

PAGE_TITLE = "<title>Photos to label</title>"

_THUMBNAIL_SIDE = 256
_FIRST_ROW = 2
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.4 system-ui, sans-serif }
body { margin: 1.5rem }
main { display: grid; gap: 1rem; grid-template-columns: repeat(auto-fill, minmax(11rem, 1fr)) }
figure { margin: 0; break-inside: avoid }
img { width: 100%; aspect-ratio: 1; object-fit: contain; background: #8882 }
figcaption { font-size: 13px; overflow-wrap: anywhere }
"""


def path_cell(path: str, sheet: Path) -> str:
    """From the sheet's folder. A spreadsheet would compute a cell that starts with a sign, or is a number."""
    relative = os.path.relpath(path, sheet.parent.resolve())
    is_plain = (relative[0].isalnum() and Path(relative).suffix[1:2].isalpha()) or relative.startswith("../")
    return relative if is_plain else f"./{relative}"


def sheet_bytes(picks: Iterable[str], labels: Mapping[str, str], pool: Pool, sheet: Path) -> bytes:
    """The picks come first, and then all earlier rows, so that one file holds every label."""
    rows = {path: (label, "train") for path, label in (dict.fromkeys(picks, "") | dict(labels)).items()}
    writer, width = csv.writer(text := io.StringIO()), 2 if pool.held_rows else 1
    writer.writerow(["path", *["label", "split"][:width], *map(_as_text, pool.ids)])
    for path, cells in (rows | pool.held_rows).items():
        ids = (of_image.get(path, "") for of_image in pool.ids.values())
        writer.writerow([path_cell(path, sheet), *map(_as_text, (*cells[:width], *ids))])
    return text.getvalue().encode("utf-8-sig")


def _as_text(cell: str) -> str:
    """And not as a formula."""
    return f" {cell}" if cell.startswith(("=", "+", "-", "@")) else cell


def page_bytes(picks: list[str], classes: list[str], sheet: Path, framing: Framing, max_pixels: int) -> bytes:
    figures = "\n".join(
        f'<figure><img alt="The photo of row {row}" src="{_thumbnail(path, framing, max_pixels)}">'
        f"<figcaption><b>Row {row}</b> {html.escape(path_cell(path, sheet))}</figcaption></figure>"
        for row, path in enumerate(picks, _FIRST_ROW)
    )
    so_far = f"<p>The classes so far: {html.escape(', '.join(classes))}.</p>" if classes else ""
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
{PAGE_TITLE}<style>{_STYLE}</style>
<h1>Photos to label</h1>
<p>Open {html.escape(sheet.name)} in a spreadsheet, write each photo's class into its row,
and save it under the same name, as “CSV UTF-8” or as a workbook.
The most useful photos come first. A row that you leave blank stays unlabelled.</p>{so_far}
<main>{figures}</main></html>
""".encode(errors="replace")


def _thumbnail(path: str, framing: Framing, max_pixels: int) -> str:
    in_colour = replace(framing, shape=(3, *framing.shape[1:]))
    return thumbnail(decode_for(path, in_colour, max_pixels, _THUMBNAIL_SIDE)[0], _THUMBNAIL_SIDE)
