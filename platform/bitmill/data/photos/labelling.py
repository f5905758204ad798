"""Giving each split its labels, from class folders or label files. None of those is ignored in silence."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from bitmill.config.errors import InputError
from bitmill.data.listings.ids import group_name
from bitmill.data.listings.scan import (
    Listing,
    entries,
    images_under,
    is_flat,
    loose_images,
    scan_classes,
    subfolders,
)
from bitmill.data.listings.split_names import split_hinted_by
from bitmill.data.listings.user_folders import FolderLevel
from bitmill.data.photos.unlabelled import images_around
from bitmill.data.tables.columns import NamedColumns, NoSuchColumn
from bitmill.data.tables.discovery import has_label_column, ids_in, label_files
from bitmill.data.tables.lists import UnclearSplit, read_list
from bitmill.data.tables.page_record import is_saved_beside_its_sheet
from bitmill.data.tables.twins import twins_of
from bitmill.data.tables.workbook import WORKBOOK_ENDINGS, is_workbook

_STANDARD_NAMES = ("metadata", "_classes", "labels")
_STANDARD_FILES = ("metadata.csv", "metadata.jsonl", "metadata.parquet", "_classes.csv", "labels.csv")
_NO_CLASS = re.compile(r"images?|imgs?|unknown|unlabell?ed", re.IGNORECASE)
_SHARD = re.compile(r"\D*(batch|shard|part|chunk)\D*\d+", re.IGNORECASE)
_UNREAD = re.compile(
    r".*(label|annotation|metadata|train).*\.(json|xlsx?|ods|numbers|xml|mat)", re.IGNORECASE
)
_MOST_MENTIONED = 3

log = logging.getLogger(__name__)


def lacks_classes(folder: Path) -> bool:
    """Whether it is flat, or holds just a folder such as `images`."""
    return is_flat(unwrapped(folder))


def unwrapped(folder: Path, classes: Collection[str] = ()) -> Path:
    """Archives often unpack as `train/train`."""
    inside = [each.name for each in subfolders(folder)]
    is_wrapper = len(inside) == 1 and (inside[0] == folder.name or _NO_CLASS.fullmatch(inside[0]))
    if is_wrapper and inside[0] not in classes and not loose_images(folder):
        return unwrapped(folder / inside[0])
    return folder


def only_one(files: list[Path], key: str) -> Path:
    if len(files) > 1:
        problem = f"{files[0].parent} has the label files {files[0].name} and {files[1].name}."
        raise InputError(f"{problem} Name the one to use with data.train, data.val or data.test.", key)
    return files[0]


class Labeller:
    """The training split is to be read first."""

    def __init__(
        self, root: Path | None, columns: NamedColumns, spare_files: list[Path], level: FolderLevel | None
    ) -> None:
        """`spare_files` are the root's label files that are no split's own."""
        self._level, self._needs_users = level, False
        self._root, self._columns, self._spare = root, columns, spare_files
        self._read: dict[Path, Listing] = {}
        self._used: set[Path] = set()
        self._within: list[Path] = []
        self._split = "train"
        self.around: dict[str, list[str]] = defaultdict(list)
        """By split, the images that its label files might be expected to list."""
        self._folders: list[Path] = []
        self._train: Listing | None = None

    def read(self, place: Path, key: str, split: str, may_lack_labels: bool, needs_users: bool) -> Listing:
        self._needs_users, self._split = needs_users, split
        try:
            listing = self._use(place) if place.is_file() else self._read_folder(place, key, may_lack_labels)
            self.around[split] += images_around(listing, self._root) if place.is_file() else ()
        except NoSuchColumn:
            if not may_lack_labels:
                raise
            listing = Listing(place, [], [])
        self._train = self._train or listing
        if listing.guessed_column not in (None, self._train.guessed_column) and self._train.origin.is_file():
            return replace(listing, labels=[""] * len(listing.paths))  # That column is something else.
        return listing

    @property
    def files(self) -> list[Path]:
        """All label files that it has come across."""
        return [*(each.origin for each in self._used_listings), *self._spare, *self._within]

    @property
    def listed(self) -> list[str]:
        """The images of all label files that it has used, whatever became of their rows."""
        return [path for each in self._used_listings for path in each.paths]

    @property
    def _used_listings(self) -> list[Listing]:
        return [listing for file, listing in self._read.items() if file in self._used]

    def _read_folder(self, place: Path, key: str, may_lack_labels: bool) -> Listing:
        if not place.is_dir():
            raise InputError(f"there is no folder or list file {place}.", key)
        inner = unwrapped(place, set(self._train.labels) if self._train else ())
        own = [file for folder in dict.fromkeys((place, inner)) for file in label_files(folder)]
        self._spare += own
        if own and loose_images(inner):
            self.around[self._split] += images_under(inner)
            return self._use(only_one([file for file in own if file.stem in _STANDARD_NAMES] or own, key))
        if may_lack_labels and is_flat(inner):
            return Listing(place, [], [])
        scanned = self._level.scan(inner, key, self._needs_users) if self._level else scan_classes(inner, key)
        below = subfolders(inner)
        self._folders += [place, *below, *subfolders(self._root or place)]
        standard = ([file for name in _STANDARD_FILES if (file := each / name).is_file()] for each in below)
        within = [files[0] for files in standard if files]
        self._within += within
        candidates = [*([file] for file in dict.fromkeys(self._spare)), *([within] if within else [])]
        if self._needs_users and self._columns.user is not None:
            candidates = self._with_user_column(scanned, candidates, key)
        for files in candidates:
            if listed := self._overruling(scanned, files):
                log.info("%s is read with %s, not by its folders alone.", place, files[0])
                self.around[self._split] += scanned.paths
                return _with_users_of(scanned, listed)
        return scanned

    def _with_user_column(self, scanned: Listing, candidates: list[list[Path]], key: str) -> list[list[Path]]:
        """The one among the `candidates` that gives these images their users, if there is any."""
        images, found, missing = set(map(os.path.normpath, scanned.paths)), [], None
        for files in candidates:
            try:
                whole = Listing.joined(list(map(self._list, files)))
            except NoSuchColumn as error:
                missing = missing or error
            else:
                found += [] if images.isdisjoint(map(os.path.normpath, whole.paths)) else [files]
        if found:
            only_one([files[0] for files in found], key)
        elif missing:
            raise missing
        return found

    def _list(self, file: Path) -> Listing:
        if file not in self._read:
            is_for_training = self._split == "train"
            self._read[file] = read_list(file, self._root, self._columns, self._needs_users, is_for_training)
        return self._read[file]

    def _use(self, file: Path) -> Listing:
        self._used.add(file)
        return self._list(file)

    def _overruling(self, scanned: Listing, files: list[Path]) -> Listing | None:
        """The files' rows for these images, if they are to be used in place of the folders alone."""
        is_asked_for, file = self._columns.label is not None, files[0]
        has_labels = is_asked_for or has_label_column(file)
        is_chosen = is_asked_for or (has_labels and file.stem.lower() in _STANDARD_NAMES)
        try:
            whole = Listing.joined(list(map(self._list, files)))
        except InputError as error:
            if is_chosen or isinstance(error, UnclearSplit):
                raise
            return None
        if any(whole.labels) and not all(whole.by_split("train")["train"].labels) and not is_chosen:
            return None
        folder_of = dict(zip(map(os.path.normpath, scanned.paths), scanned.labels, strict=True))
        listed = whole.rows([os.path.normpath(path) in folder_of for path in whole.paths])
        folders = [folder_of[os.path.normpath(path)] for path in listed.paths]
        pairs = set(zip(folders, listed.labels, strict=True))
        # A file may number the classes that the folders name.
        is_renaming = len(pairs) == len(dict(pairs)) == len(set(listed.labels)) and not is_asked_for
        agrees = folders == listed.labels or (is_renaming and not all(map(_SHARD.fullmatch, folders)))
        divides = len(set(listed.splits or ())) > 1
        if listed.users:  # The settings ask for this file, whatever it is called.
            are_users = folders == listed.users != listed.labels
            agrees, is_chosen = agrees and not are_users, is_chosen or are_users or not whole.guessed_column
            if any(listed.labels) and not agrees and not is_chosen:
                remedy = "If it holds them, set data.label_column."
                log.warning(
                    "The classes are the folders, not %s of %s. %s", whole.guessed_column, file, remedy
                )
        if any(listed.labels) and not agrees and not is_chosen:  # The folders may be the patients.
            names = set(map(group_name, folders))
            is_chosen = any(names <= each for each in ids_in(file, self._root, self._columns))
        adds = divides or (self._needs_users and bool(listed.users))
        overrules = any(listed.labels) and not agrees and (is_chosen or (divides and has_labels))
        may_divide = scanned.origin == self._root and split_hinted_by(file.stem)
        if overrules or adds or (pairs and agrees and not may_divide):
            self._used.update(files)
        if overrules:
            return listed
        return replace(listed, origin=scanned.origin, labels=folders) if adds else None

    def mention_unused(self, group_files: list[Path]) -> None:
        self._used.update(group_files)
        self._used.update([twin for file in self._used for twin in twins_of(file)])
        folders = dict.fromkeys([*self._folders, *([self._root] if self._folders and self._root else [])])
        nearby = [
            Path(each.path)
            for folder in folders
            for each in entries(folder)
            if _UNREAD.fullmatch(each.name)
            or each.name.lower().endswith((".csv", ".jsonl", ".parquet", *WORKBOOK_ENDINGS))
        ]
        nearby = [file for file in nearby if file.parent != self._root or _UNREAD.fullmatch(file.name)]
        nearby = [file for file in nearby if not is_saved_beside_its_sheet(file)]
        unused = [each for each in dict.fromkeys((*self._spare, *nearby)) if each not in self._used]
        for file in unused[:_MOST_MENTIONED]:
            remedy = f"set data.{split_hinted_by(file.stem) or 'train'} to it, and perhaps data.label_column"
            if _UNREAD.fullmatch(file.name) and not is_workbook(file):
                remedy = "save it as CSV"
            log.warning("%s is not used. If it holds the labels, %s.", file, remedy)
        if not self._used and (self._columns.label, self._columns.path) != (None, None):
            log.warning("data.label_column and data.path_column have no effect: no label file was found.")


def _with_users_of(scanned: Listing, listed: Listing) -> Listing:
    """And with its groups."""
    row_of = {os.path.normpath(path): row for row, path in enumerate(scanned.paths)}
    rows = [row_of[os.path.normpath(path)] for path in listed.paths]
    users, groups = (each and [each[row] for row in rows] for each in (scanned.users, scanned.groups))
    return replace(listed, users=users or listed.users, groups=groups)
