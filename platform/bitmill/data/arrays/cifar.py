"""CIFAR-10 and CIFAR-100 (Krizhevsky), in their Python or binary layout."""

import os
from pathlib import Path
from typing import ClassVar

import numpy as np
from pydantic import NonNegativeInt

from bitmill.data.arrays.split import Arrays, ArraySource, checked, damaged
from bitmill.data.augmentation.augment import Augment
from bitmill.data.download import unpacked_files
from bitmill.data.safe_pickle import ArraysOnly
from bitmill.data.source import StoredSource

_PIXELS = 3 * 32 * 32


class Cifar(ArraySource, StoredSource):
    python_layout: ClassVar[tuple[str, ...]]
    """The folder, then the training batches, the test batch and the class names."""
    binary_layout: ClassVar[tuple[str, ...]]
    label_prefix: ClassVar[str] = ""
    label_bytes: ClassVar[int] = 1

    val_size: NonNegativeInt | None = 5000
    augment: Augment = Augment(crop_padding=4, flip=True)

    def files(self) -> list[Path]:
        return unpacked_files(self.folder(), self.name, self.python_layout, self.binary_layout)

    def decode(self, files: list[Path]) -> tuple[Arrays, Arrays, tuple[str, ...]]:
        *batch_files, names_file = files
        if names_file.suffix == ".txt":
            classes = tuple(names_file.read_text(errors="replace").split())
        else:
            [names] = _unpickle(names_file, f"{self.label_prefix}label_names")
            classes = tuple(map(os.fsdecode, names.tolist()))
        *train, test = (checked(*self._batch(file), len(classes), file) for file in batch_files)
        images, labels = map(np.concatenate, zip(*train, strict=True))
        return (images, labels), test, classes

    def _batch(self, file: Path) -> Arrays:
        if file.suffix == ".bin":
            records = np.fromfile(file, np.uint8)
            if records.size % (self.label_bytes + _PIXELS):
                raise damaged(file, "ends in the middle of an image")
            records = records.reshape(-1, self.label_bytes + _PIXELS)
            pixels, labels = records[:, self.label_bytes :], records[:, self.label_bytes - 1]
        else:
            pixels, labels = _unpickle(file, "data", f"{self.label_prefix}labels")
            if pixels.dtype != np.uint8 or pixels.shape[1:] != (_PIXELS,):
                raise damaged(file, "does not hold 32x32 colour images")
        return pixels.reshape(-1, 3, 32, 32).copy(), labels


def _unpickle(file: Path, *keys: str) -> list[np.ndarray]:
    try:
        with file.open("rb") as stream:
            content = ArraysOnly(stream, encoding="latin1").load()
        content = {os.fsdecode(key): value for key, value in content.items()}
        return [np.asarray(content[key]) for key in keys]
    except Exception as error:
        raise damaged(file, f"is not a CIFAR file ({error})") from None


_BATCHES = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch")


class Cifar10(Cifar):
    """60,000 colour pictures of 32x32 pixels in 10 classes."""

    name: ClassVar[str] = "cifar10"
    python_layout: ClassVar[tuple[str, ...]] = ("cifar-10-batches-py", *_BATCHES, "batches.meta")
    binary_layout: ClassVar[tuple[str, ...]] = (
        "cifar-10-batches-bin",
        *(f"{batch}.bin" for batch in _BATCHES),
        "batches.meta.txt",
    )


class Cifar100(Cifar):
    """60,000 colour pictures of 32x32 pixels in 100 classes."""

    name: ClassVar[str] = "cifar100"
    python_layout: ClassVar[tuple[str, ...]] = ("cifar-100-python", "train", "test", "meta")
    binary_layout: ClassVar[tuple[str, ...]] = (
        "cifar-100-binary",
        "train.bin",
        "test.bin",
        "fine_label_names.txt",
    )
    label_prefix: ClassVar[str] = "fine_"
    label_bytes: ClassVar[int] = 2
