"""The user's own pictures."""

import logging
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Annotated, ClassVar, Self

from bitmill.config.errors import InputError
from bitmill.config.settings import Incidental
from bitmill.data.photos.columns import NamedColumns
from bitmill.data.photos.labelling import Labeller
from bitmill.data.photos.layout import find_splits, find_training_place
from bitmill.data.photos.lists import label_files, read_list
from bitmill.data.photos.parquet import find_shards
from bitmill.data.photos.scan import Listing, images_under, is_flat, loose_images, scan_unlabelled
from bitmill.data.photos.source import PhotoSource

Place = Annotated[Path | None, Incidental]
# The labels themselves count in the id, through the data's fingerprint.
Column = Annotated[int | str | None, Incidental]

_MOST_ILLUSTRATIONS = 5
_SPLITS = ("train", "val", "test")

log = logging.getLogger(__name__)


def _has_few_images(folder: Path) -> bool:
    """A repository of Parquet files may have some for its README."""
    return next(islice(images_under(folder), _MOST_ILLUSTRATIONS, None), None) is None


class Folder(PhotoSource):
    """Your own pictures: in a folder per class, with label files, in Parquet files, or without labels."""

    name: ClassVar[str] = "folder"

    train: Place = None
    """A folder of class folders, or a label file. Given this, `root` is not searched for splits."""
    val: Place = None
    test: Place = None
    labels: bool = True
    """Without, all training images at any depth are taken, whatever their folders are called."""
    path_column: Column = None
    """Of a label file, by its header or by its number from 1."""
    label_column: Column = None

    @property
    def _columns(self) -> NamedColumns:
        return NamedColumns(self.path_column, self.label_column)

    def allowing_no_labels(self) -> Self:
        place = self._training_place()
        is_unlabelled = place.is_dir() and is_flat(place) and loose_images(place) and not label_files(place)
        return self.model_copy(update={"labels": False}) if is_unlabelled else self

    def _training_place(self) -> Path:
        if self.train:
            return self.train
        if self.root is None:
            raise InputError("is required: the folder with your images.", "data.root")
        return find_training_place(self.root)

    def _unlabelled(self) -> dict[str, Listing]:
        if self.val or self.test:
            problem = (
                "cannot be scored without labelled training images. Name labelled data as recipe.knn_data."
            )
            raise InputError(problem, "data.val" if self.val else "data.test")
        key, place = "data.train" if self.train else "data.root", self._training_place()
        if place.is_file():
            listed = read_list(place, self.root, self._columns).by_split("train")["train"]
        elif place.is_dir() and _has_few_images(place) and (shards := find_shards(place).get("train")):
            listed = Listing.joined([read_list(each, self.root, self._columns) for each in shards])
        else:
            listed = scan_unlabelled(place, key)
        return {"train": replace(listed, labels=[""] * len(listed.paths))}

    def _places(self, needs_train: bool) -> tuple[dict[str, list[Path]], list[Path]]:
        """Each split's folder or files, and the root's other label files."""
        named = {split: [place] for split in _SPLITS if (place := getattr(self, split))}
        if self.train or (named and not needs_train):
            return named, []
        if self.root is None:
            raise InputError("is required: the folder with your images.", "data.root")
        if self.root.is_dir() and _has_few_images(self.root) and (shards := find_shards(self.root)):
            if needs_train and "train" not in shards:
                raise InputError(
                    f"{self.root} has no Parquet file for train. Name one with data.train.", "data.root"
                )
            return shards | named, []
        places = {split: [place] for split, place in find_splits(self.root, needs_train).items()} | named
        return places, [file for file in label_files(self.root) if [file] not in places.values()]

    def listings(self, needs_train: bool = True) -> dict[str, Listing]:
        if not self.labels:
            return self._unlabelled()
        places, spare_files = self._places(needs_train)
        labeller, listings = Labeller(self.root, self._columns, spare_files), dict[str, Listing]()
        for split in (each for each in _SPLITS if each in places):
            is_named, [place, *_] = bool(getattr(self, split)), places[split]
            key, train = f"data.{split if is_named else 'root'}", places.get("train", [place])[0]
            if (
                is_named
                and split != "train"
                and "train" in places
                and place.is_dir()
                and place.is_relative_to(train)
            ):
                raise InputError(f"lies inside the training folder {train}.", key)
            is_optional = not is_named and (split in listings or (split == "test" and needs_train))
            read = Listing.joined([labeller.read(each, key, is_optional) for each in places[split]])
            parts = read.by_split(split)
            if not any(parts[split].labels) and not is_optional:
                raise InputError(
                    f"{place} has no labels for {split}. Name their column with data.label_column.", key
                )
            if (
                split in listings
                and any(parts[split].labels)
                and set(listings[split].paths) != set(parts[split].paths)
            ):
                log.warning(
                    "%s is the %s split, so the rows that %s marks so are left out.",
                    place,
                    split,
                    listings[split].origin,
                )
            if any(parts[split].labels) or split not in listings:
                listings[split] = parts[split]
            listings = parts | listings
        labeller.mention_unused()
        if "test" in listings and not all(listings["test"].labels or [""]):
            stand_in = (
                "The validation images serve for the test too"
                if "val" in listings
                else "A test split is held out from the training images"
            )
            log.warning(
                "The test images of %s lack labels, and are passed over. %s.",
                listings.pop("test").origin,
                stand_in,
            )
        return {split: listings[split] for split in _SPLITS if split in listings}
