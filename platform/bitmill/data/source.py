"""What every data source shares: its settings, and cutting it into training, validation and test."""

import logging
import os
from abc import abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from bitmill.config.errors import InputError
from bitmill.config.settings import Component, Incidental
from bitmill.data import keyed
from bitmill.data.augment import Augment
from bitmill.data.images import ImageData, Normalization, Split, Splits

_MOST_HELD_OUT = 5000
_NEARLY_BLACK = 0.1

log = logging.getLogger(__name__)


def data_home() -> Path:
    """Where downloads and caches go."""
    return Path(os.environ.get("BITMILL_DATA") or "~/.cache/bitmill").expanduser()


def held_out_by_default(images: int) -> int:
    return max(1, min(images // 10, _MOST_HELD_OUT))


class DataSource(Component):
    val_size: NonNegativeInt | None = None
    """Training images held out for validation; 0 validates on the test split.

    The default is the source's own validation split, or else a tenth, up to 5,000.
    """
    train_size: PositiveInt | None = None
    """Train on only this many of the images that are not held out."""
    train_fraction: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Train on only this share of the images that are not held out."""
    label_budget: Annotated[int, Field(ge=2)] | None = None
    """All the labels that a run may use, to train and to pick its epoch. Other images stay, unlabelled."""
    label_choice: Literal["balanced", "uniform", "typical"] = "balanced"
    """Which images get a label under a budget: the classes in turn, any at random, or the most typical."""
    image_size: Annotated[int, Field(ge=4, le=2048)] | None = None
    """The side of the model's input. The default is the images' own."""
    augment: Augment = Augment()
    """How training images are changed at random."""
    mean: tuple[float, ...] | None = None
    """Each channel's mean, for pixels from 0 to 1. By default the starting weights', or else the data's."""
    std: tuple[PositiveFloat, ...] | None = None
    """Each channel's standard deviation. Its default is found like that of `mean`."""
    loader_workers: Annotated[Annotated[int, Field(ge=0, le=256)] | None, Incidental] = None
    """Processes per worker that decode and AutoAugment images. The default is `threads`, up to 8."""

    @model_validator(mode="after")
    def _has_one_size(self) -> Self:
        if self.train_size and self.train_fraction < 1:
            raise InputError("cannot be given beside train_size. Keep one.", "train_fraction")
        return self

    def identity(self) -> dict[str, Any]:
        """Without an idle choice. It is allowed, so that a sweep's budgets can include none."""
        return {
            key: each
            for key, each in super().identity().items()
            if self.label_budget or key != "label_choice"
        }

    @abstractmethod
    def read(self) -> Splits: ...

    def allowing_no_labels(self) -> Self:
        """For a recipe that can do without them."""
        return self

    def scored_settings(self) -> object:
        """Those of its settings that decide what the scored images show, if its fingerprint does not."""
        return None

    def pair_settings(self) -> list[str]:
        """Those of its given settings that only shape pairs of views."""
        return []

    def read_own_split(self, split: str) -> Splits | None:
        """As `train`, the images that it has itself set aside for `val` or `test`, if there are any."""
        splits = self.read()
        own = getattr(splits, split) or splits.val
        return replace(splits, train=own, val=None, test=None) if own else None

    def load(self) -> ImageData:
        return self.divide(self.read())

    def divide(self, splits: Splits) -> ImageData:
        if len(splits.classes) < 2:
            has = f"a single class, '{splits.classes[0]}'" if any(splits.classes) else "no labels"
            raise InputError(f"has {has}. Only the simsiam recipe needs no two classes.", "data")
        return self.divide_any(splits)

    def divide_any(self, splits: Splits, is_scored: bool = True) -> ImageData:
        """Labelled or not. Unlabelled images need only be held out if there are no others to score on."""
        classes = splits.classes if len(splits.classes) > 1 else ()
        full, val, test = splits.train, splits.val, splits.test
        if val and test and self.val_size:
            raise InputError(
                "cannot be set, since this data has its own validation and test splits.", "data.val_size"
            )
        tenth = held_out_by_default(len(full)) if classes or is_scored else 0
        test_size = 0 if val or test else tenth
        val_size = self.val_size if self.val_size is not None else 0 if val else tenth
        if test_size + val_size >= len(full):
            problem = (
                f"holding out {test_size + val_size:,} of {len(full):,} images leaves nothing to train on."
            )
            raise InputError(problem, "data.val_size")
        order = stratified_order(full.labels.numpy())
        for_test, for_val, rest = np.split(order, [test_size, test_size + val_size])
        if self.train_size and self.train_size > len(rest):
            problem = f"{self.train_size:,} is more than the {len(rest):,} images that validation leaves."
            raise InputError(problem, "data.train_size")

        rows = np.sort(rest[: self.train_size or round(self.train_fraction * len(rest)) or 1])
        train, pool, fingerprint = full.subset(rows), None, splits.fingerprint
        if splits.whole:
            pool = splits.whole.subset(np.concatenate([rows, np.arange(len(full), len(splits.whole))]))
            fingerprint = f"{splits.unlabelled_fingerprint}&{fingerprint}"
        test = test or val or full.subset(np.sort(for_test))
        if val_size:
            val = full.subset(np.sort(for_val))
        elif val is None or self.val_size == 0:
            val = test
        warn_of_leaks(pool or train, {"test": test} if val is test else {"val": val, "test": test})
        normalization = self._normalization(pool or train)
        return ImageData(
            train,
            val,
            test,
            classes,
            normalization,
            fingerprint,
            splits.skipped,
            held_out=val_size,
            pool=pool,
        )

    def _normalization(self, train: Split) -> Normalization:
        channels = train.framing.shape[0]
        for key, values in (("mean", self.mean), ("std", self.std)):
            if values is not None and len(values) not in (1, channels):
                raise InputError(
                    f"has {len(values)} values for images of {channels} channels.", f"data.{key}"
                )
        if self.mean and self.std:
            return Normalization(self.mean, self.std)
        measured = train.normalization()
        if max(measured.mean) + 3 * max(measured.std) < _NEARLY_BLACK and not train.is_prepared:
            log.warning(
                "The images are nearly black. For 12-bit values in 16-bit files, see data.value_range."
            )
        return Normalization(self.mean or measured.mean, self.std or measured.std)


class StoredSource(DataSource):
    root: Annotated[Path | None, Incidental] = None
    """The folder with the files. The default is $BITMILL_DATA, or else ~/.cache/bitmill."""

    def folder(self) -> Path:
        root = self.root or data_home()
        if root.is_file():
            raise InputError(f"{root} is a file. Name the folder that holds the data set.", "data.root")
        return root


def warn_of_leaks(train: Split, scored: dict[str, Split]) -> None:
    for name, split in scored.items():
        if copies := int(np.isin(split.content_hashes, train.content_hashes).sum()):
            log.warning(
                "%d %s images are copies of training images, which inflates the scores.", copies, name
            )


def stratified_order(labels: keyed.Indices) -> keyed.Indices:
    """A shuffle in which every stretch has the classes in their overall proportions.

    It ignores the run's seed, so that all runs on one source are scored on the same images, and
    a smaller `train_size` is a subset of a larger one.
    """
    shuffled = keyed.permutation(keyed.derive("split"), len(labels))
    by_class = np.argsort(labels[shuffled], kind="stable")
    counts = np.bincount(labels)
    place_in_class = np.arange(len(labels)) - np.repeat(np.cumsum(counts) - counts, counts)
    position = np.empty(len(labels))
    position[by_class] = (place_in_class + 0.5) / np.repeat(counts, counts)
    return shuffled[np.argsort(position, kind="stable")]
