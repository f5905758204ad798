"""`images.npz`: which images shaped a run's weights, and which it was scored on. It holds no pictures."""

import hashlib
import io
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

RECORD_FILE = "images.npz"
LOOK_LENGTH = 16

MARK = np.dtype([("content", "<u8"), ("picture", "<u8"), ("group", "<u8"), ("look", "<i2", LOOK_LENGTH)])
"""What an image is known by.

- `content` is a hash of its file, and `picture` one that all versions of it in its source share.
- `group` is a hash of its patient or object, or 0.
- `look` is a few numbers that saving or resizing hardly changes, or zeros.
"""
Marks = NDArray[np.void]

_ROLES = ("trained", "picked", "val", "test")


def marks_of(contents: NDArray[np.uint64] | Iterable[int] = ()) -> Marks:
    """Of images that are only known byte for byte."""
    hashes = contents if isinstance(contents, np.ndarray) else np.fromiter(contents, np.uint64)
    marks = np.zeros(len(hashes), MARK)
    marks["content"] = marks["picture"] = hashes
    return marks


def distinct(*parts: Marks) -> Marks:
    marks = np.concatenate(parts)
    return marks[np.unique(marks["content"], return_index=True)[1]]


@dataclass(frozen=True, eq=False)
class ImageRecord:
    trained: Marks = field(default_factory=marks_of)
    """With their copies and groups, and those of its starting weights and its teacher, as in `picked`."""
    picked: Marks = field(default_factory=marks_of)
    """Validation images, on which epochs and settings are chosen. None if the test split served as those."""
    val: Marks = field(default_factory=marks_of)
    test: Marks = field(default_factory=marks_of)
    unknown: frozenset[str] = frozenset()
    """A `class_key` for each classifier behind the weights whose training images nobody recorded."""

    def __or__(self, other: "ImageRecord") -> "ImageRecord":
        marks = {role: distinct(getattr(self, role), getattr(other, role)) for role in _ROLES}
        return ImageRecord(**marks, unknown=self.unknown | other.unknown)

    @cached_property
    def digest(self) -> str:
        content = b"|".join(getattr(self, role).tobytes() for role in _ROLES)
        return hashlib.sha256(content + repr(sorted(self.unknown)).encode()).hexdigest()

    def may_have_learned(self, classes: tuple[str, ...]) -> bool:
        """Whether a classifier behind it, trained on who knows what, has these classes or as many."""
        return not self.unknown.isdisjoint({class_key(classes), class_key(len(classes))})

    def file_content(self, run_id: str) -> bytes:
        columns = {"id": np.array(run_id), "unknown": np.array(sorted(self.unknown), str)}
        for role in _ROLES:
            marks = getattr(self, role)
            # The images of a published set are numbered, and their differences take almost no room.
            columns[role] = np.diff(marks["content"], prepend=np.uint64(0))
            columns |= {f"{role}.{key}": marks[key] for key in ("group", "look") if marks[key].any()}
        np.savez_compressed(content := io.BytesIO(), allow_pickle=False, **columns)
        return content.getvalue()


NOTHING = ImageRecord()
"""What untrained weights have seen."""


def class_key(classes: tuple[str, ...] | int) -> str:
    return hashlib.sha256(repr(classes).encode(errors="backslashreplace")).hexdigest()[:16]


def read_record(folder: Path, run_id: str) -> ImageRecord | None:
    """None if it is absent, damaged or another run's."""
    try:
        status = (folder / RECORD_FILE).stat()
        return _read(folder / RECORD_FILE, run_id, status.st_size, status.st_mtime_ns)
    except Exception:  # The archive has a checksum for each array, and its reader many errors for damage.
        return None


@lru_cache(maxsize=8)
def _read(file: Path, run_id: str, size: int, modified: int) -> ImageRecord | None:
    """Each point of a sweep asks."""
    with np.load(file) as kept:
        if str(kept["id"]) != run_id:
            return None
        marks = {role: marks_of(np.cumsum(kept[role], dtype=np.uint64)) for role in _ROLES}
        for role, _, key in (name.partition(".") for name in kept if "." in name):
            marks[role][key] = kept[f"{role}.{key}"]
        return ImageRecord(**marks, unknown=frozenset(kept["unknown"].tolist()))
