"""Finding the versions of each picture among many files, in nearly linear time."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray

from bitmill.data.keyed import Indices
from bitmill.data.pictures import likeness
from bitmill.data.pictures.decode import Pixels
from bitmill.data.pictures.likeness import COMPARED_SIDE, SKETCH_LENGTH, SKETCHED_SIDE, Sketches

_NEAR = 3.5
"""In levels, the root mean square between sketches. Copies differ by about 1, and other photos by over 7."""
_CROWD, _CROWD_SHARE = (8, 48), 0.05
"""So many near files that are stored alike are shots of a fixed camera, not one picture saved again.

It is that share of all the files, within those bounds: a camera has few scenes, and a collection many.
"""
_MOST_NEIGHBOURS = 48
_MOST_MISMATCHES = 2
_BLOCK = 512
_OVERLAP_LEVELS, _MOST_OVERLAP = 4, 0.1

Decoded = tuple[Pixels, tuple[int, int]]
"""With the picture's full height and width."""


class CopyFinder:
    """It is shown each image as that is first decoded, and then looks closely at the few that need it."""

    def __init__(self, count: int, decode: Callable[[int, int], Decoded], encoding: Callable[[int], object]):
        """`decode` gives a row's image with at least some shorter side.

        `encoding` is equal for rows that are stored in the same format, size and quality.
        """
        self._decode, self._encoding = decode, encoding
        self._sketches, self._hashes = np.zeros((count, SKETCH_LENGTH), np.uint8), np.zeros(count, np.uint64)
        self._is_shown = np.zeros(count, bool)

    def show(self, row: int, pixels: Pixels, full_size: tuple[int, int]) -> None:
        if min(pixels.shape[:2]) < min(SKETCHED_SIDE, *full_size):
            pixels, _ = self._decode(row, SKETCHED_SIDE)
        self._hashes[row] = likeness.write_sketch(pixels, full_size, self._sketches[row])
        self._is_shown[row] = True

    def finish(self) -> tuple[Indices, NDArray[np.bool_], NDArray[np.int16]]:
        """The `pictures`, `doubts` and `looks` of an `Inspection`."""
        shown = np.flatnonzero(self._is_shown)
        _, first, place_of = np.unique(self._hashes[shown], return_index=True, return_inverse=True)
        place_of, rows = np.argsort(np.argsort(first))[place_of], shown[np.sort(first)]
        found, is_doubtful = self._join(rows)
        pictures, doubts = np.arange(len(self._hashes)), np.zeros(len(self._hashes), bool)
        pictures[shown], doubts[shown] = rows[found][place_of], is_doubtful[place_of]
        return pictures, doubts, likeness.looks_of(self._sketches)

    def _join(self, rows: Indices) -> tuple[Indices, NDArray[np.bool_]]:
        """Of rows with different pixels: each one's picture, and whether it has two that are stored alike."""
        numbers: dict[object, int] = {}
        encoding = cache(lambda place: numbers.setdefault(self._encoding(int(rows[place])), len(numbers)))
        decoded = lru_cache(4)(lambda place: self._decode(int(rows[place]), COMPARED_SIDE))
        pairs, is_crowded = _near_pairs(self._sketches[rows], encoding)
        parents, mismatches = list(range(len(rows))), [0] * len(rows)
        # One camera's shots can differ by less than a JPEG does from its original. A picture gets only one.
        cameras = {place: {encoding(place)} for place in np.flatnonzero(is_crowded).tolist()}
        for one, other in pairs.tolist():
            first, second = _root(parents, one), _root(parents, other)
            if first == second or max(mismatches[one], mismatches[other]) >= _MOST_MISMATCHES:
                continue
            if not cameras.get(first, set()).isdisjoint(cameras.get(second, ())):
                continue
            apart = self._sketches[rows[first]].astype(np.int64) - self._sketches[rows[second]]
            if apart @ apart > _NEAR**2 * SKETCH_LENGTH:  # Else small steps would join a whole video.
                continue
            if likeness.are_one_picture(decoded(one), decoded(other)):
                parents[second] = first
                if second in cameras:
                    cameras[first] = cameras.get(first, set()) | cameras.pop(second)
            else:
                mismatches[one] += 1
                mismatches[other] += 1
        found = np.array([_root(parents, place) for place in range(len(rows))], np.int64)
        joined = np.flatnonzero(np.bincount(found)[found] > 1)
        kinds = Counter((found[place], encoding(place)) for place in joined.tolist())
        return found, np.isin(found, [picture for (picture, _), count in kinds.items() if count > 1])


def _root(parents: list[int], place: int) -> int:
    """In a forest of disjoint sets, whose paths it shortens."""
    while (parent := parents[place]) != place:
        parents[place], place = parents[parent], parent
    return place


def _near_pairs(sketches: Sketches, encoding: Callable[[int], int]) -> tuple[Indices, NDArray[np.bool_]]:
    """The nearest first. Also, which sketches are in a crowd."""
    is_crowded, found = np.zeros(len(sketches), bool), [np.zeros((0, 3), np.int64)]
    for block in _blocks(sketches, np.arange(len(sketches))):
        # These sums of whole numbers are exact in float32, so every machine finds the same pairs.
        points = sketches[block].astype(np.float32) - 128
        lengths = np.square(points).sum(1)
        distances = lengths[:, None] + lengths - 2 * (points @ points.T)
        is_near = distances <= _NEAR**2 * SKETCH_LENGTH
        np.fill_diagonal(is_near, False)
        if not (among := np.flatnonzero(is_near.any(1))).size:
            continue
        block, is_near, distances = block[among], is_near[among][:, among], distances[among][:, among]
        encodings = np.array(list(map(encoding, block.tolist())))
        is_alike = is_near & (encodings[:, None] == encodings)
        in_crowd = is_alike.sum(1) >= np.clip(_CROWD_SHARE * len(sketches), *_CROWD)
        is_crowded[block[is_alike[in_crowd].any(0) | in_crowd]] = True
        is_near &= ~(is_alike & (in_crowd[:, None] | in_crowd))
        for one in np.flatnonzero(is_near.any(1)):
            others = np.flatnonzero(is_near[one])
            others = others[np.argsort(distances[one, others], kind="stable")[:_MOST_NEIGHBOURS]]
            ends = np.minimum(block[one], block[others]), np.maximum(block[one], block[others])
            found.append(np.column_stack([distances[one, others].astype(np.int64), *ends]))
    every = np.concatenate(found)
    every = every[np.lexsort(every.T[::-1])]
    return every[np.diff(every, axis=0, prepend=-1).any(1), 1:], is_crowded


def _blocks(sketches: Sketches, rows: Indices) -> Iterator[Indices]:
    """The leaves of a spill tree (Liu and others, 2004). Near sketches nearly always share one."""
    if len(rows) <= _BLOCK:
        yield rows
        return
    sample = sketches[rows[:: len(rows) // _BLOCK]].astype(np.int64)
    widest = np.argmax(len(sample) * np.square(sample).sum(0) - np.square(sample.sum(0)))
    order = np.argsort(sketches[rows, widest], kind="stable")
    rows, levels, middle = rows[order], sketches[rows[order], widest].astype(np.int64), len(rows) // 2
    start, end = np.searchsorted(levels, levels[middle] + np.array([-_OVERLAP_LEVELS, _OVERLAP_LEVELS]) / 2)
    most = int(_MOST_OVERLAP * len(rows))
    yield from _blocks(sketches, rows[: np.clip(end, middle, middle + most)])
    yield from _blocks(sketches, rows[np.clip(start, middle - most, middle) :])
