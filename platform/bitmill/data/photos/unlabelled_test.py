"""Photos without labels that only a final test sees. Two models' answers on them can still be compared."""

import io
import logging
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bitmill.config.errors import InputError
from bitmill.data.cache import stamp
from bitmill.data.images import Framing, ImageData
from bitmill.data.keyed import Indices
from bitmill.data.listings.scan import Listing, absolute
from bitmill.data.photos.folder import Folder
from bitmill.data.photos.source import group_hashes
from bitmill.data.photos.unlabelled import UNLABELLED, UNLABELLED_TEST
from bitmill.data.pictures.blanks import name_blanks
from bitmill.data.pictures.decode import Pixels
from bitmill.data.pictures.framing import decode_for, plain_view, resize
from bitmill.data.pictures.inspection import Inspection, content_hash, inspect_files, remembered
from bitmill.data.pictures.stores import DecodedStore, cached_sizes
from bitmill.data.source import DataSource
from bitmill.data.splitting.kinship import Kinship, Mask
from bitmill.data.splitting.sieve import Layout, Sieve
from bitmill.runs.errors import ImagesChanged
from bitmill.runs.left_out import LeftOut
from bitmill.stats.paired import Groups

_KEY = f"data.{UNLABELLED_TEST}"
_BATCH = 32
_INSPECTED_SIDE = 96

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class UnlabelledTest:
    paths: tuple[str, ...]
    """Absolute, and in the same order on every file system."""
    hashes: NDArray[np.uint64]
    """Of each one's file."""
    groups: Groups | None
    """For the labelled test images followed by these. None if all are independent."""
    left_out: tuple[LeftOut, ...]

    def __len__(self) -> int:
        return len(self.paths)

    def batches(self, data: ImageData) -> Iterator[Tensor]:
        """In order, and prepared as the test images of `data` are."""
        framing, is_cached = data.test.framing, isinstance(getattr(data.test, "store", None), DecodedStore)

        def view(place: int) -> Pixels:
            pixels, size = decoded(self, place, framing)
            if is_cached:
                [(height, width)] = cached_sizes(np.array([size]), framing).tolist()
                pixels = resize(pixels, height, width, framing.interpolation)
            return plain_view(pixels, framing)

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            for start in range(0, len(self), _BATCH):
                views = np.stack([*pool.map(view, range(len(self))[start : start + _BATCH])])
                yield data.normalization(torch.from_numpy(views).permute(0, 3, 1, 2))


def decoded(photos: UnlabelledTest, place: int, framing: Framing) -> tuple[Pixels, tuple[int, int]]:
    """As `decode_for`, from the very bytes that were checked, and so without a limit on their pixels."""
    path, remedy = photos.paths[place], "Restore it, or run the command again to test the photos as they are."
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise ImagesChanged(f"{path} can no longer be read: {error.strerror}. {remedy}") from None
    if content_hash(content) != photos.hashes[place]:
        raise ImagesChanged(f"{path} has changed since it was checked. {remedy}")
    return decode_for(io.BytesIO(content), framing, sys.maxsize)


def read_unlabelled_test(source: DataSource, data: ImageData) -> UnlabelledTest | None:
    """Those that are new beside `data`, which is the source's, and to the weights behind it."""
    if not isinstance(source, Folder) or not source.unlabelled_test:
        return None
    listings = source.with_unlabelled_test(source.unlabelled_test)
    own = listings[UNLABELLED_TEST]
    paths = [path for each in listings.values() for path in each.paths]
    parts = np.repeat([*listings], [len(each.paths) for each in listings.values()])
    found = _inspect(listings, paths, data.test.framing, source.max_pixels)
    marks = found.marks(labels := np.full(len(paths), -1))
    marks["group"] = group_hashes([*listings.values()])

    first = len(paths) - len(own.paths)
    problems = {str(int(row) - first): why for row, why in found.notes.items() if int(row) >= first}
    given = first + source.readable_rows(problems, own.paths)
    for sentence in name_blanks(found.losses[first:], own.paths.__getitem__):
        log.warning("%s", sentence)
    kinship = Kinship(marks)
    sieve = Sieve(Layout({}, labels, (), kinship, paths.__getitem__, False), data.record, keeps=False)
    if problems:
        example = own.paths[int(next(iter(problems)))]
        sieve.left_out.append(LeftOut(UNLABELLED_TEST, "unreadable", len(problems), example))
    rows = sieve.without(UNLABELLED_TEST, given, _reasons(given, parts, sieve, data))
    rows = sieve.without(UNLABELLED_TEST, rows, {"repeat": kinship.are_repeats(rows)})
    if not len(rows):
        causes = "".join(f"\n  {each.sentence()}" for each in sieve.left_out)
        problem = f"none of the {len(own.paths):,} photos of {own.origin} can be tested on."
        raise InputError(f"{problem}{causes}\nName a folder of new photos.", _KEY)

    groups = None
    if marks["group"].any() or data.test.groups is not None:
        groups = kinship.groups(np.concatenate([_test_rows(paths[:first], data), rows]))
    kept = tuple(absolute(paths[row]) for row in rows)
    return UnlabelledTest(kept, marks["content"][rows], groups, tuple(sieve.left_out))


def _inspect(listings: dict[str, Listing], paths: list[str], framing: Framing, max_pixels: int) -> Inspection:
    """All of the source's photos at once, so that a copy gets a close look beside its original.

    No model's size has a say, so all models get the same photos from one entry of the cache.
    """
    shape = (framing.shape[0], _INSPECTED_SIDE, _INSPECTED_SIDE)
    framing = replace(framing, shape=shape, resize=_INSPECTED_SIDE, interpolation="bilinear", view="whole")
    origins = [str(each.origin) for each in listings.values()]
    subject = (UNLABELLED_TEST, Folder.revision, origins, max_pixels, framing)
    return remembered(subject, stamp(paths), partial(inspect_files, paths, framing, max_pixels, True))


def _reasons(rows: Indices, parts: NDArray[np.str_], sieve: Sieve, data: ImageData) -> dict[str, Mask]:
    """`parts` are each image's listing. A group of the labelled test is no reason: nothing learns from it."""
    kinship, is_known = sieve.kinship, parts != UNLABELLED_TEST
    contents, groups = kinship.marks["content"], kinship.marks["group"]
    may_train = ~np.isin(contents, data.find_off_limits()["content"])
    used = {
        "train": (parts == "train") & may_train,
        "val": is_known & np.isin(contents, data.val.content_hashes),
        UNLABELLED: (parts == UNLABELLED) & may_train,
    }
    known = used | {
        "test": is_known & np.isin(contents, data.test.content_hashes),
        UNLABELLED: parts == UNLABELLED,
        "labelled": is_known,
    }
    return (
        {f"copy_of_{name}": kinship.are_copies(rows, np.flatnonzero(each)) for name, each in known.items()}
        | {f"group_in_{name}": kinship.are_related(rows, np.flatnonzero(each)) for name, each in used.items()}
        | sieve.met("test", rows)
        | {"no_group": (groups[rows] == 0) & groups.any()}
    )


def _test_rows(paths: list[str], data: ImageData) -> Indices:
    row_of = {path: row for row, path in enumerate(paths)}
    if gone := [path for path in data.test.files if path not in row_of]:
        raise ImagesChanged(f"{gone[0]} is no longer among the labelled images. Run the command again.")
    return np.array([row_of[path] for path in data.test.files], np.int64)
