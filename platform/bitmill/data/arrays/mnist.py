"""MNIST (LeCun, Cortes and Burges) and Fashion-MNIST (Xiao, Rasul and Vollgraf), in IDX files."""

import gzip
import hashlib
import math
import zlib
from pathlib import Path
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeInt

from bitmill.config.errors import InputError
from bitmill.data.arrays.split import Arrays, ArraySource, checked, damaged
from bitmill.data.download import as_published, download, lacking
from bitmill.data.source import StoredSource

_FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
# Both sets use the same file names, so only their content tells them apart.
_NAME_BY_TEST_LABELS_SHA256 = {"ddeff807876a9661": "mnist", "3d0e6c6ea990b53b": "fashion-mnist"}
_GZIP_MAGIC = b"\x1f\x8b"
_UNSIGNED_BYTES = b"\x00\x00\x08"


class IdxSource(ArraySource, StoredSource):
    torchvision_name: ClassVar[str]
    classes: ClassVar[tuple[str, ...]]

    val_size: NonNegativeInt | None = 5000

    def decode(self, files: list[Path]) -> tuple[Arrays, Arrays, tuple[str, ...]]:
        train, test = (
            checked(_read_idx(images, 3)[:, None], _read_idx(labels, 1), len(self.classes), labels)
            for images, labels in (files[:2], files[2:])
        )
        if train[0].shape[1:] != test[0].shape[1:]:
            raise InputError(f"the images of {files[0]} and {files[2]} differ in size.", "data.root")
        labels_hash = hashlib.sha256(test[1].tobytes()).hexdigest()[:16]
        if (actual := _NAME_BY_TEST_LABELS_SHA256.get(labels_hash, self.name)) != self.name:
            raise InputError(f"{files[3].parent} holds {actual}, not {self.name}.", "data.root")
        return train, test, self.classes

    def files(self) -> list[Path]:
        root = self.folder()
        own = root / self.torchvision_name / "raw"
        found = {folder: _find_files(folder) for folder in (own, root, root / "raw", own.parent)}
        for files in found.values():
            if len(files) == len(_FILES):
                return [files[name] for name in _FILES]
        for folder, files in found.items():
            if files and folder != own:
                raise lacking(folder, (name for name in _FILES if name not in files))
        published = as_published(self.torchvision_name)
        for name, md5 in published.resources:
            if name.removesuffix(".gz") not in found[own]:
                download(own / name, md5, published.mirrors)
        return [found[own].get(name, own / f"{name}.gz") for name in _FILES]


def _find_files(folder: Path) -> dict[str, Path]:
    """By standard name. Some unzip tools write `train-images.idx3-ubyte`."""
    entries = sorted(folder.iterdir(), reverse=True) if folder.is_dir() else []
    named = {
        entry.name.lower().removesuffix(".gz").replace(".", "-"): entry
        for entry in entries
        if entry.is_file()
    }
    return {name: named[name] for name in _FILES if name in named}


def _read_idx(path: Path, dimensions: int) -> NDArray[np.uint8]:
    """An array of bytes. Compression is told by content, since browsers unzip files without renaming."""
    try:
        content = path.read_bytes()
        if content.startswith(_GZIP_MAGIC):
            content = gzip.decompress(content)
    except (OSError, EOFError, zlib.error) as error:
        raise damaged(path, f"cannot be read ({error})") from None
    header = 4 + 4 * dimensions
    if len(content) < header or content[:4] != _UNSIGNED_BYTES + bytes([dimensions]):
        raise damaged(path, f"is not an IDX file of {'labels' if dimensions == 1 else 'images'}")
    shape = np.frombuffer(content, ">u4", dimensions, offset=4).tolist()
    if len(content) - header != math.prod(shape):
        raise damaged(
            path, f"holds {len(content) - header:,} values where its header promises {math.prod(shape):,}"
        )
    if not math.prod(shape):
        raise damaged(path, "is empty")
    return np.frombuffer(content, np.uint8, offset=header).reshape(shape).copy()


class Mnist(IdxSource):
    """70,000 handwritten digits of 28x28 pixels."""

    name: ClassVar[str] = "mnist"
    torchvision_name: ClassVar[str] = "MNIST"
    classes: ClassVar[tuple[str, ...]] = tuple("0123456789")


class FashionMnist(IdxSource):
    """70,000 pictures of clothing, 28x28 pixels, in 10 classes."""

    name: ClassVar[str] = "fashion-mnist"
    torchvision_name: ClassVar[str] = "FashionMNIST"
    classes: ClassVar[tuple[str, ...]] = (
        *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
        *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    )
