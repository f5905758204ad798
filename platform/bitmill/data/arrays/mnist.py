"""MNIST (LeCun, Cortes and Burges) and Fashion-MNIST (Xiao, Rasul and Vollgraf)."""

import hashlib
from pathlib import Path
from typing import ClassVar

from pydantic import NonNegativeInt

from bitmill.config.errors import InputError
from bitmill.data.arrays.idx import read_idx
from bitmill.data.arrays.split import Arrays, ArraySource, checked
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


class IdxSource(ArraySource, StoredSource):
    torchvision_name: ClassVar[str]
    classes: ClassVar[tuple[str, ...]]

    val_size: NonNegativeInt | None = 5000

    def decode(self, files: list[Path]) -> tuple[Arrays, Arrays, tuple[str, ...]]:
        train, test = (
            checked(read_idx(images, 3)[:, None], read_idx(labels, 1), len(self.classes), labels)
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
        return self._download(own, found[own])

    def _download(self, folder: Path, present: dict[str, Path]) -> list[Path]:
        published = as_published(self.torchvision_name)
        for name, md5 in published.resources:
            if name.removesuffix(".gz") not in present:
                download(folder / name, md5, published.mirrors)
        return [present.get(name, folder / f"{name}.gz") for name in _FILES]


def _find_files(folder: Path) -> dict[str, Path]:
    """By standard name. Some unzip tools write `train-images.idx3-ubyte`."""
    entries = sorted(folder.iterdir(), reverse=True) if folder.is_dir() else []
    named = {
        entry.name.lower().removesuffix(".gz").replace(".", "-"): entry
        for entry in entries
        if entry.is_file()
    }
    return {name: named[name] for name in _FILES if name in named}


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
