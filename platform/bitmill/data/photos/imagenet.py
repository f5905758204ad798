"""ImageNet (Deng and others) and the sets that are laid out like it, as their archives unpack."""

import io
import tarfile
from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import Field, PositiveFloat

from bitmill.config.errors import InputError
from bitmill.data.download import as_published, download_and_unpack
from bitmill.data.listings.scan import Listing, is_flat, loose_images, scan_classes, scan_unlabelled
from bitmill.data.photos.source import PhotoSource
from bitmill.data.splitting.numbered import Origin
from bitmill.data.tables.lists import read_list

_DEVKIT = "ILSVRC2012_devkit_t12"


class ImagenetFamily(PhotoSource):
    """Their test labels are not public, so `val` is what everyone reports."""

    origin: ClassVar[Origin] = "published"
    subfolders: ClassVar[tuple[str, ...]]
    """Where below `root` the set may be."""

    mean: tuple[float, ...] | None = (0.485, 0.456, 0.406)
    std: tuple[PositiveFloat, ...] | None = (0.229, 0.224, 0.225)

    def find_home(self, *splits: str) -> Path | None:
        homes = (self.folder() / name for name in (*self.subfolders, ""))
        return next((home for home in homes if all((home / split).is_dir() for split in splits)), None)

    def home(self, *splits: str) -> Path:
        if home := self.find_home(*splits):
            return home
        problem = f"found no {' and '.join(splits)} in {self.folder()} or its {self.subfolders[0]}."
        raise InputError(f"{problem} Download {self.name} and unpack it there.", "data.root")

    def listings(self, needs_train: bool = True) -> dict[str, Listing]:
        if not needs_train:  # Validation has all classes, and training has many files to list.
            return {"val": self.validation(self.home("val"))}
        home = self.home("train", "val")
        return {"train": scan_classes(home / "train", "data.root"), "val": self.validation(home)}

    def validation(self, home: Path) -> Listing:
        return scan_classes(home / "val", "data.root")


def _labelled(folder: Path, label_by_stem: dict[str, str], labels_file: Path) -> Listing:
    paths = loose_images(folder)
    stems = [Path(path).stem for path in paths]
    if odd := sorted(label_by_stem.keys() ^ set(stems)):
        problem = f"{labels_file} and {folder} disagree about {len(odd):,} images, such as {odd[0]}."
        raise InputError(problem, "data.root")
    return Listing(folder, paths, [label_by_stem[stem] for stem in stems])


def _first_two_columns(file: Path) -> list[tuple[str, str]]:
    rows = [
        line.replace(",", " ").split()[:2] for line in file.read_text("utf-8-sig", "replace").splitlines()
    ]
    return [(row[0], row[1]) for row in rows if len(row) == 2]


class Imagenet(ImagenetFamily):
    """ILSVRC 2012: 1.28 million photos in 1,000 classes. You download it yourself."""

    name: ClassVar[str] = "imagenet"
    subfolders: ClassVar[tuple[str, ...]] = ("imagenet", "ILSVRC/Data/CLS-LOC", "Data/CLS-LOC")

    def validation(self, home: Path) -> Listing:
        val = home / "val"
        if not is_flat(val):
            return super().validation(home)
        for folder in (home, *home.parents[:3]):
            if (kaggle := folder / "LOC_val_solution.csv").is_file():
                return _labelled(val, dict(_first_two_columns(kaggle)[1:]), kaggle)
            for devkit in (folder / _DEVKIT, folder / f"{_DEVKIT}.tar.gz"):
                if devkit.exists():
                    return _labelled(val, _read_devkit(devkit), devkit)
        if (home / "val.txt").is_file():
            return read_list(home / "val.txt", home)
        raise InputError(
            f"{val} is flat: its images are in no class folders, so they have no labels. Beside it, put "
            f"{_DEVKIT}.tar.gz, Kaggle's LOC_val_solution.csv, or a val.txt of file names and synsets.",
            "data.root",
        )


def _read_devkit(devkit: Path) -> dict[str, str]:
    """Its class numbers are not in the synsets' alphabetical order, so they go through `meta.mat`."""
    from scipy.io import loadmat

    def content(name: str) -> bytes:
        if devkit.is_dir():
            return (devkit / "data" / name).read_bytes()
        with tarfile.open(devkit) as archive:
            member = archive.extractfile(f"{_DEVKIT}/data/{name}")
            return member.read() if member else b""

    try:
        synsets = loadmat(io.BytesIO(content("meta.mat")), squeeze_me=True)["synsets"]
        synset_by_number = {int(each["ILSVRC2012_ID"]): str(each["WNID"]) for each in synsets}
        numbers = map(int, content("ILSVRC2012_validation_ground_truth.txt").split())
        return {
            f"ILSVRC2012_val_{place:08}": synset_by_number[number] for place, number in enumerate(numbers, 1)
        }
    except Exception as error:
        raise InputError(f"{devkit} is not a whole ImageNet devkit ({error!r}).", "data.root") from None


class Imagenette(ImagenetFamily):
    """13,394 of ImageNet's photos, in 10 easy classes."""

    name: ClassVar[str] = "imagenette"
    subfolders: ClassVar[tuple[str, ...]] = ("imagenette2", "imagenette2-320", "imagenette2-160")

    def home(self, *splits: str) -> Path:
        if self.find_home(*splits) is None:
            download_and_unpack(self.folder(), *as_published("Imagenette")._ARCHIVES["full"])
        return super().home(*splits)


class TinyImagenet(ImagenetFamily):
    """110,000 pictures of 64x64 pixels in 200 of ImageNet's classes. You download it yourself."""

    name: ClassVar[str] = "tiny-imagenet"
    subfolders: ClassVar[tuple[str, ...]] = ("tiny-imagenet-200",)
    trims_margin: ClassVar[bool] = False

    image_size: Annotated[int, Field(ge=4, le=2048)] = 64

    def validation(self, home: Path) -> Listing:
        images, annotations = home / "val" / "images", home / "val" / "val_annotations.txt"
        if not images.is_dir() or not any(images.iterdir()):
            return super().validation(home)
        if not is_flat(images):
            return scan_classes(images, "data.root")
        labels = {Path(name).stem: label for name, label in _first_two_columns(annotations)}
        return _labelled(images, labels, annotations)


class StyleganOriented(ImagenetFamily):
    """Unlabelled synthetic pictures (Baradad and others) under train/. You download them yourself."""

    name: ClassVar[str] = "stylegan-oriented"
    subfolders: ClassVar[tuple[str, ...]] = ("stylegan-oriented",)

    def listings(self, needs_train: bool = True) -> dict[str, Listing]:
        return {"train": scan_unlabelled(self.home("train") / "train", "data.root")}
