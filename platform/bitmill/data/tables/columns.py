"""Telling a label file's header, and which of its columns hold the path, class, split and user."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from bitmill.config.errors import InputError, suggest
from bitmill.data.listings.ids import id_noun, is_never_a_class, is_no_class
from bitmill.data.listings.scan import has_image_ending
from bitmill.data.listings.split_names import SPLIT_BY_NAME, split_marked_by
from bitmill.data.tables.delimited import SAMPLED_ROWS
from bitmill.data.tables.label_studio import own_columns
from bitmill.data.tables.table import Table, folded, read_table

_PATH = re.compile(r"(image|img)|((image|img|file)_?)?(path|file|name|filename|id)|fname|id_code")
_LABEL = re.compile(r"labels?|class(_name)?|category|target")
_SPLIT = re.compile(r"(data_?)?(split|set|subset|partition)|is_(valid|val|test|train|training)(_image)?")
_MAY_BE_SPLIT = re.compile(r"phase|usage|use|stage|mode|fold|purpose")
_NOTES = re.compile(r"notes?|remarks?|comments?")
_NO_LABEL = re.compile(r"|#|no\.|index|unnamed:_\d+|text|caption|prompt|description|width|height")


class NoSuchColumn(InputError):
    """In a test split, that only means that it has no labels."""


@dataclass(frozen=True)
class NamedColumns:
    """As the user gave them: by header, or by number from 1."""

    path: int | str | None = None
    label: int | str | None = None
    user: int | str | None = None
    group: int | str | None = None
    finds_group: bool = True
    """Whether a column that is plainly an id is taken for the groups, if none is named."""

    @property
    def are_numbered(self) -> bool:
        return any(isinstance(each, int) for each in (self.label, self.user, self.group))


UNNAMED = NamedColumns()


@dataclass(frozen=True)
class Columns:
    path: int
    labels: tuple[int, ...]
    """None in a file without labels, and several if they are one-hot."""
    split: int | None
    width: int
    is_guess: bool = False
    """Whether the labels' column was only the one that was left."""
    user: int | None = None
    ids: tuple[int, ...] = ()
    """Those that were passed over for the class, since they name a patient or the like."""


class _Fitness(NamedTuple):
    """Of a column to be the paths, with what weighs most first."""

    is_the_users_own: bool
    are_paths: bool
    are_ids: bool
    are_files: bool
    is_named: bool
    are_mostly_found: bool
    found: int
    is_no_id: bool


def is_label_or_split(heading: str) -> bool:
    return bool(_LABEL.fullmatch(folded(heading)) or _SPLIT.fullmatch(folded(heading)))


def read_headed(file: Path, root: Path | None, named: NamedColumns) -> Table:
    table = with_header(read_table(file, root, named.are_numbered), named)
    if not table.rows:
        raise table.error("lists no images.")
    return table


def with_header(table: Table, named: NamedColumns) -> Table:
    """Without any title above the header."""
    if table.header:
        return table
    found = _with_header_row(table, named)
    first = next(iter(found.rows), 0)
    above = [cells for line, cells in table.comments.items() if line < first]
    if found.header or not above or len(above[-1]) != len(found.rows[first]):
        return found
    # A column of numbers is often headed `#`, and NumPy writes its header as a comment.
    header = [above[-1][0].lstrip("# ") or "#", *above[-1][1:]]
    is_named = any(_PATH.fullmatch(folded(cell)) for cell in header) and len(header) > 2
    return replace(found, header=header) if is_named or (header[0] == "#" and len(header) > 2) else found


def _with_header_row(table: Table, named: NamedColumns) -> Table:
    top, header_line = list(islice(table.rows.items(), SAMPLED_ROWS)), None
    names = {
        folded(each) for each in (named.path, named.label, named.user, named.group) if isinstance(each, str)
    }
    for place, (line, cells) in enumerate(top):
        is_named = any(_PATH.fullmatch(folded(cell)) or folded(cell) in names for cell in cells)
        if any(map(has_image_ending, cells)) or (not is_named and any(map(table.find, cells))):
            above = top[place - 1] if place and header_line is None else None
            if above and not _is_like_a_row(above[1], table):
                header_line = above[0]
            break
        if is_named:
            header_line = line
            if sum(map(bool, cells)) > 1:
                break
    if header_line is None:
        return table
    rows = {line: cells for line, cells in table.rows.items() if line > header_line}
    header = table.rows[header_line]
    is_title = sum(map(bool, header)) < 2 < 1 + sum(map(bool, next(iter(rows.values()), [])))
    return replace(table, rows=rows, header=None if is_title else header)


def _is_like_a_row(cells: list[str], table: Table) -> bool:
    """One whose file is missing, and no header."""
    has_a_class = sum(each[-1] == cells[-1] for each in table.rows.values()) > 1
    return (
        all(cells[:2])
        and len(cells) > 1
        and (has_a_class or any(re.search(r"[\d/]", each) for each in cells[:2]))
    )


def _split_column(table: Table, others: list[int]) -> int | None:
    """By its values, or else by its header. A file's only other column is its classes, unless headed so."""

    def holds_splits(place: int, name: str) -> bool:
        counts = Counter(table.column(place))
        blanks = counts.pop("", 0)
        marks = {value: split for value in counts if (split := split_marked_by(value))}
        # A typing mistake or a blank is to be named, and must not hide the column.
        is_mostly = 2 * sum(counts[value] for value in marks) > counts.total()
        if _SPLIT.fullmatch(name) or _MAY_BE_SPLIT.fullmatch(name):
            return is_mostly or len({*marks.values()}) > 1
        varies = len({*marks.values()}) > 1 or (bool(blanks) and len(marks) == len(counts))
        return is_mostly and varies and len(others) > 1 and not _LABEL.fullmatch(name)

    header = table.headings
    names = {place: header[place] if header else "" for place in others}
    headed = [place for place in others if _SPLIT.fullmatch(names[place])]
    flags = [place for place in headed if names[place].startswith("is_")]
    if any(map(_LABEL.fullmatch, names.values())):  # Else `train` may be a class among one-hot columns.
        flags += [each for each in others if names[each] in SPLIT_BY_NAME and _are_flags(table, [each])]
    by_values = (place for place in [*headed, *others] if place in flags or holds_splits(place, names[place]))
    return next(by_values, next(iter(headed), None))


def choose_columns(
    table: Table, named: NamedColumns, needs_user: bool = False, needs_label: bool = True
) -> Columns:
    """Unless it `needs_user`, the file may lack the users' column."""
    if not needs_label:
        try:
            return choose_columns(table, named)
        except InputError:
            return _columns(table, replace(named, label=None, user=None), needs_label=False)
    if named.user is None or needs_user:
        return _columns(table, named)
    with suppress(NoSuchColumn):
        columns = _columns(table, named)
        if isinstance(named.user, str):
            return columns
        # In a file without users, their number falls on another column.
        is_other = table.header and is_label_or_split(table.header[named.user - 1])
        may_be_one_hot = len(columns.labels) > 1 or columns.is_guess
        is_one_hot = may_be_one_hot and _are_flags(table, [*columns.labels, named.user - 1])
        if columns.labels and not is_other and not is_one_hot:
            return columns
    return _columns(table, replace(named, user=None))


def _columns(table: Table, named: NamedColumns, needs_label: bool = True) -> Columns:
    sample, header = table.sample, table.headings
    # The first rows may be unlabelled.
    widths = (len(_without_empty_end(cells)) for cells in table.rows.values())
    width = len(header) or (next((each for each in widths if each > 1), 1) if len(sample[0]) > 1 else 1)
    recorded = own_columns(header)

    def fitness(place: int) -> _Fitness:
        cells, name = [row[place] for row in sample if place < len(row)], header[place] if header else ""
        is_named = bool(_PATH.fullmatch(name)) or (not header and place == 0)
        found = sum(bool(table.find(cell)) for cell in set(cells))
        is_whole = any(has_image_ending(cell) or "/" in cell for cell in cells)
        # Where the names of files find nothing, the rows' numbers may still be those of files by chance.
        are_files = any(has_image_ending(cell) and (is_named or "://" not in cell) for cell in cells)
        are_numbers = all(cell.removesuffix(".0").isdigit() for cell in cells)
        are_ids = bool(found) and is_named and not are_numbers
        is_counter = name in ("id", "#", "no.", "index", "") and are_numbers
        return _Fitness(
            place not in recorded,
            bool(found) and is_whole,
            are_ids,
            are_files,
            is_named,
            2 * found > len(cells) and not is_counter,
            found,
            not name.endswith("id"),
        )

    path = max(range(width), key=fitness) if named.path is None else _place(table, named.path, "path", width)
    user = None if named.user is None else _place(table, named.user, "user", width)
    group = None
    with suppress(NoSuchColumn):  # Another file may have the groups.
        group = _place(table, named.group, "group", width) if named.group else None
    if path in (user, group) and named.path is None and width > 1:  # Their numbers may be those of files.
        other = max((place for place in range(width) if place != path), key=fitness)
        path = other if fitness(other).found and not fitness(path).are_paths else path
    if user == path:
        raise _taken(table, named, "paths")
    split = _split_column(table, [each for each in range(width) if each not in (path, user)])
    if named.label is not None:
        if (label := _place(table, named.label, "label", width)) == path:
            raise table.error(
                f"data.label_column is {named.label}, the column of the paths. They count from 1."
            )
        if label == user:
            raise _taken(table, named, "classes")
        if label == group and isinstance(named.group, str):
            raise table.error(f"data.group_column is {named.group}, the column of the classes.")
        return Columns(path, (label,), None if split == label else split, width, user=user)
    rest = [place for place in range(width) if place not in (path, split, user, *recorded)]
    if not needs_label:
        return Columns(path, (), split, width)
    ids = _id_columns(table, named, header, rest, group)
    labels = _label_columns(table, header, [place for place in rest if place not in ids])
    is_guess = len(labels) == 1 and bool(header) and not _LABEL.fullmatch(header[labels[0]])
    return Columns(path, labels, split, width, is_guess, user, ids)


def _id_columns(
    table: Table, named: NamedColumns, header: list[str], rest: list[int], group: int | None
) -> tuple[int, ...]:
    """A file's only other column is its classes, unless it is sure to be something else."""
    others = [place for place in rest if not (header and _NO_LABEL.fullmatch(header[place]))]
    given = [place for place in rest if place == group]
    # In a file without groups, the number falls on another column.
    if isinstance(named.group, int) and given:
        is_other = (header and is_label_or_split(header[given[0]])) or _are_flags(table, others)
        given = [] if is_other or others == given else given
    plain = [
        place
        for place in (others if header and named.finds_group and table.file.stem != "_classes" else ())
        if id_noun(header[place]) and is_no_class(header[place], table.column(place))
    ]
    sure = [place for place in plain if is_never_a_class(header[place])]
    return tuple({*given, *(plain if set(others) - {*given, *plain} else sure)})


def _taken(table: Table, named: NamedColumns, content: str) -> InputError:
    hint = " They count from 1." if isinstance(named.user, int) else ""
    problem = f"data.user_column is {named.user}, the column of the {content}.{hint}"
    return table.error(problem, kind=NoSuchColumn)


def _are_flags(table: Table, places: list[int]) -> bool:
    cells = {row[place] for row in table.rows.values() for place in places if place < len(row)}
    return cells <= {"0", "1", "0.0", "1.0"}


def _without_empty_end(cells: list[str]) -> list[str]:
    return cells[: max((place + 1 for place, cell in enumerate(cells) if cell), default=1)]


def _place(table: Table, column: int | str, role: str, width: int) -> int:
    header, key = table.headings, f"data.{role}_column"
    if isinstance(column, int):
        if not 1 <= column <= width:
            raise table.error(f"{key} is {column}, and its columns are 1 to {width}.", kind=NoSuchColumn)
        return column - 1
    if folded(column) not in header:
        hint = column_hint(column, table)
        raise table.error(f"has no column '{column}', which {key} names. {hint}", kind=NoSuchColumn)
    return header.index(folded(column))


def column_hint(column: str, table: Table) -> str:
    return suggest(column, table.header) if table.header else "It has no header, so give a number, from 1."


def _label_columns(table: Table, header: list[str], rest: list[int]) -> tuple[int, ...]:
    if table.file.stem == "_classes" and header and len(rest) > 1:
        return tuple(rest)
    if header:
        others = [place for place in rest if not _NO_LABEL.fullmatch(header[place])]
        named = [place for place in others if _LABEL.fullmatch(header[place])]
        is_one_hot = len(others) > 1 and _are_flags(table, others)
        if is_one_hot and not named:
            return tuple(others)
        likely = [
            each for each in others if not (_PATH.fullmatch(header[each]) or _NOTES.fullmatch(header[each]))
        ]
        rest = named or likely or others
    if len(rest) > 1:
        options = ", ".join(table.header[place] if table.header else str(place + 1) for place in rest[:20])
        raise table.error(
            f"has several columns that could be the class: {options}. Choose one with data.label_column."
        )
    return tuple(rest)
