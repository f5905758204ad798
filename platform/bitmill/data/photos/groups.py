"""Giving each image its group: the patient, object or video that it shows."""

import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from bitmill.config.errors import InputError
from bitmill.data.listings.ids import FEWEST_GROUPS, group_name, id_noun, may_be_groups, names_people, says_id
from bitmill.data.listings.scan import Listing, absolute
from bitmill.data.listings.user_folders import UserFolder, folders_of
from bitmill.data.photos.unlabelled import UNLABELLED
from bitmill.data.tables.columns import (
    NamedColumns,
    choose_columns,
    column_hint,
    is_label_or_split,
    read_headed,
)
from bitmill.data.tables.lists import row_splits
from bitmill.data.tables.table import folded

log = logging.getLogger(__name__)


class GroupFile:
    """A table that may give images their groups, whether or not it gives them their classes."""

    def __init__(self, file: Path, root: Path | None, named: NamedColumns) -> None:
        self.table = read_headed(file, root, named)
        self.header = self.table.header or []
        self._columns = choose_columns(self.table, named, needs_label=False)

    @cached_property
    def _images(self) -> list[list[str]]:
        """For each row. Such a table may well list images that are not there."""
        splits: list[str | None] = [None] * len(self.table.rows)
        with suppress(InputError):
            splits = [*(row_splits(self.table, self._columns) or splits)]
        rows = zip(self.table.column(self._columns.path), self.table.rows.values(), splits, strict=True)
        return [self._named_by(*row) for row in rows]

    def _named_by(self, name: str, cells: list[str], split: str | None) -> list[str]:
        """Of namesakes, it is the one in the folder that another cell names, such as its class's."""
        found = self.table.find(name, split) or self.table.find(name, "test")
        inside = (self.table.find(f"{cell}/{name}", split) for cell in cells if cell and len(found) > 1)
        return next((each for each in inside if len(each) == 1), found)

    def place(self, column: int | str) -> int | None:
        """Another split's file may spell `patient_id` as `PatientID`, or lack it."""
        if isinstance(column, int):
            places = [column - 1] * (1 <= column <= self._columns.width)
            places = [each for each in places if not (self.header and is_label_or_split(self.header[each]))]
        else:
            places = [place for place, name in enumerate(self.table.headings) if name == folded(column)]
            if noun := id_noun(column):
                places += [place for place, name in enumerate(self.header) if id_noun(name) == noun]
        return next((place for place in places if place != self._columns.path), None)

    def groups(self, place: int) -> dict[str, str]:
        """By the image's absolute path."""
        found: dict[str, str] = {}
        for line, images, cell in zip(self.table.rows, self._images, self.table.column(place), strict=True):
            for image in map(absolute, images) if (name := group_name(cell)) else ():
                if found.setdefault(image, name) != name:
                    problem = f"puts {image} in the group '{name}', and an earlier row in '{found[image]}'."
                    raise self.table.error(f"{problem} Write its path, and give it one group.", line)
        return found


@dataclass(frozen=True)
class GroupColumn:
    """As all label files together have it."""

    header: str | None
    files: list[Path]
    of_image: dict[str, str]

    @property
    def count(self) -> int:
        return len(set(self.of_image.values()))

    def lies_within(self, other: "GroupColumn") -> bool:
        """Whether each of its groups is part of one of the other's, as a lesion is of a patient."""
        pairs = {(name, other.of_image.get(path)) for path, name in self.of_image.items()}
        return len(pairs) == self.count and all(outer for _, outer in pairs)

    def filled_from(self, others: list["GroupColumn"]) -> "GroupColumn":
        """An image without a patient may still have a lesion."""
        spare = {
            path: f"{each.header} {name}"
            for each in sorted(others, key=lambda each: each.count)
            if says_id(each.header or "") and each.count > self.count
            for path, name in each.of_image.items()
        }
        return replace(self, of_image=spare | self.of_image) if self.of_image else self

    def given_to(self, listing: Listing) -> Listing:
        groups = [self.of_image.get(absolute(path), "") for path in listing.paths]
        return replace(listing, groups=groups, group_column=self.header) if any(groups) else listing


def find_group_column(
    listings: dict[str, Listing],
    files: Iterable[Path],
    root: Path | None,
    named: NamedColumns,
    is_needed: bool,
) -> GroupColumn | None:
    """The one that is named, or else one that is plainly an id. If it `is_needed`, a named one must exist."""
    tables = _tables(files, root, named)
    labels = {
        absolute(path): label
        for each in (listings.values() if named.group is not None or _id_headers(tables) else ())
        for path, label in zip(each.paths, each.labels, strict=True)
    }
    ids = _plain_ids(tables, labels)
    if not (column := _best_of(ids) if named.group is None else _read(tables, named.group, labels)):
        return None
    if named.group is not None and is_needed and not column.given_to(listings["train"]).groups:
        raise InputError(_why_none(tables, named.group, listings["train"].origin), "data.group_column")
    return column.filled_from(ids)


def id_columns(
    labels: dict[str, str], files: Iterable[Path], root: Path | None, named: NamedColumns
) -> list[GroupColumn]:
    """Any named one, and then all that may give these images groups, even if no value repeats yet."""
    tables = _tables(files, root, named)
    headers = [*([] if named.group is None else [named.group]), *_id_headers(tables) * named.finds_group]
    columns = [_read(tables, header, labels) for header in headers]
    return [each for each in columns if each.of_image]


def _tables(files: Iterable[Path], root: Path | None, named: NamedColumns) -> list[GroupFile]:
    tables = []
    for file in dict.fromkeys(files):
        with suppress(InputError):  # Reading the labels reports a damaged file, or names it as unused.
            tables.append(GroupFile(file, root, named))
    return tables


def _id_headers(tables: list[GroupFile]) -> list[str]:
    return list(dict.fromkeys(name for table in tables for name in table.header if id_noun(name)))


def _read(tables: list[GroupFile], column: int | str, labels: dict[str, str]) -> GroupColumn:
    header = None
    files: list[Path] = []
    of_image: dict[str, str] = {}
    for each in tables:
        if (place := each.place(column)) is None:
            continue
        found = {path: name for path, name in each.groups(place).items() if path in labels}
        # In a file without groups, their number may fall on the classes.
        is_other = isinstance(column, int) and (
            all(name == group_name(labels[path]) for path, name in found.items())
            or (bool(files) and set(found.values()) <= {"0", "1"} and len(set(of_image.values())) > 2)
        )
        if found and not is_other:
            header = header or (each.header[place] if each.header else None)
            files.append(each.table.file)
            of_image = found | of_image
    return GroupColumn(header, files, of_image)


def _plain_ids(tables: list[GroupFile], labels: dict[str, str]) -> list[GroupColumn]:
    found = []
    for header in _id_headers(tables):
        column = _read(tables, header, labels)
        pairs = {(labels[path], name) for path, name in column.of_image.items() if labels[path]}
        is_class_in_disguise = bool(pairs) and len(pairs) == len(dict(pairs))
        # A patient with one photo here may have more among those that some weights were trained on.
        matters = column.count < len(column.of_image) or names_people(header)
        if matters and may_be_groups(header, column.count) and not is_class_in_disguise:
            found.append(column)
    return found


def _best_of(ids: list[GroupColumn]) -> GroupColumn | None:
    """The patients, or else the coarsest that another lies within. One that cuts across is a numbering."""

    def merit(column: GroupColumn) -> tuple[bool, ...]:
        header = column.header or ""
        return (
            column.count < len(column.of_image),
            column.count >= FEWEST_GROUPS,
            names_people(header),
            says_id(header),
        )

    if not ids:
        return None
    best = [each for each in ids if merit(each) == max(map(merit, ids))]
    finest = max(best, key=lambda each: each.count)
    column = min((each for each in best if finest.lies_within(each)), key=lambda each: each.count)
    if column.count < len(column.of_image):
        log.info(
            "The column %s of %s puts the images in %s groups, which are kept whole. "
            "Name another with data.group_column, or set that to false.",
            column.header,
            column.files[0],
            f"{column.count:,}",
        )
    return column


def _why_none(tables: list[GroupFile], column: int | str, origin: Path) -> str:
    if not tables:
        remedy = "Name one with data.train or, if folders are the groups, set data.group_folder instead."
        return f"names a column, and no label file lists the images of {origin}. {remedy}"
    first = tables[0].table
    if isinstance(column, int):
        return f"is {column}, and that column of {first.file} holds no groups. They count from 1."
    if any(folded(column) in each.table.headings for each in tables):
        return f"is '{column}', and that column gives no training image a group."
    return f"{first.file} has no column '{column}'. {column_hint(column, first)}"


def with_folder_groups(
    listings: dict[str, Listing], position: UserFolder, unlabelled: Path | None, is_needed: bool
) -> dict[str, Listing]:
    """Class folders have their groups already. This adds those of listed and unlabelled images."""
    listed = [name for name, each in listings.items() if name != UNLABELLED and not each.origin.is_dir()]
    if listed:
        depth = 1 if position == "inner" else _outermost_depth(listings[listed[0]])
        for name in listed:
            groups = [_folder_above(path, depth) for path in listings[name].paths]
            listings = listings | {name: replace(listings[name], groups=groups)}
    if is_needed and len(set(listings["train"].groups or ()) - {""}) < 2:
        problem = f"is {position}, and the images of {listings['train'].origin} lie in no groups' folders."
        raise InputError(problem, "data.group_folder")
    if not (rest := listings.get(UNLABELLED)):
        return listings
    known = {group for each in listings.values() for group in each.groups or ()}

    def group_of(path: str) -> str:
        if not (unlabelled and Path(path).is_relative_to(unlabelled)):
            return _folder_above(path, depth) if listed else ""
        return group_by_folder(path, unlabelled, position, known)

    given = rest.groups or [""] * len(rest.paths)
    groups = [group or group_of(path) for path, group in zip(rest.paths, given, strict=True)]
    return listings | {UNLABELLED: replace(rest, groups=groups)}


def group_by_folder(image: str, top: Path, position: UserFolder, known: set[str]) -> str:
    """Unlabelled images may be laid out as the labelled ones are, or without the classes."""
    names = [*map(group_name, folders_of(image, top))][:: 1 if position == "outer" else -1]
    return next((name for name in names if name in known), names[0] if names else "")


def _folder_above(image: str, depth: int) -> str:
    return group_name("".join(absolute(image).split(os.sep)[-1 - depth : -depth]))  # noqa: PTH206


def _outermost_depth(listing: Listing) -> int:
    """How far above the images lies the first folder in which their paths differ."""
    paths = [*map(absolute, listing.paths)]
    top = Path(os.path.commonpath(paths or [os.sep]))
    if len(depths := {len(folders_of(path, top)): path for path in paths}) > 1:
        first, second, *_ = depths.values()
        raise InputError(f"is outer, and {first} and {second} lie at different depths.", "data.group_folder")
    return max([1, *depths])
