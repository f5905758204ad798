"""The handwritten digits that come with scikit-learn (Alpaydin and Kaynak, UCI)."""

import importlib.util
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from pydantic import NonNegativeInt

from bitmill.data.images import Split
from bitmill.data.source import Source

_TEST_SIZE = 360
_BRIGHTEST = 16


class Digits(Source):
    """1,797 handwritten digits of 8x8 pixels. Needs no download."""

    name: ClassVar[str] = "digits"
    val_size: NonNegativeInt = 200

    def read(self) -> tuple[Split, Split, tuple[str, ...]]:
        pixels, targets = _read_table()
        images = torch.from_numpy(np.round(pixels * (255 / _BRIGHTEST)).astype(np.uint8)).view(-1, 1, 8, 8)
        labels = torch.from_numpy(targets.astype(np.int64))
        cut = len(labels) - _TEST_SIZE
        return Split(images[:cut], labels[:cut]), Split(images[cut:], labels[cut:]), tuple("0123456789")


def _read_table() -> tuple[np.ndarray, np.ndarray]:
    # Importing scikit-learn would cost every worker over a second, so its file is read directly.
    package = importlib.util.find_spec("sklearn")
    file = Path(str(package and package.origin)).parent / "datasets" / "data" / "digits.csv.gz"
    if file.is_file():
        table = np.loadtxt(file, delimiter=",")
        return table[:, :-1], table[:, -1]
    from sklearn.datasets import load_digits

    return load_digits(return_X_y=True)
