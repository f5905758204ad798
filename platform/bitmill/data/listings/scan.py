"""Finding the images in class folders, among whatever else people keep there."""

import logging
import os
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

from bitmill.config.errors import InputError
from bitmill.data.listings.set_aside import is_set_aside
from bitmill.data.pictures.decode import is_image

# Some of these cannot be decoded. They are listed so that they are reported, not passed over.
_IMAGE_ENDINGS = {
    *("jpg", "jpeg", "jpe", "jfif", "png", "bmp", "dib", "gif", "tif", "tiff", "webp", "jp2", "avif"),
    *("ppm", "pgm", "pbm", "pnm", "heic", "heif", "jxl", "dng", "cr2", "cr3", "nef", "arw", "psd", "dcm"),
}
_LITTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "lost+found"}
_LITTER |= {"thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r"}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Listing:
    """The images of one split, with their class names."""

    origin: Path
    paths: list[str]
    labels: list[str]
    splits: list[str] | None = None
    """Each image's, if a label file says so."""
    guessed_column: str | None = None
    """The header of its labels, if they were taken only for being the one column that was left."""
    class_names: tuple[str, ...] = ()
    """In the order that its file gives them, if it does."""
    users: list[str] | None = None
    """Whose each image is, if the settings say where to find that."""
    groups: list[str] | None = None
    """The patient, object or video that each image shows. An empty name puts an image in no group."""
    group_column: str | None = None
    """The header that `groups` were read from, if they are a column's."""
    unlisted: int = 0
    """How many images lie among these, and are left out because the label file does not list them."""

    @classmethod
    def joined(cls, shards: list["Listing"]) -> "Listing":
        paths = [path for shard in shards for path in shard.paths]
        labels = [label for shard in shards for label in shard.labels]
        splits = [split for shard in shards for split in shard.splits or ()]
        users = [user for shard in shards for user in shard.users or ()]
        owned = users if users and len(users) == len(paths) else None
        groups = [group for shard in shards for group in shard.groups or [""] * len(shard.paths)]
        return replace(
            shards[0],
            paths=paths,
            labels=labels,
            splits=splits or None,
            users=owned,
            groups=groups if any(groups) else None,
            unlisted=sum(shard.unlisted for shard in shards),
        )

    def rows(self, kept: list[bool]) -> "Listing":
        paths, labels = list(compress(self.paths, kept)), list(compress(self.labels, kept))
        splits, users, groups = (
            each and list(compress(each, kept)) for each in (self.splits, self.users, self.groups)
        )
        return replace(self, paths=paths, labels=labels, splits=splits, users=users, groups=groups)

    def by_split(self, own: str) -> dict[str, "Listing"]:
        """`own` is the split for which it was read. A file for `val` may well call all its rows `test`."""
        marks = self.splits or []
        if not marks or (own != "train" and len(set(marks)) == 1 and "train" not in marks):
            return {own: self}
        return {split: self.rows([each == split for each in marks]) for split in {own, *marks}}


def class_name(text: str) -> str:
    """macOS stores an accent as a separate character, so names are composed before they are compared."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", os.fsencode(text).decode(errors="replace"))


def _is_litter(name: str) -> bool:
    """Office locks an open file with one whose name starts with `~$`."""
    return name.startswith((".", "~$")) or name.lower() in _LITTER


def entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """Without litter, in an order that is the same on every file system."""
    with os.scandir(folder) as found:
        kept = [each for each in found if not (_is_litter(each.name) or is_set_aside(each))]
    for entry in kept:
        # Those named like images are left to the inspection, which can skip them.
        if entry.is_symlink() and not Path(entry.path).exists() and not _looks_like_image(entry):
            raise InputError(
                f"{entry.path} is a broken link, and may be a class or a split. Mend or remove it.", "data"
            )
    return sorted(kept, key=lambda each: class_name(each.name))


def subfolders(folder: str | Path) -> list[Path]:
    return [Path(each.path) for each in entries(folder) if each.is_dir()]


def image_folders(folder: Path) -> list[Path]:
    return list(filter(holds_images, subfolders(folder)))


def absolute(path: str | Path) -> str:
    """Links are kept, as a folder of links is what its owner sees."""
    return os.path.abspath(path)  # noqa: PTH100


def has_image_ending(name: str) -> bool:
    _, dot, ending = name.lower().rpartition(".")
    return bool(dot) and ending in _IMAGE_ENDINGS


def _looks_like_image(entry: os.DirEntry[str]) -> bool:
    return has_image_ending(entry.name) or (entry.is_file() and is_image(entry.path))


def images_under(
    folder: str | Path, others: Counter[str] | None = None, above: tuple[str, ...] = ()
) -> Iterator[str]:
    """At any depth, through links. Files that are no images are counted in `others`, by ending."""
    real = os.path.realpath(folder)
    if real in above:
        return
    for entry in entries(folder):
        if entry.is_dir():
            yield from images_under(entry.path, others, (*above, real))
        elif _looks_like_image(entry):
            yield entry.path
        elif others is not None:
            others[Path(entry.name).suffix.lower() or "no ending"] += 1


def holds_images(folder: str | Path) -> bool:
    return next(images_under(folder), None) is not None


def loose_images(folder: Path) -> list[str]:
    return [entry.path for entry in entries(folder) if not entry.is_dir() and _looks_like_image(entry)]


def is_flat(folder: Path) -> bool:
    """Whether it has no class folders."""
    return not any(map(holds_images, subfolders(folder)))


def scan_unlabelled(folder: Path, key: str) -> Listing:
    """All images at any depth, as one class without a name."""
    if not folder.is_dir():
        raise InputError(f"there is no folder {folder}.", key)
    if not (paths := list(images_under(folder))):
        raise InputError(f"{folder} holds no images.", key)
    return Listing(folder, paths, [""] * len(paths))


def scan_classes(folder: Path, key: str) -> Listing:
    """`folder/<class>/.../<image>`. `key` is the setting that errors are laid at."""
    loose = loose_images(folder)
    if loose and is_flat(folder):
        raise InputError(
            f"{folder} is flat: its {len(loose):,} images are in no class folders, so they have no labels. "
            f"Sort them into a folder per class, or list them in {folder.name}.txt beside it, "
            "with a path and a class on each line.",
            key,
        )
    if loose:
        raise InputError(f"{loose[0]} lies beside the class folders, so it has no label. Move it.", key)
    paths: list[str] = []
    labels: list[str] = []
    others: Counter[str] = Counter()
    for inner in subfolders(folder):
        found = list(images_under(inner, others, (os.path.realpath(folder),)))
        if not found:
            log.warning("%s has no images, and is passed over.", inner)
        paths += found
        labels += [class_name(inner.name)] * len(found)
    if others:
        kinds = ", ".join(f"{count:,} {ending}" for ending, count in others.most_common(5))
        log.info("Passed over files in %s that are no images: %s.", folder, kinds)
    if not paths:
        raise InputError(f"{folder} holds no images.", key)
    return Listing(folder, paths, labels)
