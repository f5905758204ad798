"""The handwritten digits that come with scikit-learn (Alpaydin and Kaynak, UCI)."""

import importlib.util
from pathlib import Path
from typing import ClassVar

import numpy as np
from pydantic import NonNegativeInt

from bitmill.data.arrays.split import Arrays, ArraySource

_TEST_SIZE = 360
_BRIGHTEST = 16


class Digits(ArraySource):
    """1,797 handwritten digits of 8x8 pixels. Needs no download."""

    name: ClassVar[str] = "digits"
    val_size: NonNegativeInt | None = 200

    def decode(self, files: list[Path]) -> tuple[Arrays, Arrays, tuple[str, ...]]:
        # Importing scikit-learn would cost every worker over a second, so its file is read directly.
        package = importlib.util.find_spec("sklearn")
        file = Path(str(package and package.origin)).parent / "datasets" / "data" / "digits.csv.gz"
        table = np.loadtxt(file, np.int64, delimiter=",")
        pixels, labels = table[:, :-1], table[:, -1]
        images = np.round(pixels * (255 / _BRIGHTEST)).astype(np.uint8).reshape(-1, 1, 8, 8)
        cut = len(labels) - _TEST_SIZE
        return (images[:cut], labels[:cut]), (images[cut:], labels[cut:]), tuple("0123456789")
