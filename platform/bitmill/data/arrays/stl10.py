"""The labelled images of STL-10 (Coates, Lee and Ng)."""

from pathlib import Path
from typing import ClassVar

import numpy as np
from pydantic import NonNegativeInt

from bitmill.data.arrays.split import Arrays, ArraySource, checked, damaged
from bitmill.data.augmentation.augment import Augment
from bitmill.data.download import unpacked_files
from bitmill.data.source import StoredSource

_LAYOUT = ("stl10_binary", "train_X.bin", "train_y.bin", "test_X.bin", "test_y.bin")
_CLASSES = ("airplane", "bird", "car", "cat", "deer", "dog", "horse", "monkey", "ship", "truck")


class Stl10(ArraySource, StoredSource):
    """13,000 colour pictures of 96x96 pixels in 10 classes."""

    name: ClassVar[str] = "stl10"

    val_size: NonNegativeInt | None = 500
    augment: Augment = Augment(crop_padding=4, flip=True)

    def files(self) -> list[Path]:
        return unpacked_files(self.folder(), self.name, _LAYOUT)

    def decode(self, files: list[Path]) -> tuple[Arrays, Arrays, tuple[str, ...]]:
        return _read_split(*files[:2]), _read_split(*files[2:]), _CLASSES


def _read_split(images_file: Path, labels_file: Path) -> Arrays:
    pixels = np.fromfile(images_file, np.uint8)
    if pixels.size % (3 * 96 * 96):
        raise damaged(images_file, "ends in the middle of an image")
    # Images are stored column by column, and labels count from 1.
    labels = np.fromfile(labels_file, np.uint8).astype(np.int64) - 1
    return checked(pixels.reshape(-1, 3, 96, 96).swapaxes(2, 3), labels, len(_CLASSES), labels_file)
