"""A folder of photos that is being labelled: which have a label so far, and which may get one."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from bitmill.config.errors import InputError
from bitmill.data.listings.reading import once, one_reading
from bitmill.data.listings.scan import (
    Listing,
    absolute,
    class_name,
    image_folders,
    images_under,
    scan_classes,
    scan_unlabelled,
)
from bitmill.data.listings.set_aside import lies_aside, setting_aside
from bitmill.data.listings.spellings import class_changes, is_missing, spelling_key
from bitmill.data.listings.split_names import SPLIT_BY_NAME, split_hinted_by
from bitmill.data.photos.folder import Folder
from bitmill.data.photos.groups import id_columns
from bitmill.data.photos.labelling import lacks_classes, unwrapped
from bitmill.data.tables.discovery import label_files
from bitmill.data.tables.lists import read_list
from bitmill.data.tables.page_saves import take_saved
from bitmill.data.tables.twins import twins_of

_NO_CLASS = re.compile(r"unknown|unsorted|to[-_ ]?label", re.IGNORECASE)
_SCORED = ("val", "test")


@dataclass
class Pool:
    images: set[str]
    """All that may be trained on."""
    labels: dict[str, str] = field(default_factory=dict)
    places: dict[str, Path] = field(default_factory=dict)
    """By key under `data`: the unlabelled images' folder, and any labelled validation and test split."""
    held_rows: dict[str, tuple[str, str]] = field(default_factory=dict)
    """By image, the label and split of the rows that a label file sets aside."""
    ids: dict[str, dict[str, str]] = field(default_factory=dict)
    """By header and image, the patient or the like that label files name. Any `group_column` is first."""
    scored_classes: set[str] = field(default_factory=set)
    """Those of the validation and test split."""
    remarks: list[str] = field(default_factory=list)
    _origins: dict[str, Path] = field(default_factory=dict)

    @property
    def classes(self) -> list[str]:
        """One spelling of each, which is the training split's if that has the class."""
        names = [name for name in sorted(self.scored_classes) if not is_missing(name)]
        known = {*map(spelling_key, self.labels.values())}
        return sorted({*self.labels.values(), *(name for name in names if spelling_key(name) not in known)})

    def add_labels(self, listing: Listing) -> None:
        for path, label in zip(map(absolute, listing.paths), listing.labels, strict=True):
            self.images.add(path)
            if is_missing(label):
                continue
            origin = self._origins.setdefault(path, listing.origin)
            if spelling_key(before := self.labels.setdefault(path, label)) != spelling_key(label):
                problem = f"{path} is {before!r} in {origin}, and {label!r} in {listing.origin}."
                remedy = " If the folders are no classes, set data.labels=false." * listing.origin.is_dir()
                raise InputError(f"{problem} An image has one class.{remedy}")


@one_reading()
def read_pool(source: Folder, root: Path, sheet: Path) -> Pool:
    """`sheet` is the file to be written. If it exists, it has labels too."""
    with setting_aside(source.unlabelled_test):
        return _read_pool(source, root, sheet)


def _read_pool(source: Folder, root: Path, sheet: Path) -> Pool:
    pool = Pool({*map(absolute, scan_unlabelled(root, "").paths)})
    if source.unlabelled:
        pool.images.update(map(absolute, scan_unlabelled(source.unlabelled, "data.unlabelled").paths))
    folders = {SPLIT_BY_NAME.get(each.name.lower()): each for each in image_folders(root)}
    files = [
        *label_files(root),
        *(file for each in folders.keys() - {None} for file in label_files(folders[each])),
    ]
    once(take_saved, sheet)  # It may write the sheet anew from a workbook.
    saved = [each for each in (sheet, *twins_of(sheet)) if each.exists()]
    hinted = {
        file: split_hinted_by(str(file.relative_to(root))) for file in sorted(files) if file not in saved
    }
    scored: dict[str, Path] = {}
    for split in _SCORED:
        listed = next((file for file, hint in hinted.items() if hint == split), None)
        if place := getattr(source, split) or listed or folders.get(split):
            scored[split] = place
    held = [path for split in _SCORED if split in folders for path in images_under(folders[split])]
    for split, place in scored.items():
        rows = None if place.is_dir() else read_list(place, root, source.columns)
        held += rows.paths if rows else images_under(place)
        if all(rows.labels) if rows else not lacks_classes(place):
            pool.places[split] = place
            inside = [] if rows else _class_folders(unwrapped(place), source)
            pool.scored_classes.update(rows.labels if rows else (class_name(each.name) for each in inside))

    if source.train and not source.train.is_dir():
        files = [source.train]
    else:
        files = [file for file, hint in hinted.items() if hint not in _SCORED and file not in scored.values()]
    listings = [
        read_list(file, root, source.columns, is_for_training=True) for file in files if file not in saved
    ]
    listings += [read_list(each, root, is_for_training=True) for each in saved[:1]]
    for listing in listings:
        parts = listing.by_split("train")
        pool.add_labels(parts.pop("train"))
        for split, part in parts.items():
            pool.held_rows |= {
                absolute(path): (label, split) for path, label in zip(part.paths, part.labels, strict=True)
            }
    held += pool.held_rows
    pool.scored_classes.update(label for label, _ in pool.held_rows.values())
    pool.images -= {*map(absolute, held), *filter(lies_aside, pool.images - pool.labels.keys())}
    if source.unlabelled_test:
        pool.places["unlabelled_test"] = source.unlabelled_test
    train = folders.get("train", root)
    is_all_in_train = all(path.startswith(f"{train}{os.sep}") for path in pool.images)
    pool.places["unlabelled"] = source.unlabelled or (train if is_all_in_train else root)

    if source.train and source.train.is_dir():
        pool.add_labels(scan_classes(source.train, "data.train"))
    elif source.labels and not source.train:
        _add_class_folders(pool, train, source)
    labels = {path: label for path, label in pool.labels.items() if path in pool.images}
    changes = class_changes([*labels.values()], [], root)
    pool.labels = {path: name for path, label in labels.items() if (name := changes.get(label, label))}
    known = dict.fromkeys([*pool.images, *pool.held_rows], "") | pool.labels
    for column in id_columns(known, [each.origin for each in listings], root, source.columns):
        pool.ids.setdefault(column.header or "group", column.of_image)
    if held:
        pool.remarks.append(f"The {len({*map(absolute, held)}):,} validation and test photos are left out.")
    return pool


def _class_folders(place: Path, source: Folder) -> list[Path]:
    folders = image_folders(place)
    if "outer" in (source.group_folder, source.user_folder):
        return [each for folder in folders for each in image_folders(folder)]
    return folders


def _add_class_folders(pool: Pool, place: Path, source: Folder) -> None:
    """Folders may as well be dates or cameras. They are classes if some photos have yet to be sorted in."""
    folders, unlabelled = _class_folders(place, source), source.unlabelled
    inside = {
        path: class_name(folder.name)
        for folder in folders
        if not (_NO_CLASS.fullmatch(folder.name) or is_missing(folder.name))
        and not (unlabelled and folder.samefile(unlabelled))
        for path in map(absolute, images_under(folder))
        if path in pool.images
    }
    if len(names := sorted(set(inside.values()))) < 2:
        return
    named = f"The folders {names[0]!r}, {names[1]!r}{' and so on' * (len(names) > 2)}"
    if len(inside) == len(pool.images):
        pool.remarks.append(f"{named} are not taken for classes, since no photo lies outside them.")
        return
    pool.add_labels(Listing(place, [*inside], [*inside.values()]))
    pool.remarks.append(
        f"{named} are taken for classes. If they are none, remove their rows from the CSV, "
        "and set data.labels=false."
    )
