"""What the runs' per-image records say about the luck of the images. Records are read on first use."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bitmill.report.analysis.index import Index
from bitmill.report.analysis.ranking import score
from bitmill.runs.correctness import fits_count, fits_score, unpack
from bitmill.runs.files import read_json
from bitmill.runs.folder import RunFolder, Summary
from bitmill.stats.paired import Groups, PairedDifference, score_margin

# Enough for both splits of 10,000 runs, so that the dashboard's refresh computes only what changed.
_MOST_REMEMBERED = 10_000


class Record(NamedTuple):
    """Which images of a split a run got right. It stays packed, since thousands are held at once."""

    bits: bytes
    images: int
    accuracy: float
    groups: bytes = b""
    """Each image's as an int32, unless the images are independent."""

    @property
    def group_count(self) -> int:
        return len(np.unique(np.frombuffer(self.groups, np.int32))) or self.images


def recorded_metrics(run: Summary) -> dict[str, str]:
    """Its scores that a record can stand behind, each with its split."""
    name = run["metric"].partition("/")[2]
    return {f"{split}/{name}": split for split in ("val", "test") if name in ("top1", "knn_top1")}


def _read_records(file: Path) -> dict[str, Record]:
    records = {}
    with suppress(OSError):
        for split, packed in (read_json(file) or {}).items():
            if (found := unpack(packed)) and len(found[0]) > 1:
                correct, groups = found
                accuracy = float(100 * np.count_nonzero(correct) / len(correct))
                numbers = b"" if groups is None else groups.astype(np.int32).tobytes()
                records[split] = Record(np.packbits(correct).tobytes(), len(correct), accuracy, numbers)
    return records


def records_of(index: Index, folder: RunFolder, run: Summary) -> Mapping[str, Record]:
    """By metric. A record that contradicts the run's score is left out."""
    found = index.remembered(folder.correct_file, _read_records) or {}
    return {
        metric: record
        for metric, split in recorded_metrics(run).items()
        if (record := found.get(split))
        and fits_count(record.images, run, split)
        and fits_score(record.accuracy, record.images, score(run, metric))
    }


def _table(records: tuple[Record, ...]) -> NDArray[np.bool_]:
    packed = np.frombuffer(b"".join(each.bits for each in records), np.uint8).reshape(len(records), -1)
    return np.unpackbits(packed, axis=1, count=records[0].images).view(bool)


def _groups(records: tuple[Record, ...]) -> Groups | None:
    """They are of the same images, so one that knows their groups speaks for those that do not."""
    known = next((each.groups for each in records if each.groups), None)
    return None if known is None else np.frombuffer(known, np.int32).astype(np.int64)


@lru_cache(_MOST_REMEMBERED)
def margin_of_score(records: tuple[Record, ...], alpha: float) -> float:
    return score_margin(_table(records), _groups(records), alpha)


@lru_cache(_MOST_REMEMBERED)
def paired_difference(ours: tuple[Record, ...], theirs: tuple[Record, ...]) -> PairedDifference:
    return PairedDifference.of(_table(ours), _table(theirs), _groups(ours + theirs))
