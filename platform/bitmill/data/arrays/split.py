"""Images in memory, and what their sources share."""

import hashlib
from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np
import psutil
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from bitmill.config.errors import InputError
from bitmill.data.augmentation.crops import crop_boxes, resized_crop
from bitmill.data.images import Framing, Normalization, Sampling, Split, Splits, to_device
from bitmill.data.keyed import Indices
from bitmill.data.source import DataSource, reading_files

Arrays = tuple[NDArray[np.uint8], NDArray[np.integer]]
"""Images as (samples, channels, height, width), and their labels."""


@dataclass(frozen=True)
class ArraySplit(Split):
    images: Tensor
    """uint8, (samples, channels, height, width)."""

    @classmethod
    def of(cls, images: Tensor, labels: Tensor) -> Self:
        _, channels, height, width = images.shape
        return cls(labels, Framing((channels, height, width), min(height, width)), images)

    def subset(self, samples: Indices) -> Self:
        return replace(super().subset(samples), images=self._rows(samples))

    def _rows(self, samples: Indices) -> Tensor:
        return torch.from_numpy(self.images.numpy().take(samples, axis=0))

    def views(self, samples: Indices, sampling: Sampling, device: torch.device) -> tuple[Tensor, ...]:
        images, (_, height, width) = to_device(self._rows(samples % len(self)), device), self.framing.shape
        boxes = (crop_boxes(crop, samples, height / width) for crop in sampling.crops)
        return tuple(resized_crop(images, each) for each in boxes) or (images,)

    def normalization(self) -> Normalization:
        counts = np.stack([torch.bincount(each.reshape(-1), minlength=256) for each in self.images.unbind(1)])
        levels = np.arange(256)
        return Normalization.from_sums(
            int(counts[0].sum()), (counts @ levels).tolist(), (counts @ levels**2).tolist()
        )


class ArraySource(DataSource):
    def files(self) -> list[Path]:
        """Those that `decode` reads. They are fetched if they are absent."""
        return []

    @abstractmethod
    def decode(self, files: list[Path]) -> tuple[Arrays, Arrays, tuple[str, ...]]:
        """The training split, the test split and the class names, as published."""

    def read(self) -> Splits:
        with reading_files("data.root"):
            stamps = tuple((file, file.stat().st_size, file.stat().st_mtime_ns) for file in self.files())
            return _read(type(self), self.image_size, stamps)


@lru_cache(maxsize=2)  # The trials of a sweep mostly share their data.
def _read(source: type[ArraySource], side: int | None, stamps: tuple[tuple[Path, int, int], ...]) -> Splits:
    train, test, classes = source().decode([file for file, _, _ in stamps])
    digest, splits = hashlib.sha256(), []
    for images, labels in (train, test):
        images, labels = np.ascontiguousarray(images), labels.astype("<i8")
        for part in (str(images.shape).encode(), images.data, labels.data):
            digest.update(part)
        splits.append(ArraySplit.of(_resized(torch.from_numpy(images), side), torch.from_numpy(labels)))
    return Splits(splits[0], None, splits[1], classes, digest.hexdigest()[:16])


def _resized(images: Tensor, side: int | None) -> Tensor:
    if side is None or images.shape[2:] == (side, side):
        return images
    needed, available = 2 * images[:, :, 0, 0].numel() * side**2, psutil.virtual_memory().available
    if needed > available:
        problem = f"{side} needs {needed / 1e9:.1f} GB of memory, and {available / 1e9:.1f} GB are free."
        raise InputError(problem, "data.image_size")
    parts = [
        functional.interpolate(part.float(), (side, side), mode="bilinear", antialias=True).round().byte()
        for part in images.split(256)
    ]
    return torch.cat(parts)


def damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path} {cause}. Replace it with a whole copy.", "data.root")


def checked(
    images: NDArray[np.uint8], labels: NDArray[np.integer], classes: int, labels_file: Path
) -> Arrays:
    if not len(images) or len(images) != len(labels):
        raise damaged(labels_file, f"has {len(labels):,} labels for {len(images):,} images")
    if wrong := [label for label in (labels.min(), labels.max()) if not 0 <= label < classes]:
        raise damaged(labels_file, f"has the label {wrong[0]}, outside its {classes} classes")
    return images, labels
