"""What all sources of image files share."""

import hashlib
import logging
from abc import abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, field_validator, model_validator
from torch import Tensor

from bitmill.config.errors import InputError
from bitmill.config.settings import Incidental
from bitmill.data.augment import Augment
from bitmill.data.images import (
    Framing,
    Interpolation,
    Normalization,
    Owners,
    Sampling,
    Split,
    Splits,
    to_device,
)
from bitmill.data.keyed import Indices
from bitmill.data.photos.class_names import ClassOrder, class_map, warn_of_mistaken_users
from bitmill.data.photos.decode import MAX_PIXELS, Pixels, deep_values
from bitmill.data.photos.framing import cut_views, default_resize
from bitmill.data.photos.inspection import Inspection, inspect_files, remembered, stamp
from bitmill.data.photos.scan import Listing
from bitmill.data.photos.stores import DecodedStore, FileStore
from bitmill.data.photos.unlabelled import UNLABELLED
from bitmill.data.source import StoredSource

_MOST_NAMED = 5
_SAMPLED_IMAGES = 16
_FEWEST_LEVELS = 32

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class InspectedSplit(Split):
    """Some rows of a source whose every image has been looked at."""

    streams: ClassVar[bool] = True

    rows: Indices
    sums: NDArray[np.int64]
    """The inspection's, for all of the source's rows, as are the hashes."""
    hashes: NDArray[np.uint64]

    @property
    def content_hashes(self) -> NDArray[np.uint64]:
        return self.hashes[self.rows] if self.hashes.any() else self.hashes[:0]

    def subset(self, samples: Indices) -> Self:
        return replace(self, rows=self.rows[samples], labels=self.labels[samples])

    def normalization(self) -> Normalization:
        _, height, width = self.framing.shape
        return Normalization.from_sums(len(self) * height * width, *self.sums[self.rows].sum(0).tolist())


@dataclass(frozen=True)
class PhotoSplit(InspectedSplit):
    store: FileStore | DecodedStore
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
    trims_margin: ClassVar[bool] = True
    """Whether validation sees only the middle of a picture by default."""

    image_size: Annotated[int, Field(ge=4, le=2048)] = 224
    """The side of the model's input, in pixels."""
    augment: Augment = Augment(min_area=0.08, flip=True)
    channels: int = 3
    """3 for colour, or 1 for grey."""
    val_resize: Annotated[int, Field(le=4096)] | None = None
    """Validation brings the shorter side to this, then cuts out the centre. The default is 256 for 224."""
    interpolation: Interpolation = "bilinear"
    """How photos are resized."""
    value_range: tuple[float, ...] | None = None
    """The values of 16-bit or float images that become black and white. The default is all of their range."""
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
    def _rises(cls, ends: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if ends is not None and not (len(ends) == 2 and ends[0] < ends[1]):
            raise ValueError("must be [low, high]")
        return ends

    @model_validator(mode="after")
    def _centre_fits(self) -> Self:
        if self.val_resize is not None and self.val_resize < self.image_size:
            raise InputError(f"must be at least the image_size, {self.image_size}.", "val_resize")
        return self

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
        side = self.image_size
        resize = self.val_resize or (default_resize(side) if self.trims_margin else side)
        framing = Framing((self.channels, side, side), resize, self.interpolation, self.value_range)
        subject = (self.revision, [str(each.origin) for each in listings.values()], framing, self.max_pixels)
        state = stamp(paths)
        found = remembered(subject, state, lambda: inspect_files(paths, framing, self.max_pixels))
        good = self._good_rows(found, paths)

        store: FileStore | DecodedStore
        store = FileStore(
            [paths[row] for row in good], found.sizes[good], found.hashes[good], framing, self.max_pixels
        )
        self._check_contrast([paths[row] for row in good[:: max(1, len(good) // _SAMPLED_IMAGES)]])
        split_of = np.repeat(list(listings), [len(listing.paths) for listing in listings.values()])[good]
        rows = {name: np.flatnonzero(split_of == name) for name in listings}
        if empty := [name for name in rows if not len(rows[name])]:
            raise InputError(f"no image of {listings[empty[0]].origin} can be read.", "data")
        if self.cache:
            store = DecodedStore(store, framing, subject, state)
        hashes, labels, sums = found.hashes[good], labels[good], found.sums[good]
        unlabelled = _without_copies(rows.pop(UNLABELLED, good[:0]), hashes, rows)
        rows_of_split = rows | {"whole": np.concatenate([rows["train"], unlabelled])}
        splits = {
            name: PhotoSplit(torch.from_numpy(labels[each]), framing, each, sums, hashes, store)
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
        read = Splits(
            splits["train"], splits.get("val"), splits.get("test"), tuple(classes), marks, len(found.notes)
        )
        return (
            replace(read, whole=splits["whole"], unlabelled_fingerprint=more_marks)
            if len(unlabelled)
            else read
        )

    def _check_contrast(self, paths: list[str]) -> None:
        """Of images with more than 8 bits, which are brought down to 256 levels."""
        ranges = [each for each in map(deep_values, paths) if each]
        if not ranges:
            return
        low, high = min(each[0] for each in ranges), max(each[1] for each in ranges)
        black, white = self.value_range or (0, ranges[0][2])
        if (levels := 255 * (min(high, white) - max(low, black)) / (white - black)) < _FEWEST_LEVELS:
            left = f"{max(1, round(levels))} of 256 grey levels."
            problem = f"Sampled images have values from {low:g} to {high:g}, which leaves them {left}"
            log.warning(
                "%s To keep their contrast, set data.value_range=[%g,%g], or wider.", problem, low, high
            )

    def _good_rows(self, found: Inspection, paths: list[str]) -> Indices:
        if found.notes:
            named = [f"\n  {paths[int(row)]} {why}" for row, why in list(found.notes.items())[:_MOST_NAMED]]
            more = f"\n  and {len(found.notes) - len(named):,} more" if len(found.notes) > len(named) else ""
            report = f"{len(found.notes):,} of {len(paths):,} images cannot be used:{''.join(named)}{more}"
            if not self.skip_bad_images:
                raise InputError(f"{report}\nMend or remove them, or set data.skip_bad_images=true.", "data")
            log.warning("%s\nThey are skipped.", report)
        return np.delete(np.arange(len(paths)), np.array(list(found.notes), np.int64))


def _without_copies(unlabelled: Indices, hashes: NDArray[np.uint64], rows: dict[str, Indices]) -> Indices:
    """Any labelled image may come to be scored, and must then not have been trained on."""
    is_copy = np.isin(hashes[unlabelled], hashes[np.concatenate([*rows.values()])])
    if is_copy.any():
        log.info("%s unlabelled images are copies of labelled ones, and are left out.", f"{is_copy.sum():,}")
    return unlabelled[~is_copy]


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
