"""The cropped digits of Street View House Numbers (Netzer and others)."""

from pathlib import Path
from typing import ClassVar

import numpy as np
from pydantic import NonNegativeInt

from bitmill.data.arrays.split import Arrays, ArraySource, checked, damaged
from bitmill.data.augmentation.augment import Augment
from bitmill.data.download import as_published, download
from bitmill.data.source import StoredSource


class Svhn(ArraySource, StoredSource):
    """99,289 house-number digits in colour, 32x32 pixels."""

    name: ClassVar[str] = "svhn"

    val_size: NonNegativeInt | None = 5000
    augment: Augment = Augment(crop_padding=4)  # No flip: a mirrored digit is no digit.

    def files(self) -> list[Path]:
        root = self.folder()
        folder = next((each for each in (root / "svhn", root / "SVHN") if each.is_dir()), root)
        files = {split: folder / f"{split}_32x32.mat" for split in ("train", "test")}
        for split, file in files.items():
            if not file.is_file():
                url, _, md5 = as_published("SVHN").split_list[split]
                download(file, md5, [url.removesuffix(file.name)])
        return list(files.values())

    def decode(self, files: list[Path]) -> tuple[Arrays, Arrays, tuple[str, ...]]:
        train, test = map(_read_split, files)
        return train, test, tuple("0123456789")


def _read_split(file: Path) -> Arrays:
    from scipy.io import loadmat

    try:
        content = loadmat(file)
        images, labels = content["X"].transpose(3, 2, 0, 1), content["y"].reshape(-1).astype(np.int64)
    except Exception as error:
        raise damaged(file, f"is not an SVHN file ({error})") from None
    if images.dtype != np.uint8:
        raise damaged(file, "does not hold 8-bit images")
    return checked(images, np.where(labels == 10, 0, labels), 10, file)  # The digit 0 is stored as 10.
