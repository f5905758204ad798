"""MNIST (LeCun, Cortes and Burges) and Fashion-MNIST (Xiao, Rasul and Vollgraf)."""

import hashlib
import os
from pathlib import Path
from typing import Annotated, ClassVar

import torch

from bitmill.config.errors import InputError
from bitmill.config.settings import Incidental
from bitmill.data.download import download
from bitmill.data.idx import read_idx
from bitmill.data.images import Split
from bitmill.data.source import Source

_FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
# Both sets use the same file names, so only their content tells them apart.
_NAME_BY_TEST_LABELS_SHA256 = {"ddeff807876a9661": "mnist", "3d0e6c6ea990b53b": "fashion-mnist"}


class IdxSource(Source):
    torchvision_name: ClassVar[str]
    classes: ClassVar[tuple[str, ...]]

    root: Annotated[Path | None, Incidental] = None
    """The folder with the files. The default is $BITMILL_DATA, or else ~/.cache/bitmill."""

    def read(self) -> tuple[Split, Split, tuple[str, ...]]:
        files = self._files()
        train, test = self._split(*files[:2]), self._split(*files[2:])
        if train.images.shape[1:] != test.images.shape[1:]:
            raise InputError(f"the images of {files[0]} and {files[2]} differ in size.", "data.root")
        labels_hash = hashlib.sha256(test.labels.byte().numpy().data).hexdigest()[:16]
        if (actual := _NAME_BY_TEST_LABELS_SHA256.get(labels_hash, self.name)) != self.name:
            raise InputError(f"{files[3].parent} holds {actual}, not {self.name}.", "data.root")
        return train, test, self.classes

    def stamp(self) -> object:
        return tuple((file, file.stat().st_size, file.stat().st_mtime_ns) for file in self._files())

    def _split(self, images_file: Path, labels_file: Path) -> Split:
        images, labels = read_idx(images_file, 3), read_idx(labels_file, 1)
        if len(images) != len(labels):
            problem = f"{images_file} has {len(images):,} images, but {labels_file} {len(labels):,} labels."
            raise InputError(problem, "data.root")
        if labels.max() >= len(self.classes):
            problem = (
                f"{labels_file} has the label {labels.max()}; {self.name} has {len(self.classes)} classes."
            )
            raise InputError(problem, "data.root")
        return Split(torch.from_numpy(images).unsqueeze(1), torch.from_numpy(labels).long())

    def _files(self) -> list[Path]:
        root = self.root or Path(os.environ.get("BITMILL_DATA") or "~/.cache/bitmill").expanduser()
        own = root / self.torchvision_name / "raw"
        try:
            if root.exists() and not root.is_dir():
                raise InputError(f"{root} is a file. Name the folder that holds the IDX files.", "data.root")
            found = {folder: _find_files(folder) for folder in (own, root, root / "raw", own.parent)}
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}.", "data.root") from None
        for files in found.values():
            if len(files) == len(_FILES):
                return [files[name] for name in _FILES]
        for folder, files in found.items():
            if files and folder != own:
                missing = ", ".join(name for name in _FILES if name not in files)
                raise InputError(f"{folder} holds part of the data set, and lacks {missing}.", "data.root")
        return self._download(own, found[own])

    def _download(self, folder: Path, present: dict[str, Path]) -> list[Path]:
        import torchvision  # Slow to import, and only needed for its addresses and checksums.

        published = getattr(torchvision.datasets, self.torchvision_name)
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
