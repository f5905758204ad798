"""List files: a path and a class on each line."""

import csv
import os
from pathlib import Path

from bitmill.config.errors import InputError, Origin, shorten
from bitmill.config.yaml_text import decode_text
from bitmill.data.photos.scan import Listing, class_name

LIST_ENDINGS = (".txt", ".csv", ".tsv", ".lst", ".list")

_PATH_HEADERS = {
    "path",
    "file",
    "filename",
    "filepath",
    "file_name",
    "file_path",
    "image",
    "image_path",
    "img",
    "fname",
}
_LABEL_HEADERS = {"label", "labels", "class", "class_name", "category", "target"}


def read_list(file: Path, root: Path | None) -> Listing:
    """Columns are split at tabs, commas or semicolons, or else at the last space.

    Paths start from the list's folder, from the folder named like the list, or from `root`.
    """

    def at(line: int) -> Origin:
        return Origin(str(file), file.parent, line)

    text = decode_text(file.read_bytes(), Origin(str(file), file.parent))
    lines = {number: line for number, line in enumerate(text.splitlines(), 1) if line.strip(" \t,;")}
    rows = _split_columns({number: line for number, line in lines.items() if not line.startswith("#")})
    path_column, label_column, columns = 0, 1, 2
    if rows:
        header = [cell.lower().replace(" ", "_") for cell in rows[min(rows)]]
        places = [
            [place for place, cell in enumerate(header) if cell in names]
            for names in (_PATH_HEADERS, _LABEL_HEADERS)
        ]
        if all(len(each) == 1 for each in places):
            ([path_column], [label_column]), columns = places, len(rows.pop(min(rows)))
    if not rows:
        raise InputError("lists no images.", origin=Origin(str(file), file.parent))

    folders = list(dict.fromkeys([file.parent, file.with_suffix(""), *([root] if root else [])]))
    paths, labels, first_line = list[str](), list[str](), dict[str, int]()
    for number, cells in rows.items():
        if len(cells) != columns or not (cells[path_column] and cells[label_column]):
            hint = "With more columns, a first line must name one 'path' and one 'label'."
            raise InputError(
                f"expected a path and a class, got '{shorten(lines[number])}'. {hint}", "", at(number)
            )
        names = dict.fromkeys([cells[path_column], cells[path_column].replace("\\", "/")])
        path = next(filter(os.path.isfile, (folder / name for folder in folders for name in names)), None)
        if path is None:
            raise InputError(
                f"there is no file '{shorten(cells[path_column])}' under {file.parent}.", "", at(number)
            )
        if first_line.setdefault(str(path), number) != number:
            raise InputError(f"lists {path} again, after line {first_line[str(path)]}.", "", at(number))
        paths.append(str(path))
        labels.append(class_name(cells[label_column]))
    return Listing(file, paths, labels)


def _split_columns(lines: dict[int, str]) -> dict[int, list[str]]:
    """By the first separator that most lines have, so that one broken line is reported as such."""
    for separator in "\t;,":
        if 2 * sum(separator in line for line in lines.values()) > len(lines):
            split = (
                next(csv.reader([line], delimiter=separator, skipinitialspace=True))
                for line in lines.values()
            )
            return {
                number: [cell.strip() for cell in cells] for number, cells in zip(lines, split, strict=True)
            }
    return {
        number: [cell.strip('"') for cell in line.strip().rsplit(None, 1)] for number, line in lines.items()
    }
