"""The user's own pictures."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, ClassVar, Self

from bitmill.config.errors import InputError
from bitmill.config.settings import Incidental
from bitmill.data.photos.layout import find_splits, find_training_place, read_split
from bitmill.data.photos.scan import Listing, is_flat, loose_images, scan_unlabelled
from bitmill.data.photos.source import PhotoSource

Place = Annotated[Path | None, Incidental]


class Folder(PhotoSource):
    """Your own pictures, in a folder per class, in list files of path and class, or without labels."""

    name: ClassVar[str] = "folder"

    train: Place = None
    """A folder of class folders, or a list file. Given this, `root` is not searched for splits."""
    val: Place = None
    test: Place = None
    labels: bool = True
    """Without, all training images at any depth are taken, whatever their folders are called."""

    def allowing_no_labels(self) -> Self:
        place = self._training_place()
        is_unlabelled = place.is_dir() and is_flat(place) and loose_images(place)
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
            listed = read_split(place, self.root, key)
            return {"train": replace(listed, labels=[""] * len(listed.paths))}
        return {"train": scan_unlabelled(place, key)}

    def listings(self, needs_train: bool = True) -> dict[str, Listing]:
        if not self.labels:
            return self._unlabelled()
        named = {split: place for split in ("train", "val", "test") if (place := getattr(self, split))}
        if self.train or (named and not needs_train):
            places = named
        elif self.root:
            places = find_splits(self.root, needs_train) | named
        else:
            raise InputError("is required: the folder with your images.", "data.root")
        for split, place in named.items():
            if (
                split != "train"
                and "train" in places
                and places["train"].is_dir()
                and place.is_relative_to(places["train"])
                and place.is_dir()
            ):
                raise InputError(f"lies inside the training folder {places['train']}.", f"data.{split}")
        return {
            split: read_split(places[split], self.root, f"data.{split if split in named else 'root'}")
            for split in ("train", "val", "test")
            if split in places
        }
