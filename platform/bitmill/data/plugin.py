"""The user's own torch Dataset."""

import logging
import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import ConcatDataset, Subset

from bitmill.config.errors import InputError
from bitmill.config.settings import Incidental, PluginComponent
from bitmill.data import keyed
from bitmill.data.images import CPU, UNCHANGED, Framing, ImageData, Normalization, Sampling, Splits, to_device
from bitmill.data.photos.source import InspectedSplit, fingerprint
from bitmill.data.pictures.copies import CopyFinder, Decoded
from bitmill.data.pictures.decode import to_pixels
from bitmill.data.pictures.framing import channel_sums, cut_views, plain_view
from bitmill.data.pictures.inspection import Inspection, content_hash, remembered
from bitmill.data.progress import with_progress
from bitmill.data.seeding import borrowed_globals, reseed
from bitmill.data.source import DataSource
from bitmill.data.splitting.numbered import Origin

_SPLITS = ("train", "val", "test")
_PROBED_ITEMS = 8

log = logging.getLogger(__name__)


class _MetColour(Exception):
    """The first item was a grey picture, and a later one is not."""


class _Items:
    """The items of all splits, one after another."""

    def __init__(self, source: "PluginSource") -> None:
        self._source, self.are_floats = source, False
        self.datasets = datasets = source.datasets()
        self._starts = np.cumsum([0, *map(len, datasets.values())])
        self.rows = {name: np.arange(*self._starts[place : place + 2]) for place, name in enumerate(datasets)}
        self.channels: int | None = None
        self.labels = np.zeros(0, np.int64)
        """As they were when the items were checked."""

    # A loader process that is not forked cannot unpickle the plug-in's classes, so it builds its own.
    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"datasets": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, datasets=state["_source"].datasets())

    def __len__(self) -> int:
        return int(self._starts[-1])

    def get(self, row: int, key: int) -> tuple[np.ndarray, int]:
        """uint8 (height, width, channels) or float32 (channels, height, width), and the label."""
        place = int(np.searchsorted(self._starts, row, "right")) - 1
        name, index = list(self.datasets)[place], int(row - self._starts[place])
        reseed(keyed.derive(key, name, index), CPU)
        try:
            image, label = self.datasets[name][index]
            if (label := operator.index(label)) < 0:
                raise ValueError(f"the label {label} is negative")
            return self._as_array(image), label
        except _MetColour:
            raise
        except Exception as error:
            cause = self._source.plugin.explain(error)
            problem = f"item {index} of its {name} split gives no image and class number: {cause}"
            raise InputError(problem, "data") from None

    def differ(self, rows: keyed.Indices, other_key: int) -> bool:
        """Whether the first of these items come out otherwise than under the key 0."""
        return any(
            not np.array_equal(self.get(row, 0)[0], self.get(row, other_key)[0])
            for row in rows[:_PROBED_ITEMS]
        )

    def _as_array(self, image: Any) -> np.ndarray:
        if isinstance(image, Image.Image):
            own_channels = 1 if image.mode[0] in "1LIF" else 3
            if self.channels == 1 < own_channels:
                raise _MetColour
            return to_pixels(image, self.channels or own_channels)
        array = image.detach().numpy() if isinstance(image, Tensor) else np.asarray(image)
        if array.ndim not in (2, 3) or not (array.dtype == np.uint8 or array.dtype.kind == "f"):
            raise ValueError(f"expected uint8 or float pixels, got {array.dtype} of shape {array.shape}")
        if array.ndim == 2:
            array = array[None]
        elif array.shape[2] <= 4 < array.shape[0]:
            array = array.transpose(2, 0, 1)
        if self.channels and len(array) != self.channels:
            raise ValueError(f"it has {len(array)} channels, and the first item {self.channels}")
        return array.transpose(1, 2, 0) if array.dtype == np.uint8 else array.astype(np.float32)


@dataclass(frozen=True)
class DatasetSplit(InspectedSplit):
    varies: ClassVar[bool] = True

    items: _Items

    def views(self, samples: keyed.Indices, sampling: Sampling, device: torch.device) -> tuple[Tensor, ...]:
        rows, keys = self.rows[samples % len(self)], sampling.lap_keys(samples // len(self))
        images, labels = zip(*map(self.items.get, rows, keys), strict=True)
        if list(labels) != self.items.labels[rows].tolist():
            raise InputError(
                "gives other labels than when it was checked. Its items must keep their order.", "data"
            )
        self._verify(samples % len(self), images, sampling.key)
        if not self.is_prepared:
            sizes = np.array([image.shape[:2] for image in images])
            views = cut_views(lambda place, _: images[place], sizes, samples, sampling, self.framing)
            return tuple(to_device(view, device) for view in views)
        if sampling.crops or sampling.auto_augment:
            problem = "gives floats, which are used as they are. Resized crops and AutoAugment need uint8."
            raise InputError(problem, "data")
        return (to_device(torch.from_numpy(np.stack(images)), device),)

    def _verify(self, samples: keyed.Indices, images: tuple[np.ndarray, ...], key: int) -> None:
        """An augmented item can only be compared by making it again, so one of each batch is."""
        if self.marks is None:
            return
        for row, image, then in zip(self.rows[samples], images, self.content_hashes[samples], strict=True):
            if content_hash(image.tobytes()) != then:
                if key == 0 or content_hash(self.items.get(row, 0)[0].tobytes()) != then:
                    raise InputError(
                        "gives other images than when it was checked. Have its files changed?", "data"
                    )
                return

    def normalization(self) -> Normalization:
        return UNCHANGED if self.is_prepared else super().normalization()


def refuse_augmented_scoring(data: ImageData) -> None:
    """bitmill cannot take a Dataset's own augmentation off the images that it holds out of it."""
    for name, split in (("val", data.val), ("test", data.test)):
        if not isinstance(split, DatasetSplit):
            continue
        if split.items.differ(split.rows[split.rows < len(split.items.rows["train"])], 1):
            raise InputError(
                f"augments its items at random, so the {name} images that are held out of them would be "
                "scored distorted. Return 'val' and 'test' Datasets without augmentation and set no "
                "val_size, or leave the augmentation to data.augment.",
                "data",
            )


class PluginSource(PluginComponent, DataSource):
    supplied: ClassVar[tuple[str, ...]] = ("root", "image_size")
    origin: ClassVar[Origin] = "own"

    root: Annotated[Path | None, Incidental] = None
    """A folder, which the function gets if it has an argument `root`."""
    version: Annotated[str | None, Incidental] = None
    """A promise that the items do not change under this name, so that they need only be checked once."""

    def read(self) -> Splits:
        with borrowed_globals():
            items = _Items(self)
            is_repeatable = self._check_randomness(items)
            try:
                framing, found = self._inspect(items)
            except _MetColour:
                items.channels = 3
                framing, found = self._inspect(items)
        hashes = found.hashes if is_repeatable else np.zeros_like(found.hashes)
        labels = items.labels = np.array(found.notes["labels"])
        marks, classes = found.marks(labels) if is_repeatable else None, _classes(items, labels)
        every = DatasetSplit(torch.from_numpy(labels), framing, np.arange(len(items)), found.sums, items)
        every = replace(every, marks=marks, is_prepared=items.are_floats)
        splits = {name: every.subset(rows) for name, rows in items.rows.items()}
        names = classes if is_repeatable else (*classes, str(self.version))
        digest = fingerprint(hashes, labels, items.rows, names)
        return Splits(splits["train"], splits.get("val"), splits.get("test"), classes, digest)

    def _check_randomness(self, items: _Items) -> bool:
        """Returns whether the items follow from the global generators alone."""
        if any(items.differ(rows, 0) for rows in items.rows.values()):
            problem = "draws from a generator of its own, so its runs cannot be repeated exactly."
            if not self.version:
                raise InputError(
                    f"{problem} Use torch's or NumPy's global one, or accept that with data.version.", "data"
                )
            log.warning("The data %s", problem)
            return False
        for name, rows in items.rows.items():
            if name != "train" and items.differ(rows, 1):
                log.warning("The data's %s Dataset draws random numbers, and is scored as it is.", name)
        return True

    def _inspect(self, items: _Items) -> tuple[Framing, Inspection]:
        first, _ = items.get(0, 0)
        items.are_floats = first.dtype != np.uint8
        items.channels, height, width = (
            first.shape if items.are_floats else (first.shape[2], *first.shape[:2])
        )
        if not items.are_floats:
            height, width = self.image_size or height, self.image_size or width
        elif self.mean or self.std or self.image_size not in (None, height):
            raise InputError(
                "gives floats, which are used as they are: mean, std and image_size cannot apply.", "data"
            )
        framing = Framing((items.channels, height, width), min(height, width))
        inspect = partial(_inspect, items, framing, first)
        subject = (self.plugin.identity(), str(self.root), framing, len(items), self.version)
        return framing, remembered(subject, "checked", inspect) if self.version else inspect()

    def datasets(self) -> dict[str, Any]:
        reseed(keyed.derive("dataset"), CPU)  # A `random_split` inside it is then the same everywhere.
        given = {name: value for name in self.supplied if (value := getattr(self, name)) is not None}
        try:
            made = self.plugin.call(**given)
        except Exception as error:
            raise InputError(
                f"{self.plugin.function}() failed: {self.plugin.explain(error)}", "data"
            ) from None
        datasets = made if isinstance(made, Mapping) else {"train": made}
        usable = all(
            hasattr(each, "__getitem__") and hasattr(each, "__len__") and len(each)
            for each in datasets.values()
        )
        if not (usable and {"train"} <= datasets.keys() <= set(_SPLITS)):
            wanted = "a Dataset with a length, or a dict of them: 'train', and perhaps 'val' and 'test'"
            raise InputError(f"{self.plugin.function}() must return {wanted}.", "data")
        return {name: datasets[name] for name in _SPLITS if name in datasets}


def _inspect(items: _Items, framing: Framing, first: np.ndarray) -> Inspection:
    found, labels = Inspection.blank(len(items), framing.shape[0]), []
    are_pictures = first.dtype == np.uint8 and framing.shape[0] in (1, 3)

    def decoded(row: int, _: int = 0) -> Decoded:
        pixels, _ = items.get(row, 0)
        return pixels, pixels.shape[:2]

    copies = CopyFinder(len(items), decoded, lambda row: tuple(found.sizes[row]))
    for row in with_progress(iter(range(len(items))), len(items), "Checking"):
        image, label = items.get(row, 0)
        if image.dtype != first.dtype or (image.dtype != np.uint8 and image.shape != first.shape):
            problem = f"has an item of {image.dtype} {image.shape} after one of {first.dtype} {first.shape}."
            raise InputError(problem, "data")
        labels.append(label)
        found.hashes[row] = content_hash(image.tobytes())
        if image.dtype == np.uint8:
            found.sums[row] = channel_sums(plain_view(image, framing))
        if are_pictures:
            found.sizes[row] = image.shape[:2]
            copies.show(row, image, image.shape[:2])
    found.pictures[:], found.doubts[:], found.looks[:] = copies.finish()
    found.notes["labels"] = labels
    return found


def _class_names(dataset: Any) -> Iterator[tuple[str, ...]]:
    """Its own, or those of the Datasets that a Subset or ConcatDataset wraps."""
    if hasattr(dataset, "classes"):
        yield tuple(map(str, dataset.classes))
    elif isinstance(dataset, Subset | ConcatDataset):
        for inner in [dataset.dataset] if isinstance(dataset, Subset) else dataset.datasets:
            yield from _class_names(inner)


def _classes(items: _Items, labels: keyed.Indices) -> tuple[str, ...]:
    names = {each for dataset in items.datasets.values() for each in _class_names(dataset)}
    if len(names) > 1:
        raise InputError("its Datasets have different `classes`, so their labels disagree.", "data")
    classes = names.pop() if names else tuple(map(str, range(labels[items.rows["train"]].max() + 1)))
    if labels.max() >= len(classes):
        raise InputError(f"has the label {labels.max()}, but only {len(classes)} classes.", "data")
    return classes
