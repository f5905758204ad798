"""The user's own pictures."""

from pathlib import Path
from typing import Annotated, ClassVar

from bitmill.config.errors import InputError
from bitmill.config.settings import Incidental
from bitmill.data.photos.layout import find_splits, read_split
from bitmill.data.photos.scan import Listing
from bitmill.data.photos.source import PhotoSource

Place = Annotated[Path | None, Incidental]


class Folder(PhotoSource):
    """Your own pictures, in a folder per class or in list files of path and class."""

    name: ClassVar[str] = "folder"

    train: Place = None
    """A folder of class folders, or a list file. Given this, `root` is not searched for splits."""
    val: Place = None
    test: Place = None

    def listings(self, needs_train: bool = True) -> dict[str, Listing]:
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
