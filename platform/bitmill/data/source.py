"""What every data source shares: its settings, and cutting it into training, validation and test."""

import hashlib
from abc import abstractmethod
from functools import lru_cache
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch.nn import functional

from bitmill.config.errors import InputError
from bitmill.config.settings import Component
from bitmill.data import keyed
from bitmill.data.augment import Augment
from bitmill.data.images import ImageData, Normalization, Split


class Source(Component):
    val_size: NonNegativeInt = 5000
    """Training images held out for validation. 0 validates on the test split."""
    train_size: PositiveInt | None = None
    """Train on only this many of the rest."""
    image_size: Annotated[int, Field(ge=4, le=256)] | None = None
    """Resize every image to this side."""
    augment: Augment = Augment()

    @abstractmethod
    def read(self) -> tuple[Split, Split, tuple[str, ...]]:
        """The training split, the test split and the class names, as published."""

    def stamp(self) -> object:
        """Something hashable that changes when the source's files do."""
        return None

    def load(self) -> ImageData:
        return _load(self.model_copy(update={"augment": Augment()}), self.stamp())


@lru_cache(maxsize=2)  # The trials of a sweep mostly share their data.
def _load(source: Source, stamp: object) -> ImageData:
    full, test, classes = source.read()
    fingerprint = _fingerprint(full, test)
    if source.val_size >= len(full):
        problem = f"{source.val_size:,} leaves nothing to train on: {source.name} has {len(full):,} images."
        raise InputError(problem, "data.val_size")
    held_out, rest = np.split(_stratified_order(full.labels.numpy()), [source.val_size])
    if source.train_size and source.train_size > len(rest):
        problem = f"{source.train_size:,} is more than the {len(rest):,} images that validation leaves."
        raise InputError(problem, "data.train_size")
    train = _resized(full.subset(np.sort(rest[: source.train_size])), source.image_size)
    test = _resized(test, source.image_size)
    val = _resized(full.subset(np.sort(held_out)), source.image_size) if source.val_size else test
    return ImageData(train, val, test, classes, Normalization.measure(train.images), fingerprint)


def _stratified_order(labels: keyed.Indices) -> keyed.Indices:
    """A shuffle in which every stretch has the classes in their overall proportions.

    It ignores the run's seed, so that all runs on one source are scored on the same images, and
    a smaller `train_size` is a subset of a larger one.
    """
    shuffled = keyed.permutation(keyed.derive("split"), len(labels))
    position = np.empty(len(labels))
    for label in np.unique(labels):
        members = np.flatnonzero(labels[shuffled] == label)
        position[members] = (np.arange(len(members)) + 0.5) / len(members)
    return shuffled[np.argsort(position, kind="stable")]


def _resized(split: Split, side: int | None) -> Split:
    if side is None or split.images.shape[2:] == (side, side):
        return split
    parts = [
        functional.interpolate(part.float(), (side, side), mode="bilinear", antialias=True).round().byte()
        for part in split.images.split(1024)
    ]
    return Split(torch.cat(parts), split.labels)


def _fingerprint(*splits: Split) -> str:
    digest = hashlib.sha256()
    for split in splits:
        digest.update(str(tuple(split.images.shape)).encode())
        digest.update(split.images.contiguous().numpy().data)
        digest.update(split.labels.numpy().astype("<i8").data)
    return digest.hexdigest()[:16]
