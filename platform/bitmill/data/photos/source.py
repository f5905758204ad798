"""What all sources of image files share."""

import hashlib
import json
import logging
from abc import abstractmethod
from dataclasses import dataclass, field, replace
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
from bitmill.data.pictures.framing import cut_views, default_resize
from bitmill.data.pictures.inspection import Inspection, inspect_files, narrow_range, remembered
from bitmill.data.pictures.stores import DecodedStore, FileStore
from bitmill.data.source import StoredSource
from bitmill.data.splitting.numbered import Origin
from bitmill.runs.image_record import Marks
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
    """The inspection's, for all of the source's rows, as are the marks."""
    all_marks: Marks | None
    group_numbers: Indices | None = field(default=None, kw_only=True)

    @property
    def marks(self) -> Marks | None:
        return None if self.all_marks is None else self.all_marks[self.rows]

    @property
    def groups(self) -> Indices | None:
        return self.group_numbers

    def in_groups(self, groups: Indices | None) -> Self:
        return replace(self, group_numbers=groups)

    def subset(self, samples: Indices) -> Self:
        groups = None if self.groups is None else self.groups[samples]
        return replace(self, rows=self.rows[samples], labels=self.labels[samples], group_numbers=groups)

    def normalization(self) -> Normalization:
        _, height, width = self.framing.shape
        return Normalization.from_sums(len(self) * height * width, *self.sums[self.rows].sum(0).tolist())


@dataclass(frozen=True)
class PhotoSplit(InspectedSplit):
    store: FileStore | DecodedStore
    blanks: tuple[str, ...]
    """Sentences that name the source's pictures which preparation makes blank."""
    owned_by: Owners | None = None

    @property
    def files(self) -> list[str]:
        return self.store.paths(self.rows)

    @property
    def owners(self) -> Owners | None:
        return self.owned_by

    def subset(self, samples: Indices) -> Self:
        return replace(super().subset(samples), owned_by=self.owned_by and self.owned_by.subset(samples))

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
        resize = self.val_resize or (default_resize(side) if self.trims_margin else side)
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
        try:
            return self.listings(needs_train)
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}.", "data.root") from None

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

    def read_files(self, origin: Path, paths: list[str]) -> tuple[Splits, list[str]]:
        """Just these images, without labels, and the paths of those that can be read."""
        splits = self.model_copy(update={"cache": False})._read(
            {"train": Listing(origin, paths, [""] * len(paths))}, {"": 0}
        )
        return splits, splits.train.files

    def _read(self, listings: dict[str, Listing], classes: dict[str, int]) -> Splits:
        paths = [path for listing in listings.values() for path in listing.paths]
        labels = np.array(
            [
                -1 if name == UNLABELLED else classes[label]
                for name, each in listings.items()
                for label in each.labels
            ]
        )
        state = stamp(paths)
        framing, subject, found = self._inspect(listings, paths, state)
        blanks = tuple(name_blanks(found.losses, paths.__getitem__))
        for sentence in blanks:
            log.warning("%s", sentence)
        good = self._good_rows(found, paths)

        store: FileStore | DecodedStore
        store = FileStore(
            [paths[row] for row in good], found.sizes[good], found.hashes[good], framing, self.max_pixels
        )
        split_of = np.repeat(list(listings), [len(listing.paths) for listing in listings.values()])[good]
        rows = {name: np.flatnonzero(split_of == name) for name in listings}
        if empty := [name for name in rows if not len(rows[name])]:
            raise InputError(f"no image of {listings[empty[0]].origin} can be read.", "data")
        if self.cache:
            store = DecodedStore(store, framing, subject, state)
        all_marks = found.marks(labels)
        hashes, labels, sums = found.hashes[good], labels[good], found.sums[good]
        given = rows.pop(UNLABELLED, good[:0])
        # Any labelled image may come to be scored, and must then not have been trained on.
        unlabelled = given[~np.isin(hashes[given], hashes[np.concatenate([*rows.values()])])]
        all_marks["group"] = _group_hashes([*listings.values()])
        all_marks = all_marks[good]
        rows_of_split = rows | {"whole": np.concatenate([rows["train"], unlabelled])}
        splits = {
            name: PhotoSplit(torch.from_numpy(labels[each]), framing, each, sums, all_marks, store, blanks)
            for name, each in rows_of_split.items()
        }
        more_marks = fingerprint(hashes, labels, {UNLABELLED: unlabelled}, ())
        marks = fingerprint(hashes, labels, rows, tuple(classes))
        if users := listings["train"].users:
            # The training images come first among the paths.
            owners = Owners.from_names(users).subset(good[rows["train"]])
            splits["train"], marks = replace(splits["train"], owned_by=owners), _with_owners(marks, owners)
            if len(unlabelled) and listings[UNLABELLED].users:
                names = [user for each in listings.values() for user in each.users or [""] * len(each.paths)]
                owners = Owners.from_names(names).subset(good[rows_of_split["whole"]])
                splits["whole"], more_marks = (
                    replace(splits["whole"], owned_by=owners),
                    _with_owners(more_marks, owners),
                )
        left_out = (
            LeftOut(
                None, "unreadable", len(found.notes), next((paths[int(row)] for row in found.notes), None)
            ),
            LeftOut(None, "unlisted", sum(each.unlisted for each in listings.values())),
            LeftOut(UNLABELLED, "copy_of_labelled", len(given) - len(unlabelled)),
        )
        read = Splits(
            splits["train"],
            splits.get("val"),
            splits.get("test"),
            tuple(classes),
            marks,
            len(found.notes),
            left_out=tuple(each for each in left_out if each.images),
        )
        return (
            replace(read, whole=splits["whole"], unlabelled_fingerprint=more_marks)
            if len(unlabelled)
            else read
        )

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

    def _good_rows(self, found: Inspection, paths: list[str]) -> Indices:
        if found.notes:
            named = [f"\n  {paths[int(row)]} {why}" for row, why in list(found.notes.items())[:_MOST_NAMED]]
            more = f"\n  and {len(found.notes) - len(named):,} more" if len(found.notes) > len(named) else ""
            report = f"{len(found.notes):,} of {len(paths):,} images cannot be used:{''.join(named)}{more}"
            if not self.skip_bad_images:
                raise InputError(f"{report}\nMend or remove them, or set data.skip_bad_images=true.", "data")
            log.warning("%s\nThey are skipped.", report)
        return np.delete(np.arange(len(paths)), np.array(list(found.notes), np.int64))


def _group_hashes(listings: list[Listing]) -> NDArray[np.uint64] | int:
    """With the column's header, so that patient 7 is not taken for another data set's video 7."""
    if not any(each.groups for each in listings):
        return 0
    header = next((each.group_column for each in listings if each.group_column), "")
    kind = id_noun(header) or header.casefold()
    names = [name for each in listings for name in each.groups or [""] * len(each.paths)]
    hashes = {name: derive(ascii((kind, name))) if name else 0 for name in set(names)}
    return np.array([hashes[name] for name in names], np.uint64)


def _with_owners(marks: str, owners: Owners) -> str:
    content = repr((marks, owners.names)).encode() + owners.of_image.astype("<i8").tobytes()
    return hashlib.sha256(content).hexdigest()[:16]


def fingerprint(
    hashes: NDArray[np.uint64], labels: Indices, rows: dict[str, Indices], classes: tuple[str, ...]
) -> str:
    digest = hashlib.sha256(repr(classes).encode())
    for name in sorted(rows):
        digest.update(
            name.encode()
            + hashes[rows[name]].astype("<u8").tobytes()
            + labels[rows[name]].astype("<i8").tobytes()
        )
    return digest.hexdigest()[:16]
