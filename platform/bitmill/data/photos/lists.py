"""List files: a path and a class on each line."""

import csv
import logging
import os
import re
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path

from bitmill.config.errors import InputError, Origin, shorten
from bitmill.config.yaml_text import decode_text
from bitmill.data.photos.scan import Listing, class_name

LIST_ENDINGS = (".txt", ".csv", ".tsv", ".lst", ".list")

_PATH_HEADER = re.compile(r"(image|img)|((image|img|file)_?)?(path|file|name|filename|id)|fname")
_LABEL_HEADER = re.compile(r"labels?|class(_name)?|category|target")
_SAMPLED_LINES = 20

Splitter = Callable[[str], list[str]]

log = logging.getLogger(__name__)


def read_list(file: Path, root: Path | None) -> Listing:
    """Paths start from the list's folder, from the folder named like the list, or from `root`."""
    folders = list(dict.fromkeys([file.parent, file.with_suffix(""), *([root] if root else [])]))

    def find(name: str) -> Path | None:
        places = (folder / each for folder in folders for each in (name, name.replace("\\", "/")))
        return next(filter(os.path.isfile, places), None)

    def is_comment(line: str) -> bool:
        return line[0] == "#" and not any(find(line[: gap.start()]) for gap in re.finditer(r"[\s;,]", line))

    text = decode_text(file.read_bytes(), Origin(str(file), file.parent))
    numbered = enumerate(text.splitlines(), 1)
    lines = {number: line for number, line in numbered if line.strip(" \t,;") and not is_comment(line)}
    split = _best_splitter(list(islice(lines.values(), _SAMPLED_LINES)), find)
    rows = {number: split(line) for number, line in lines.items()}
    path_column, label_column, columns = 0, 1, 2
    if rows and (named := _named_columns(rows[min(rows)])):
        (path_column, label_column), columns = named, len(rows.pop(min(rows)))
    if not rows:
        raise InputError("lists no images.", origin=Origin(str(file), file.parent))

    labels, first_line = [], dict[str, int]()
    for number, cells in rows.items():
        origin = Origin(str(file), file.parent, number)
        if len(cells) != columns or not (cells[path_column] and cells[label_column]):
            hint = "With more columns, a first line must name one 'path' and one 'label'."
            raise InputError(
                f"expected a path and a class, got '{shorten(lines[number])}'. {hint}", "", origin
            )
        if (path := find(cells[path_column])) is None:
            raise InputError(
                f"there is no file '{shorten(cells[path_column])}' under {file.parent}.", "", origin
            )
        if first_line.setdefault(str(path), number) != number:
            raise InputError(f"lists {path} again, after line {first_line[str(path)]}.", "", origin)
        # Spreadsheets and pandas write whole numbers as 1.0.
        labels.append(class_name(re.sub(r"^(-?\d+)\.0+$", r"\1", cells[label_column])))
    if {"-1", "0"} <= set(labels):
        log.warning("%s has the label -1, which counts as a class. Remove unlabelled images.", file)
    return Listing(file, list(first_line), labels)


def _named_columns(first_row: list[str]) -> tuple[int, int] | None:
    header = [cell.lower().replace(" ", "_") for cell in first_row]
    paths, labels = (
        [place for place, cell in enumerate(header) if pattern.fullmatch(cell)]
        for pattern in (_PATH_HEADER, _LABEL_HEADER)
    )
    paths = [
        place for place in paths if not header[place].endswith("id") and header[place] != "name"
    ] or paths
    return (paths[0], labels[0]) if len(paths) == len(labels) == 1 else None


def _at_separator(separator: str, line: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:
        return [line]


def _at_space(split: Callable[[str, None, int], list[str]], line: str) -> list[str]:
    return [cell.strip('"') for cell in split(line.strip(), None, 1)]


def _best_splitter(lines: list[str], find: Callable[[str], Path | None]) -> Splitter:
    """The one under which most lines name a file or, if none does, have several cells."""

    def merit(split: Splitter) -> tuple[int, int]:
        rows = [cells for cells in map(split, lines) if len(cells) > 1]
        return sum(any(map(find, cells)) for cells in rows), len(rows)

    splitters: list[Splitter] = [partial(_at_separator, separator) for separator in "\t;,"]
    splitters += [partial(_at_space, str.rsplit), partial(_at_space, str.split)]
    return max(splitters, key=merit)
