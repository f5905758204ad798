"""Reading every image once, so that a bad one is named before training and the data has a fingerprint."""

import hashlib
import json
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from bitmill.config.errors import InputError
from bitmill.data.cache import cache_entry, data_home, short_hash
from bitmill.data.images import Framing
from bitmill.data.pictures.blanks import common_range, loss_of
from bitmill.data.pictures.copies import CopyFinder, Decoded
from bitmill.data.pictures.decode import BadImage, deep_values
from bitmill.data.pictures.framing import channel_sums, decode_for, plain_view
from bitmill.data.progress import in_parallel
from bitmill.runs.files import replacing
from bitmill.runs.image_record import LOOK_LENGTH, Marks, marks_of

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Inspection:
    """A row for each image."""

    hashes: NDArray[np.uint64]
    sizes: NDArray[np.int32]
    """Height and width."""
    sums: NDArray[np.int64]
    """The `channel_sums` of its plain view."""
    losses: NDArray[np.uint8]
    """The `Loss` that made its plain view blank, if one did."""
    pictures: NDArray[np.int64]
    """The row of a version that stands for its picture."""
    doubts: NDArray[np.bool_]
    """Whether its versions differ although they are stored alike, as two shots of one camera would."""
    looks: NDArray[np.int16]
    notes: dict[str, Any]

    @classmethod
    def blank(cls, count: int, channels: int) -> "Inspection":
        return cls(
            hashes=np.zeros(count, np.uint64),
            sizes=np.zeros((count, 2), np.int32),
            sums=np.zeros((count, 2, channels), np.int64),
            losses=np.zeros(count, np.uint8),
            pictures=np.arange(count),
            doubts=np.zeros(count, bool),
            looks=np.zeros((count, LOOK_LENGTH), np.int16),
            notes={},
        )

    def marks(self, labels: NDArray[np.int64]) -> Marks:
        """Where labels tell doubtful versions apart, they are taken at their word."""
        pictures, rows = self.pictures.copy(), np.flatnonzero(self.doubts & (labels >= 0))
        pairs = np.column_stack([pictures[rows], labels[rows]])
        kinds, first, kind_of = np.unique(pairs, axis=0, return_index=True, return_inverse=True)
        differ = np.bincount(kinds[:, 0])[pictures[rows]] > 1
        pictures[rows[differ]] = rows[first[kind_of.ravel()[differ]]]
        marks = marks_of(self.hashes)
        marks["picture"], marks["look"] = self.hashes[pictures], self.looks[pictures]
        return marks


def content_hash(content: bytes | memoryview) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "little")


def remembered(subject: object, state: str, inspect: Callable[[], Inspection]) -> Inspection:
    """What `inspect` gives, from the cache if it is there. Without a writable cache, it is just slower."""
    inspection = None
    try:
        with cache_entry(subject, state, ".npz") as file:
            # The archive has a checksum for each array, and its reader has many errors for damage.
            with suppress(Exception), np.load(file) as kept:
                arrays = {each.name: kept[each.name] for each in fields(Inspection) if each.name != "notes"}
                return Inspection(**arrays, notes=json.loads(str(kept["notes"])))
            inspection = inspect()
            with replacing(file) as stream:
                np.savez(stream, **{**vars(inspection), "notes": np.array(json.dumps(inspection.notes))})
    except OSError as error:
        log.warning("Cannot keep notes on the data in %s: %s. Set BITMILL_DATA.", data_home(), error.strerror)
    return inspection or inspect()


def inspect_files(paths: Sequence[str], framing: Framing, max_pixels: int, finds_copies: bool) -> Inspection:
    """Its notes say what is wrong with each bad image, by row."""
    found = Inspection.blank(len(paths), framing.shape[0])

    def decode_again(row: int, shorter_side: int) -> Decoded:
        try:
            return decode_for(paths[row], framing, max_pixels, shorter_side)
        except BadImage as error:
            raise InputError(f"{paths[row]} {error}. It has changed while it was checked.", "data") from None

    copies = CopyFinder(len(paths) * finds_copies, decode_again, lambda row: _encoding(paths[row]))

    def look(row: int) -> str | None:
        try:
            # Decoding comes first: it refuses a huge image from its header.
            pixels, size = decode_for(paths[row], framing, max_pixels)
            found.hashes[row] = content_hash(Path(paths[row]).read_bytes())
            view = plain_view(pixels, framing)
            found.losses[row] = loss_of(paths[row], view, framing, max_pixels)
        except (BadImage, OSError) as error:
            return str(error)
        found.sizes[row], found.sums[row] = size, channel_sums(view)
        if finds_copies and not found.losses[row]:  # Blank pictures all look the same.
            copies.show(row, pixels, size)
        return None

    problems = in_parallel(look, len(paths), "Checking")
    found.notes.update({str(row): problem for row, problem in enumerate(problems) if problem})
    if finds_copies:
        found.pictures[:], found.doubts[:], found.looks[:] = copies.finish()
    return found


def _encoding(path: str) -> object:
    with suppress(OSError), Image.open(path) as image:
        return image.format, image.size, repr(getattr(image, "quantization", None))
    return path


def narrow_range(paths: Sequence[str], subject: object, state: str) -> list[float] | None:
    """The `common_range` of those of these images that have more than 8 bits."""

    def measure() -> Inspection:
        ranges = in_parallel(lambda row: deep_values(paths[row]), len(paths), "Measuring the values of")
        return replace(Inspection.blank(0, 1), notes={"range": common_range([*filter(None, ranges)])})

    return remembered((subject, "range"), short_hash((state, paths)), measure).notes["range"]
