"""`correct.json`: which validation and test images a finished run got right.

Each split has its number of `images`, and their `bits` in base64, the first image in the highest bit.
If the images come in groups, `groups` has a number for each.
"""

import base64
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bitmill.runs.files import json_bytes, read_json
from bitmill.runs.folder import RunFolder, Summary
from bitmill.stats.paired import Groups

Correct = NDArray[np.bool_]
"""For each image of a split, in its order."""

Packed = dict[str, int | str | list[int]]

# A record that was computed later, on a processor that rounds differently, may differ in a few answers.
_TOLERATED_POINTS, _TOLERATED_IMAGES = 0.2, 2


def fits_score(accuracy: float, images: int, stated: float | None) -> bool:
    """Whether a record with this accuracy, in per cent, can be that of the score in the run's summary."""
    tolerated = max(_TOLERATED_POINTS, 100 * _TOLERATED_IMAGES / images)
    return stated is not None and abs(accuracy - stated) <= tolerated


def pack(correct: Correct) -> Packed:
    return {"images": len(correct), "bits": base64.b64encode(np.packbits(correct).tobytes()).decode()}


def with_groups(record: Packed | None, groups: Groups | None) -> Packed | None:
    if record is None or groups is None:
        return record
    return record | {"groups": np.unique(groups, return_inverse=True)[1].tolist()}


def file_content(splits: Mapping[str, Packed | None]) -> bytes:
    return json_bytes({name: each for name, each in splits.items() if each})


def unpack(record: Any) -> tuple[Correct, Groups | None] | None:
    """None if it is damaged."""
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        bits = np.unpackbits(np.frombuffer(base64.b64decode(record["bits"], validate=True), np.uint8))
        images = record["images"]
        groups = np.array(record["groups"], np.int64) if "groups" in record else None
        if images > 0 and 0 <= len(bits) - images < 8 and (groups is None or groups.shape == (images,)):
            return bits[:images].astype(bool), groups
    return None


def fits_count(images: int, run: Summary, split: str) -> bool:
    """Whether the run was scored on so many, as far as its summary says."""
    scores = run["metrics"] if split == "test" else run["best"] or {}
    return scores.get(f"{split}/count", images) == images


def read_correct(folder: RunFolder, split: str) -> Correct | None:
    """Under the weights that were tested. None if the record is absent or damaged."""
    found, run = unpack((read_json(folder.correct_file) or {}).get(split)), folder.summary()
    return found[0] if found and run and fits_count(len(found[0]), run, split) else None
