"""What the runs' per-image records say about the luck of the images. Records are read on first use."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bitmill.report.index import Index
from bitmill.report.paired import Noise, PairedDifference
from bitmill.report.ranking import score
from bitmill.runs.correctness import fits_score, read_correct
from bitmill.runs.folder import RunFolder, Summary

# Enough for both splits of 10,000 runs, so that the dashboard's refresh computes only what changed.
_MOST_REMEMBERED = 10_000


class Record(NamedTuple):
    """Which images of a split a run got right. It stays packed, since thousands are held at once."""

    bits: bytes
    images: int
    accuracy: float


def recorded_metrics(run: Summary) -> dict[str, str]:
    """Its scores that a record can stand behind, each with its split."""
    name = run["metric"].partition("/")[2]
    return {f"{split}/{name}": split for split in ("val", "test") if name in ("top1", "knn_top1")}


def _read_records(file: Path) -> dict[str, Record]:
    records = {}
    for split in ("val", "test"):
        with suppress(OSError):
            if (correct := read_correct(RunFolder(file.parent), split)) is not None and len(correct) > 1:
                accuracy = 100 * np.count_nonzero(correct) / len(correct)
                records[split] = Record(np.packbits(correct).tobytes(), len(correct), float(accuracy))
    return records


def records_of(index: Index, folder: RunFolder, run: Summary) -> Mapping[str, Record]:
    """By metric. A record that contradicts the run's score is left out."""
    found = index.remembered(folder.correct_file, _read_records) or {}
    return {
        metric: record
        for metric, split in recorded_metrics(run).items()
        if (record := found.get(split)) and fits_score(record.accuracy, record.images, score(run, metric))
    }


def _table(records: tuple[Record, ...]) -> NDArray[np.int8]:
    packed = np.frombuffer(b"".join(each.bits for each in records), np.uint8).reshape(len(records), -1)
    return np.unpackbits(packed, axis=1, count=records[0].images).view(np.int8)


@dataclass(frozen=True)
class _Sums:
    """Of a table of seeds by images that holds -1, 0 and 1.

    They give what `Noise.of` gives, without its large arrays of floats, which thousands of runs make slow.
    """

    by_seed: list[int]
    image_squares: int
    """The sum of the squares of the images' sums."""
    nonzero: int
    images: int

    @classmethod
    def of(cls, table: NDArray[np.int8]) -> "_Sums":
        by_seed, by_image = table.sum(1, np.int32), table.sum(0, np.int32).astype(np.int64)
        return cls(by_seed.tolist(), int(by_image @ by_image), int(np.count_nonzero(table)), table.shape[1])

    def with_image(self, value: int) -> "_Sums":
        """With one more, for which every seed has this value."""
        by_seed, added = [each + value for each in self.by_seed], len(self.by_seed) * abs(value)
        return _Sums(by_seed, self.image_squares + added**2, self.nonzero + added, self.images + 1)

    @property
    def image_variance(self) -> float:
        """Of the mean in points, if the seeds were held fixed."""
        spread = self.images * self.image_squares - sum(self.by_seed) ** 2
        return spread / (self.images - 1) * (100 / (len(self.by_seed) * self.images)) ** 2

    def noise(self) -> Noise:
        seeds, images, total = len(self.by_seed), self.images, sum(self.by_seed)
        unit = 100 / (seeds * images)
        of_seeds = seeds * sum(each**2 for each in self.by_seed) - total**2
        residual = seeds * images * self.nonzero - images * self.image_squares - of_seeds
        shared = residual / ((seeds - 1) * (images - 1)) * unit**2
        seed_variance, image_variance = of_seeds / (seeds - 1) * unit**2, max(self.image_variance - shared, 0)
        return Noise(total * unit, seed_variance, image_variance, seeds, shared)


@lru_cache(_MOST_REMEMBERED)
def noise_of_score(records: tuple[Record, ...]) -> Noise:
    """One right and one wrong image are added, or a score of 100 would look certain."""
    return _Sums.of(_table(records)).with_image(0).with_image(1).noise()


@dataclass(frozen=True)
class DifferenceNoise:
    paired: PairedDifference
    image_error: float
    """The standard error if the seeds were held fixed."""

    def reach(self, alpha: float) -> tuple[float, float]:
        """How far the bounds lie below and above the mean. The truth passes each with a chance of `alpha`."""
        # Counts of images are whole, so a few seeds may tie by chance, which would hide their noise.
        least, paired = NormalDist().inv_cdf(1 - alpha) * self.image_error, self.paired
        below, above = paired.mean - paired.lower_bound(alpha), paired.upper_bound(alpha) - paired.mean
        return max(below, least), max(above, least)

    def is_mostly_of_images(self, alpha: float) -> bool:
        noise = self.paired.with_loss
        return replace(noise, seed_variance=0).margin(alpha) > replace(noise, image_variance=0).margin(alpha)


@lru_cache(_MOST_REMEMBERED)
def noise_of_difference(ours: tuple[Record, ...], theirs: tuple[Record, ...]) -> DifferenceNoise:
    sums = _Sums.of(_table(ours) - _table(theirs))
    loss, gain, cells = sums.with_image(-1).noise(), sums.with_image(1).noise(), len(ours) * sums.images
    paired = PairedDifference(sums.noise().mean, len(ours), sums.images, sums.nonzero / cells, loss, gain)
    return DifferenceNoise(paired, math.sqrt(sums.image_variance))
