"""Reading every image once, so that a bad one is named before training and the data has a fingerprint."""

import hashlib
import json
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from PIL import Image
from rich.console import Console
from rich.progress import track

from bitmill.config.errors import InputError
from bitmill.data.images import Framing
from bitmill.data.photos.blanks import common_range, loss_of
from bitmill.data.photos.copies import CopyFinder, Decoded
from bitmill.data.photos.decode import BadImage, deep_values
from bitmill.data.photos.framing import channel_sums, decode_for, plain_view
from bitmill.data.source import data_home
from bitmill.runs.files import replacing
from bitmill.runs.image_record import LOOK_LENGTH, Marks, marks_of

ResultT = TypeVar("ResultT")

_IN_FLIGHT = 64
_MOST_THREADS = 16

log = logging.getLogger(__name__)


def short_hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode(errors="backslashreplace")).hexdigest()[:16]


def with_progress(results: Iterator[ResultT], count: int, doing: str, batches: int = 0) -> Iterator[ResultT]:
    """There is a result for each of `count` images, or for each of their `batches`."""
    console = Console(stderr=True)
    log.info("%s %s images", doing, f"{count:,}")
    return iter(
        track(
            results, doing, batches or count, console=console, transient=True, disable=not console.is_terminal
        )
    )


def in_parallel(function: Callable[[int], ResultT], count: int, doing: str) -> Iterator[ResultT]:
    """The results for 0 to count - 1, in order, with only a few in memory at once."""

    def results() -> Iterator[ResultT]:
        with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
            for start in range(0, count, _IN_FLIGHT):
                yield from pool.map(function, range(start, min(start + _IN_FLIGHT, count)))

    return with_progress(results(), count, doing)


@contextmanager
def cache_entry(subject: object, state: str, ending: str) -> Iterator[Path]:
    """The locked place of what is known of `subject` in this `state`. Its earlier states are deleted."""
    folder, prefix = data_home() / "cache", short_hash(subject)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / f"{prefix}{ending}.lock"):
        file = folder / f"{prefix}-{state}{ending}"
        for stale in {*folder.glob(f"{prefix}-*{ending}"), *folder.glob(f".{prefix}-*{ending}.*")} - {file}:
            stale.unlink(missing_ok=True)
        yield file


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


def stamp(paths: Sequence[str]) -> str:
    """Changes when a file is added, removed, renamed, rewritten or made readable."""
    digest = hashlib.sha256()
    for path in paths:
        digest.update(os.fsencode(path))
        with suppress(OSError):  # A broken link is reported by the inspection.
            status = os.stat(path)  # noqa: PTH116 (there may be millions)
            digest.update(f" {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}\n".encode())
    return digest.hexdigest()[:16]
