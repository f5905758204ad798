"""Giving each split its labels, from class folders or label files. None of those is ignored in silence."""

import logging
import os
import re
from pathlib import Path

from bitmill.config.errors import InputError
from bitmill.data.photos.columns import NamedColumns
from bitmill.data.photos.lists import label_files, read_list
from bitmill.data.photos.scan import Listing, entries, images_under, is_flat, loose_images, scan_classes
from bitmill.data.photos.split_names import split_hinted_by

# Hugging Face's and Roboflow's, which say that the folders are no classes.
_AUTHORITATIVE = ("metadata", "_classes")
_NO_CLASS = re.compile(r"images?|imgs?|unknown|unlabell?ed", re.IGNORECASE)

log = logging.getLogger(__name__)


def lacks_classes(folder: Path) -> bool:
    """Whether it is flat, or holds just a folder such as `images`."""
    return is_flat(_inner(folder))


def _inner(folder: Path) -> Path:
    """Archives often unpack as `train/train`."""
    inside = [each.name for each in entries(folder) if each.is_dir()]
    is_wrapper = len(inside) == 1 and (inside[0] == folder.name or _NO_CLASS.fullmatch(inside[0]))
    return _inner(folder / inside[0]) if is_wrapper and not loose_images(folder) else folder


def only_one(files: list[Path], key: str) -> Path:
    if len(files) > 1:
        problem = f"{files[0].parent} has the label files {files[0].name} and {files[1].name}."
        raise InputError(f"{problem} Name the one to use with data.train, data.val or data.test.", key)
    return files[0]


class Labeller:
    def __init__(self, root: Path | None, columns: NamedColumns, spare_files: list[Path]) -> None:
        """`spare_files` are the root's label files that are no split's own."""
        self._root, self._columns, self._spare = root, columns, spare_files
        self._read: dict[Path, Listing] = {}
        self._used: set[Path] = set()

    def read(self, place: Path, key: str, may_lack_labels: bool = False) -> Listing:
        if place.is_file():
            return self._use(place)
        if not place.is_dir():
            raise InputError(f"there is no folder or list file {place}.", key)
        inner = _inner(place)
        own = [file for folder in dict.fromkeys((place, inner)) for file in label_files(folder)]
        if own and loose_images(inner):
            listing = self._use(only_one([file for file in own if file.stem in _AUTHORITATIVE] or own, key))
            _mention_unlisted(listing, list(images_under(inner)))
            self._spare += own
            return listing
        if may_lack_labels and is_flat(inner):
            return Listing(place, [], [])
        listing = scan_classes(inner, key)
        self._spare += own
        for file in dict.fromkeys(self._spare):
            if listed := self._overruling(listing, file):
                log.info("The labels in %s are from %s, not from its folders.", place, file.name)
                _mention_unlisted(listed, listing.paths)
                return listed
        return listing

    def _list(self, file: Path) -> Listing:
        if file not in self._read:
            self._read[file] = read_list(file, self._root, self._columns)
        return self._read[file]

    def _use(self, file: Path) -> Listing:
        self._used.add(file)
        return self._list(file)

    def _overruling(self, scanned: Listing, file: Path) -> Listing | None:
        """The file's rows for these images, if they are to be used in place of the folders' names."""
        is_chosen = file.stem.lower() in (*_AUTHORITATIVE, "labels") or self._columns.label is not None
        try:
            whole = self._list(file)
        except InputError:
            if is_chosen:
                raise
            return None
        folder_of = {
            os.path.normpath(path): label for path, label in zip(scanned.paths, scanned.labels, strict=True)
        }
        listed = whole.rows([os.path.normpath(path) in folder_of for path in whole.paths])
        if not any(listed.labels):
            return None
        pairs = {
            (folder_of[os.path.normpath(path)], label)
            for path, label in zip(listed.paths, listed.labels, strict=True)
        }
        # A file may number the classes that the folders name.
        is_renaming = (
            len(pairs) == len(dict(pairs)) == len(set(listed.labels)) and file.stem not in _AUTHORITATIVE
        )
        agrees = all(folder == label for folder, label in pairs) or (
            is_renaming and self._columns.label is None
        )
        divides = len(set(listed.splits or ())) > 1
        if agrees or divides or is_chosen:
            self._used.add(file)
        return listed if divides or (is_chosen and not agrees) else None

    def mention_unused(self) -> None:
        for file in dict.fromkeys(self._spare):
            if file not in self._used:
                key = f"data.{split_hinted_by(file.stem) or 'train'}"
                log.warning(
                    "%s is not used. If it holds the labels, set %s to it, and perhaps data.label_column.",
                    file,
                    key,
                )
        if not self._used and self._columns != NamedColumns():
            key = "data.path_column" if self._columns.label is None else "data.label_column"
            raise InputError("has no effect, since no label file was found. Name it with data.train.", key)


def _mention_unlisted(listing: Listing, images: list[str]) -> None:
    if unlisted := sorted({*map(os.path.normpath, images)} - {*map(os.path.normpath, listing.paths)}):
        log.warning(
            "%s lacks %s images, such as %s. They are left out.",
            listing.origin,
            f"{len(unlisted):,}",
            unlisted[0],
        )
