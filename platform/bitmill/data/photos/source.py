"""What all sources of image files share."""

import hashlib
import json
import logging
import os
from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, PrivateAttr, field_validator, model_validator
from torch import Tensor

from bitmill.config.errors import InputError
from bitmill.config.settings import Incidental
from bitmill.data.augmentation.augment import Augment
from bitmill.data.cache import stamp
from bitmill.data.images import (
    Background,
    Framing,
    Interpolation,
    Normalization,
    Owners,
    Sampling,
    Split,
    Splits,
    View,
    to_device,
)
from bitmill.data.keyed import Indices, derive
from bitmill.data.listings.class_names import ClassOrder, class_map, warn_of_mistaken_users
from bitmill.data.listings.ids import id_noun
from bitmill.data.listings.scan import Listing
from bitmill.data.photos.unlabelled import UNLABELLED
from bitmill.data.pictures.blanks import keeping_content, name_blanks
from bitmill.data.pictures.decode import MAX_PIXELS, Pixels
from bitmill.data.pictures.framing import cut_views, default_resize, resize_for_crop
from bitmill.data.pictures.inspection import Inspection, inspect_files, narrow_range, remembered
from bitmill.data.pictures.stores import DecodedStore, FileStore
from bitmill.data.source import StoredSource, reading_files
from bitmill.data.splitting.numbered import Origin
from bitmill.runs.left_out import LeftOut

_MOST_NAMED = 5
_USUAL = {"value_range": "full", "view": "centre", "background": "white"}
"""What these are when they are left open, unless that makes pictures blank."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class InspectedSplit(Split):
    """Some rows of a source whose every image has been looked at."""

    streams: ClassVar[bool] = True

    rows: Indices
    sums: NDArray[np.int64]
    """The inspection's, for all of the source's rows."""

    def subset(self, samples: Indices) -> Self:
        return replace(super().subset(samples), rows=self.rows[samples])

    def normalization(self) -> Normalization:
        _, height, width = self.framing.shape
        return Normalization.from_sums(len(self) * height * width, *self.sums[self.rows].sum(0).tolist())


@dataclass(frozen=True)
class PhotoSplit(InspectedSplit):
    store: FileStore | DecodedStore

    @property
    def files(self) -> list[str]:
        return self.store.paths(self.rows)

    def views(self, samples: Indices, sampling: Sampling, device: torch.device) -> tuple[Tensor, ...]:
        rows = self.rows[samples % len(self)]

        def picture(place: int, shorter_side: float) -> Pixels:
            return self.store.picture(rows[place], shorter_side)

        views = cut_views(picture, self.store.sizes[rows], samples, sampling, self.framing)
        return tuple(to_device(view, device) for view in views)


class PhotoSource(StoredSource):
    origin: ClassVar[Origin] = "own"
    _meant: tuple[str, ...] = PrivateAttr(())
    trims_margin: ClassVar[bool] = True
    """Whether validation sees only the middle of a picture by default."""

    image_size: Annotated[int, Field(ge=4, le=2048)] = 224
    """The side of the model's input, in pixels."""
    augment: Augment = Augment(min_area=0.08, flip=True)
    channels: int = 3
    """3 for colour, or 1 for grey."""
    view: View | None = None
    """`centre` cuts a square out of a picture, and `whole` stretches all of it to one.

    The default is `centre`, unless that leaves pictures blank.
    """
    val_resize: Annotated[int, Field(le=4096)] | None = None
    """Validation brings the shorter side to this, then cuts out the centre. The default is 256 for 224."""
    crop_pct: Annotated[float, Field(ge=0.25, le=1)] | None = None
    """Without `val_resize`, the centre's share of the shorter side. The default is the starting weights'."""
    interpolation: Interpolation = "bilinear"
    """How photos are resized."""
    value_range: tuple[float, ...] | Literal["full"] | None = None
    """The values of 16-bit or float images that become black and white.

    The default is their `full` range, unless the training images use under an eighth of it: then their own.
    """
    background: Background | None = None
    """What transparent pictures are laid on. The default is white, or grey if white would hide them."""
    class_order: Annotated[ClassOrder | None, Incidental] = None
    """How class names are sorted into outputs. It counts in the id through the labels."""
    cache: bool = False
    """Keep the pictures decoded on disk, shrunk to `val_resize`. Crops are then cut from those."""
    skip_bad_images: Annotated[bool, Incidental] = False
    """Leave out unreadable images, and count them, instead of refusing the data."""
    max_pixels: Annotated[int, Field(ge=1, le=170_000_000), Incidental] = MAX_PIXELS
    """A larger image is unreadable. It is refused from its header."""

    @field_validator("channels")
    @classmethod
    def _grey_or_colour(cls, channels: int) -> int:
        if channels not in (1, 3):
            raise ValueError("must be 1 or 3")
        return channels

    @field_validator("value_range")
    @classmethod
    def _rises(cls, ends: tuple[float, ...] | str | None) -> tuple[float, ...] | str | None:
        if isinstance(ends, tuple) and not (len(ends) == 2 and ends[0] < ends[1]):
            raise ValueError("must be [low, high]")
        return ends

    @model_validator(mode="after")
    def _centre_fits(self) -> Self:
        if self.val_resize is not None and self.val_resize < self.image_size:
            raise InputError(f"must be at least the image_size, {self.image_size}.", "val_resize")
        return self

    def idle_keys(self) -> dict[str, Any]:
        return super().idle_keys() | {"crop_pct": self.val_resize or self.view == "whole"}

    def identity(self) -> dict[str, Any]:
        return {key: each for key, each in super().identity().items() if _USUAL.get(key, ()) != each}

    def framed_as(self, framing: Framing) -> Self:
        """With nothing left for its own pictures to decide: what is open is as in `framing`."""
        known = _USUAL | framing.choices()
        return self.model_copy(update={key: known[key] for key in _USUAL if getattr(self, key) is None})

    def with_classes(self, classes: tuple[str, ...]) -> Self:
        """For weights that have these. None of them is then read as a missing label, or as another."""
        source = self.model_copy()
        source._meant = classes
        return source

    def _given_framing(self) -> Framing:
        side = self.image_size
        usual = default_resize(side) if self.trims_margin else side
        resize = self.val_resize or (resize_for_crop(side, self.crop_pct) if self.crop_pct else usual)
        return Framing(
            (self.channels, side, side),
            side if self.view == "whole" else resize,
            self.interpolation,
            self.value_range if isinstance(self.value_range, tuple) else None,
            self.view or "centre",
            self.background or "white",
        )

    @abstractmethod
    def listings(self, needs_train: bool = True) -> dict[str, Listing]:
        """Under those of `train`, `val`, `test` and `unlabelled` that it has."""

    def listed(self, needs_train: bool = True) -> dict[str, Listing]:
        with reading_files("data.root"):
            return self.listings(needs_train)

    def read(self) -> Splits:
        listings = self.listed(needs_train=True)
        classes = class_map(
            {name: each for name, each in listings.items() if name != UNLABELLED}, self.class_order
        )
        more = f" and {len(classes) - _MOST_NAMED:,} more" if len(classes) > _MOST_NAMED else ""
        if any(classes):
            named = ", ".join([*classes][:_MOST_NAMED])
            log.info("The classes in %s are %s%s.", listings["train"].origin, named, more)
        warn_of_mistaken_users(listings["train"])
        return self._read(listings, classes)

    def read_own_split(self, split: str) -> Splits | None:
        listings = self.listed(needs_train=False)
        if (own := self._scored_listing(listings, split)) is None:
            return None
        return self._read(
            {"train": own}, class_map({"train": listings.get("train", own), split: own}, self.class_order)
        )

    def _scored_listing(self, listings: dict[str, Listing], split: str) -> Listing | None:
        return listings.get(split) or listings.get("val")

    def read_files(self, origin: Path, paths: list[str]) -> Splits:
        """Just these images, without labels."""
        listings = {"train": Listing(origin, paths, [""] * len(paths))}
        return self.model_copy(update={"cache": False})._read(listings, {"": 0})

    def _read(self, listings: dict[str, Listing], classes: dict[str, int]) -> Splits:
        paths = [path for listing in listings.values() for path in listing.paths]
        named = ((name, label) for name, each in listings.items() for label in each.labels)
        labels = np.array([-1 if name == UNLABELLED else classes[label] for name, label in named])
        state = stamp(paths)
        framing, subject, found = self._inspect(listings, paths, state)
        blanks = tuple(name_blanks(found.losses, paths.__getitem__))
        for sentence in blanks:
            log.warning("%s", sentence)
        good = self.readable_rows(found.notes, paths)

        encoded = np.array([os.fsencode(paths[row]) for row in good])
        files = FileStore(encoded, found.sizes[good], found.hashes[good], framing, self.max_pixels)
        split_of = np.repeat(list(listings), [len(listing.paths) for listing in listings.values()])[good]
        rows = {name: np.flatnonzero(split_of == name) for name in listings}
        if empty := [name for name in rows if not len(rows[name])]:
            raise InputError(f"no image of {listings[empty[0]].origin} can be read.", "data")
        store = DecodedStore(files, subject, state) if self.cache else files
        marks = found.marks(labels)
        marks["group"] = group_hashes([*listings.values()])
        marks, labels, sums = marks[good], labels[good], found.sums[good]
        every = PhotoSplit(
            torch.from_numpy(labels), framing, np.arange(len(good)), sums, store, marks=marks, blanks=blanks
        )
        hashes, given = every.content_hashes, rows.pop(UNLABELLED, good[:0])
        # Any labelled image may come to be scored, and must then not have been trained on.
        unlabelled = given[~np.isin(hashes[given], hashes[np.concatenate([*rows.values()])])]
        splits = {name: every.subset(each) for name, each in rows.items()}
        train, of_labelled = splits["train"], fingerprint(hashes, labels, rows, tuple(classes))
        users = [user for each in listings.values() for user in each.users or [""] * len(each.paths)]
        if listings["train"].users:
            train, of_labelled = _owned(train, of_labelled, users, good)
        whole, of_unlabelled = None, ""
        if len(unlabelled):
            whole = every.subset(np.concatenate([rows["train"], unlabelled]))
            of_unlabelled = fingerprint(hashes, labels, {UNLABELLED: unlabelled}, ())
            if train.owners and listings[UNLABELLED].users:
                whole, of_unlabelled = _owned(whole, of_unlabelled, users, good)
        unreadable = next((paths[int(row)] for row in found.notes), None)
        counts = (
            LeftOut(None, "unreadable", len(found.notes), unreadable),
            LeftOut(None, "unlisted", sum(each.unlisted for each in listings.values())),
            LeftOut(UNLABELLED, "copy_of_labelled", len(given) - len(unlabelled)),
        )
        val, test, left_out = splits.get("val"), splits.get("test"), [each for each in counts if each.images]
        return Splits(train, val, test, tuple(classes), of_labelled, whole, of_unlabelled, tuple(left_out))

    def _inspect(
        self, listings: dict[str, Listing], paths: list[str], state: str
    ) -> tuple[Framing, object, Inspection]:
        """With the framing that keeps the training images' content, and its subject in the cache."""
        place = (self.name, self.revision, [str(each.origin) for each in listings.values()], self.max_pixels)
        training, framing = listings["train"].paths, self._given_framing()
        left_open = {key for key in _USUAL if getattr(self, key) is None}
        while True:
            subject = (place, framing)
            inspect = partial(inspect_files, paths, framing, self.max_pixels, self.origin == "own")
            found = remembered(subject, state, inspect)
            losses = found.losses[: len(training)]  # They come first among the paths.
            better = keeping_content(framing, losses, left_open, lambda: narrow_range(training, place, state))
            if better == framing:
                return framing, subject, found
            chosen = (
                f"data.{key}={json.dumps(each)}"
                for key, each in better.choices().items()
                if each != getattr(framing, key)
            )
            log.info("Pictures would be blank once prepared, so this data gets %s.", *chosen)
            framing = better

    def readable_rows(self, notes: dict[str, str], paths: list[str]) -> Indices:
        """From an inspection's `notes`."""
        if notes:
            named = [f"\n  {paths[int(row)]} {why}" for row, why in list(notes.items())[:_MOST_NAMED]]
            more = f"\n  and {len(notes) - len(named):,} more" if len(notes) > len(named) else ""
            report = f"{len(notes):,} of {len(paths):,} images cannot be used:{''.join(named)}{more}"
            if not self.skip_bad_images:
                raise InputError(f"{report}\nMend or remove them, or set data.skip_bad_images=true.", "data")
            log.warning("%s\nThey are skipped.", report)
        return np.delete(np.arange(len(paths)), np.array(list(notes), np.int64))


def group_hashes(listings: list[Listing]) -> NDArray[np.uint64] | int:
    """With the column's header, so that patient 7 is not taken for another data set's video 7."""
    if not any(each.groups for each in listings):
        return 0
    header = next((each.group_column for each in listings if each.group_column), "")
    kind = id_noun(header) or header.casefold()
    names = [name for each in listings for name in each.groups or [""] * len(each.paths)]
    hashes = {name: derive(ascii((kind, name))) if name else 0 for name in set(names)}
    return np.array([hashes[name] for name in names], np.uint64)


def _owned(split: PhotoSplit, fingerprint: str, users: list[str], good: Indices) -> tuple[PhotoSplit, str]:
    """With its owners, which count in its fingerprint. `good` are the source's rows among the `users`."""
    owners = Owners.from_names(users).subset(good[split.rows])
    content = repr((fingerprint, owners.names)).encode() + owners.of_image.astype("<i8").tobytes()
    return replace(split, owners=owners), hashlib.sha256(content).hexdigest()[:16]


def fingerprint(
    hashes: NDArray[np.uint64], labels: Indices, rows: dict[str, Indices], classes: tuple[str, ...]
) -> str:
    digest = hashlib.sha256(repr(classes).encode())
    for name in sorted(rows):
        digest.update(name.encode() + hashes[rows[name]].astype("<u8").tobytes())
        digest.update(labels[rows[name]].astype("<i8").tobytes())
    return digest.hexdigest()[:16]
