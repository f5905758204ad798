"""The rows of a sheet of photos to label."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from bitmill.labels.pool import Pool

FIRST_ROW = 2


def path_cell(path: str, sheet: Path) -> str:
    """From the sheet's folder. A spreadsheet would compute a cell that starts with a sign, or is a number."""
    relative = os.path.relpath(path, sheet.parent.resolve())
    is_plain = (relative[0].isalnum() and Path(relative).suffix[1:2].isalpha()) or relative.startswith("../")
    return relative if is_plain else f"./{relative}"


def sheet_rows(picks: Iterable[str], labels: Mapping[str, str], pool: Pool, sheet: Path) -> list[list[str]]:
    """The header and the picks come first, and then all earlier rows, so that one file holds every label."""
    rows = {path: (label, "train") for path, label in (dict.fromkeys(picks, "") | dict(labels)).items()}
    width = 2 if pool.held_rows else 1
    table = [["path", *["label", "split"][:width], *pool.ids]]
    for path, cells in (rows | pool.held_rows).items():
        ids = (of_image.get(path, "") for of_image in pool.ids.values())
        table.append([path_cell(path, sheet), *cells[:width], *ids])
    return table
