"""The user's own pictures."""

import logging
import os
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import field_validator, model_validator

from bitmill.config.errors import InputError
from bitmill.config.settings import Incidental
from bitmill.data.listings.reading import one_reading
from bitmill.data.listings.scan import Listing, images_under, is_flat, loose_images, scan_unlabelled
from bitmill.data.listings.set_aside import setting_aside
from bitmill.data.listings.spellings import with_one_spelling
from bitmill.data.listings.user_folders import FolderLevel, UserFolder, is_one_level
from bitmill.data.photos.groups import find_group_column, group_by_folder, with_folder_groups
from bitmill.data.photos.labelling import Labeller, lacks_classes, only_one
from bitmill.data.photos.layout import find_splits, find_training_place
from bitmill.data.photos.source import PhotoSource
from bitmill.data.photos.unlabelled import (
    UNLABELLED,
    UNLABELLED_TEST,
    images_around,
    not_aside,
    only_labelled,
    with_unlabelled,
    with_unlisted,
)
from bitmill.data.source import reading_files
from bitmill.data.tables.columns import NamedColumns
from bitmill.data.tables.discovery import has_label_column, ids_in, label_files
from bitmill.data.tables.lists import read_list
from bitmill.data.tables.parquet import find_shards

Place = Annotated[Path | None, Incidental]
# The labels, users and groups themselves count in the id, through the data's fingerprint.
Column = Annotated[int | str | None, Incidental]

_MOST_ILLUSTRATIONS = 5
_SPLITS = ("train", "val", "test")
_OMITTED_IF_UNSET = (
    "user_column",
    "user_folder",
    "group_column",
    "group_folder",
    UNLABELLED,
    UNLABELLED_TEST,
)

log = logging.getLogger(__name__)


def _shards_in(folder: Path) -> dict[str, list[Path]]:
    """Unless it has more images than a repository of Parquet files may have for its README."""
    if not folder.is_dir() or next(islice(images_under(folder), _MOST_ILLUSTRATIONS, None), None):
        return {}
    return find_shards(folder)


class Folder(PhotoSource):
    """Your own pictures: in a folder per class, with label files, in Parquet files, or without labels."""

    name: ClassVar[str] = "folder"

    train: Place = None
    """The training images: a folder of class folders, or a label file. `root` is then not searched."""
    val: Place = None
    """The validation images: a folder of class folders, or a label file."""
    test: Place = None
    """The test images: a folder of class folders, or a label file."""
    unlabelled: Place = None
    """A folder of more training images, at any depth. Those that a split has already are passed over."""
    unlabelled_test: Place = None
    """A folder of new photos without labels, at any depth. Only the final test of `minimize` sees them."""
    labels: bool = True
    """With false, all training images at any depth are taken, and their folders are not read as classes."""
    path_column: Column = None
    """The label file's column of image paths, by its header or by its number from 1."""
    label_column: Column = None
    """The label file's column of classes, by its header or by its number from 1."""
    user_column: Column = None
    """The column that says whose each training image is, for `exchange.partition: natural`."""
    user_folder: Annotated[UserFolder | None, Incidental] = None
    """Which folder names an image's user: `outer` for USER/CLASS/image, `inner` for CLASS/USER/image."""
    group_column: Annotated[bool | int | str | None, Incidental] = None
    """The column of each image's patient, object or video. Unless false, one like `patient_id` is found."""
    group_folder: Annotated[UserFolder | None, Incidental] = None
    """Which folder names an image's group: `outer` for GROUP/CLASS/image, `inner` for CLASS/GROUP/image."""

    @field_validator("group_column")
    @classmethod
    def _names_a_column(cls, column: bool | int | str | None) -> bool | int | str | None:
        if column is True:
            raise ValueError("must be a column's header, its number from 1, or false")
        return column

    @model_validator(mode="after")
    def _has_one_kind_of_user(self) -> Self:
        if self.user_column is not None and self.user_folder:
            raise InputError("cannot be given beside user_column. Keep one.", "user_folder")
        if self.columns.group is not None and self.group_folder:
            raise InputError("cannot be given beside group_column. Keep one.", "group_folder")
        if self.user_folder and self.group_folder not in (None, self.user_folder):
            raise InputError(f"must be {self.user_folder}, as user_folder is.", "group_folder")
        return self

    @model_validator(mode="after")
    def _tests_on_other_photos(self) -> Self:
        trained, tested = self.unlabelled, self.unlabelled_test
        if trained and tested and Path(os.path.realpath(trained)).is_relative_to(os.path.realpath(tested)):
            problem = f"holds the photos of data.unlabelled, {trained}, which are trained on."
            raise InputError(f"{problem} Give the test photos a folder of their own.", UNLABELLED_TEST)
        return self

    def resolved(self) -> dict[str, Any]:
        """Without some unset keys, which would lengthen the header of every exported file."""
        resolved = super().resolved()
        return {
            key: each for key, each in resolved.items() if each is not None or key not in _OMITTED_IF_UNSET
        }

    @property
    def columns(self) -> NamedColumns:
        finds_group = self.group_column is not False
        group = self.group_column if finds_group else None
        return NamedColumns(self.path_column, self.label_column, self.user_column, group, finds_group)

    @property
    def _level(self) -> FolderLevel | None:
        position = self.user_folder or self.group_folder
        return position and FolderLevel(position, bool(self.user_folder), bool(self.group_folder))

    @property
    def _names_a_column_of_ids(self) -> bool:
        return self.user_column is not None or self.columns.group is not None

    @one_reading()
    def allowing_no_labels(self) -> Self:
        with setting_aside(self.unlabelled_test):
            lacks_labels = self._lacks_labels(self._training_place())
        return self.model_copy(update={"labels": False}) if lacks_labels else self

    def _lacks_labels(self, place: Path) -> bool:
        if self._names_a_column_of_ids:
            files = [place] if place.is_file() else []
            if place.is_dir() and lacks_classes(place):
                files = label_files(place)
            if files or self.user_column is not None:
                return len(files) == 1 and not any(self._training_list(files[0]).labels)
        if not place.is_dir():
            return False
        if self._level:
            return is_one_level(place)
        return is_flat(place) and bool(loose_images(place)) and not label_files(place)

    def _training_list(self, file: Path) -> Listing:
        return self._list(file).by_split("train")["train"]

    def _list(self, file: Path) -> Listing:
        return read_list(file, self.root, self.columns, needs_users=True, is_for_training=True)

    def _given_root(self) -> Path:
        if self.root is None:
            raise InputError("is required: the folder with your images.", "data.root")
        return self.root

    def _training_place(self) -> Path:
        return self.train or find_training_place(self._given_root(), self.unlabelled)

    def _without_labels(self) -> tuple[dict[str, Listing], list[Path]]:
        """With the label files at hand."""
        if self.val or self.test:
            problem = (
                "cannot be scored without labelled training images. Name labelled data as recipe.knn_data."
            )
            raise InputError(problem, "data.val" if self.val else "data.test")
        key, place = "data.train" if self.train else "data.root", self._training_place()
        shards = None
        if place.is_file():
            listed = not_aside(self._training_list(place))
        elif shards := _shards_in(place).get("train"):
            listed = Listing.joined(list(map(self._list, shards)))
        elif self._level:
            listed = self._level.scan_unlabelled(place, key)
        elif self.user_column is not None and place.is_dir() and (files := label_files(place)):
            listed = not_aside(self._training_list(only_one(files, key)))
        else:
            listed = scan_unlabelled(place, key)
        folders = [each for each in (place, None if self.train else self.root) if each and each.is_dir()]
        files = shards or [
            *([place] * place.is_file()),
            *(file for each in folders for file in label_files(each)),
        ]
        listings = with_one_spelling({"train": replace(listed, labels=[""] * len(listed.paths))})
        if listed.origin.is_file() and not shards:
            whole = self._list(listed.origin)
            around = {"train": list(images_around(whole, self.root))}
            listings = with_unlisted(listings, around, whole.paths, self._other_places({}))
        return listings, files

    def _other_places(self, places: dict[str, list[Path]]) -> dict[str, Path]:
        """The folders whose images are another split's, or unlabelled, though no label file lists them."""
        folders = {split: each for split, [each, *_] in places.items() if split != "train" and each.is_dir()}
        return folders | {key: each for key in (UNLABELLED, UNLABELLED_TEST) if (each := getattr(self, key))}

    def _places(self, needs_train: bool) -> tuple[dict[str, list[Path]], list[Path]]:
        """Each split's folder or files, and the root's other label files."""
        named = {split: [place] for split in _SPLITS if (place := getattr(self, split))}
        if self.train or (named and not needs_train):
            return named, []
        if shards := _shards_in(root := self._given_root()):
            if needs_train and "train" not in shards:
                problem = f"{root} has no Parquet file for train. Name one with data.train."
                raise InputError(problem, "data.root")
            return shards | named, []
        # Beside a file with classes and users, the folders may be the users' too.
        is_listed = root.is_dir() and any(
            has_label_column(file) and (self._names_a_column_of_ids or ids_in(file, root, self.columns))
            for file in label_files(root)
        )
        found = find_splits(root, needs_train, is_listed or bool(self._level), self.unlabelled)
        places = {split: [place] for split, place in found.items()} | named
        return places, [file for file in label_files(root) if [file] not in places.values()]

    @one_reading()
    def listings(self, needs_train: bool = True) -> dict[str, Listing]:
        with setting_aside(self.unlabelled_test):
            return self._listings(needs_train)[0]

    @one_reading()
    def with_unlabelled_test(self, folder: Path) -> dict[str, Listing]:
        """Its listings, and last that of this `unlabelled_test`, which has groups if the others have."""
        with setting_aside(folder):
            with reading_files("data.root"):
                listings, files = self._listings(needs_train=True)
            with reading_files(key := f"data.{UNLABELLED_TEST}"):
                own = self._grouped_like(listings, files, scan_unlabelled(folder, key))
        if any(each.groups for each in listings.values()) and not any(own.groups or ()):
            problem = "these photos have no groups, so some may share one with the training images."
            column = f"its group in the column {self._group_column_of(listings)}"
            remedy = f"Put a CSV into {folder} that has each photo's path, and {column}."
            if self.group_folder:
                remedy = f"Give each group a folder, as in {folder}/GROUP/image."
            raise InputError(f"{problem} {remedy}", key)
        return listings | {UNLABELLED_TEST: own}

    def _group_column_of(self, listings: dict[str, Listing]) -> int | str | None:
        """By its header if it has one, since a table without labels numbers its columns otherwise."""
        return next(filter(None, (each.group_column for each in listings.values())), self.columns.group)

    def _grouped_like(self, others: dict[str, Listing], files: list[Path], own: Listing) -> Listing:
        """By its folders, by a table of its own, or else by one of the others' `files`."""
        if position := self.group_folder:
            known = {group for each in others.values() for group in each.groups or ()} - {""}
            groups = [group_by_folder(each, own.origin, position, known) for each in own.paths]
            return replace(own, groups=groups)
        named = replace(self.columns, group=self._group_column_of(others))
        for tables, root in (
            ((label_files(own.origin), None), (files, self.root)) if named.finds_group else ()
        ):
            column = find_group_column({UNLABELLED_TEST: own}, tables, root, named, is_needed=False)
            if column and column.of_image:
                return column.given_to(own)
        return own

    def _listings(self, needs_train: bool) -> tuple[dict[str, Listing], list[Path]]:
        """With the label files at hand."""
        if self.labels:
            listings, labeller = self._labelled(needs_train)
            files = labeller.files
        else:
            (listings, files), labeller = self._without_labels(), None
        has_users = self.user_column is not None or self.user_folder
        if needs_train and has_users and (train := listings["train"]).paths and not train.users:
            if self.user_folder:
                problem = f"is for folders, and the training images are listed in {train.origin}."
                raise InputError(
                    f"{problem} Name their users' column with data.user_column.", "data.user_folder"
                )
            problem = f"names a column, and no label file lists the images of {train.origin}."
            remedy = "Name one with data.train or, if folders are the users, set data.user_folder instead."
            raise InputError(f"{problem} {remedy}", "data.user_column")
        if "train" in listings:
            listings = with_unlabelled(listings, self.unlabelled, needs_train)
        listings, group_files = self._with_groups(listings, files, needs_train)
        for split in ("val", "test") if needs_train and listings["train"].groups else ():
            if split in listings and not listings[split].groups:
                problem = (
                    "%s names no groups, so it cannot be told whether it shares any with the training images."
                )
                log.warning(problem, listings[split].origin)
        if labeller:
            labeller.mention_unused(group_files)
        return listings, files

    def _with_groups(
        self, listings: dict[str, Listing], files: list[Path], is_needed: bool
    ) -> tuple[dict[str, Listing], list[Path]]:
        """With those of the `files` that gave any."""
        if self.group_folder:
            return with_folder_groups(listings, self.group_folder, self.unlabelled, is_needed), []
        if not self.columns.finds_group:
            return listings, []
        if self.unlabelled and self.unlabelled.is_dir():
            files = [*files, *label_files(self.unlabelled)]
        if not (column := find_group_column(listings, files, self.root, self.columns, is_needed)):
            return listings, []
        return {name: column.given_to(each) for name, each in listings.items()}, column.files

    def _scored_listing(self, listings: dict[str, Listing], split: str) -> Listing | None:
        """New images need no users or groups to be scored, and without any they are not the run's own."""
        names_ids = self._level or self._names_a_column_of_ids
        if names_ids and [*listings] == ["train"] and not self._can_train():
            count = f"{len(listings['train'].paths):,}"
            log.info("This data has no splits, so all of its %s images are scored.", count)
            return listings["train"]
        return super()._scored_listing(listings, split)

    def _can_train(self) -> bool:
        try:
            self.listed(needs_train=True)
        except InputError:
            return False
        return True

    def _labelled(self, needs_train: bool) -> tuple[dict[str, Listing], Labeller]:
        places, spare_files = self._places(needs_train)
        labeller = Labeller(self.root, self.columns, spare_files, self._level)
        listings: dict[str, Listing] = {}
        for split in (each for each in _SPLITS if each in places):
            is_named, [place, *_] = bool(getattr(self, split)), places[split]
            key, train = f"data.{split if is_named else 'root'}", places.get("train", [place])[0]
            is_beside_train = is_named and split != "train" and "train" in places
            if is_beside_train and place.is_dir() and place.is_relative_to(train):
                raise InputError(f"lies inside the training folder {train}.", key)
            is_optional = not is_named and (split in listings or (split == "test" and needs_train))
            needs_users = needs_train and split == "train"
            read = Listing.joined(
                [labeller.read(each, key, split, is_optional, needs_users) for each in places[split]]
            )
            parts = read.by_split(split)
            has_labels = any(parts[split].labels)
            if not has_labels and not is_optional:
                remedy = "Fill them in, or name their column with data.label_column."
                raise InputError(f"{place} has no labels for {split}. {remedy}", key)
            if split in listings and has_labels and set(listings[split].paths) != set(parts[split].paths):
                problem = "%s is the %s split, so the rows that %s marks so are left out."
                log.warning(problem, place, split, listings[split].origin)
            if has_labels or split not in listings:
                listings[split] = parts[split]
            listings = parts | listings
        listings = with_one_spelling(
            {split: listings[split] for split in _SPLITS if split in listings}, self._meant
        )
        for split, listing in listings.items():
            if split != "test" and listing.paths and not any(listing.labels) and split in places:
                problem = (
                    f"{listing.origin} has no labels for {split}: all its images are marked as unlabelled."
                )
                raise InputError(problem, "data")
        if "test" in listings and not any(listings["test"].labels):
            stand_in = "A test split is held out from the training images"
            if "val" in listings:
                stand_in = "The validation images serve for the test too"
            origin = listings.pop("test").origin
            log.warning("The test images of %s lack labels, and are passed over. %s.", origin, stand_in)
        # Without the training split, its images cannot be told from those that nothing lists.
        around = labeller.around if "train" in listings or not self.root else {}
        listings = with_unlisted(listings, around, labeller.listed, self._other_places(places))
        scored = {split: only_labelled(each) for split, each in listings.items() if split != "train"}
        return listings | scored, labeller
