"""The difference in accuracy between two settings, with the noise of both seeds and images.

Searches and reports take their bounds from here. The variance is split as in multi-reader studies
(Obuchowski and Rockette), with seeds as the readers. The images of a group count as one draw.
"""

import math
from dataclasses import dataclass, replace
from functools import cache
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from bitmill.stats.seeds import ROUNDING, student_quantile
from bitmill.stats.weights import Classes, heavy_weight, image_weights

Groups = NDArray[np.int64]
"""For each image of a split, a number that it shares with those of the same patient or object."""

_UNEVEN_BY_CHANCE = 0.01
"""How often seeds that are truly alike are taken to differ."""
_COLLAPSE_POINTS, _COLLAPSE_BY_CHANCE = 3, 0.001
"""A run has collapsed if it is shown to lose more than this, and more than the tolerance."""
_PLAIN_POINTS, _PLAIN_TOLERANCES, _PLAIN_IMAGES = 20, 3, 5
"""A few images or groups can show little, so a loss of at least all of these counts as it is seen."""


@cache
def _uneven_ratio(seeds: int) -> float:
    from scipy.special import chdtri  # Slow to import.

    return float(chdtri(seeds - 1, _UNEVEN_BY_CHANCE)) / (seeds - 1)


@cache
def _median_rank(seeds: int, alpha: float) -> int:
    """The sign test: the seed that is so many from the worst is below the median. 0 if none surely is."""
    from scipy.special import bdtr

    return int(np.count_nonzero(bdtr(np.arange(seeds), seeds, 0.5) <= alpha))


def one_seed_in(seeds: int, alpha: float) -> int:
    """What all of so many seeds do, at least one seed in this many does. 2 stands for the typical seed."""
    return max(2, math.ceil(alpha ** (-1 / seeds) - ROUNDING))


@dataclass(frozen=True)
class Noise:
    """Of a mean over seeds and images, in points."""

    mean: float
    seed_variance: float
    image_variance: float
    """Without the part that `seed_variance` holds already."""
    shared_variance: float
    """That part, which more seeds and more images both lower."""
    fixed_variance: float
    """If the seeds were held fixed."""
    skew: float
    """The images' third moment over their second. It is negative where a few of them hold all the harm."""
    degrees: float
    """Of freedom, among the groups. Infinite for independent images."""
    by_seed: tuple[float, ...]
    seed_errors: tuple[float, ...]
    """The standard error of each seed's own mean."""

    @property
    def seeds(self) -> int:
        return len(self.by_seed)

    def margins(self, alpha: float) -> tuple[float, float]:
        """That of the seeds, and that of the images."""
        t, z = (student_quantile(each, 1 - alpha) for each in (self.seeds - 1, self.degrees))
        return t * math.sqrt(self.seed_variance), z * math.sqrt(self.image_variance)

    def margin(self, alpha: float) -> float:
        """If the noise is normal, the truth lies further to one given side with a chance of `alpha`."""
        return math.hypot(*self.margins(alpha))

    def lower_bound(self, alpha: float) -> float:
        """For the typical seed. Each way in which the noise may not be normal can only lower it."""
        rank, z = _median_rank(self.seeds, alpha), NormalDist().inv_cdf(1 - alpha)
        # Rare harm is a count, whose limit is a gamma's quantile. This is its Cornish-Fisher term.
        of_images = self.margins(alpha)[1] + max(z**2 - 1, 0) / 3 * max(-self.skew, 0)
        # Seeds that differ by more than their images explain may fall into good and bad ones.
        are_uneven = self.seed_variance > _uneven_ratio(self.seeds) * self.shared_variance
        low_seed = sorted(self.by_seed)[max(rank - 1, 0)] if are_uneven else self.mean
        bound = min(self.mean - self.margin(alpha), low_seed - of_images)
        if rank:
            return bound
        # Counts of images are whole, so this few seeds may tie by chance, which would hide their noise.
        fixed = student_quantile(self.degrees, 1 - alpha) * math.sqrt(self.fixed_variance)
        return min(bound, self.mean - fixed)


@dataclass(frozen=True)
class _Totals:
    """A row for each seed, and a column for each group with the sum over its images."""

    values: NDArray[np.float64]
    sizes: NDArray[np.float64]
    repeats: NDArray[np.float64]
    """How many groups each column stands for."""
    invented_size: float | None = None
    """If not the usual one."""

    @classmethod
    def of(cls, table: NDArray[np.int8], groups: Groups | None, classes: Classes | None = None) -> "_Totals":
        if classes is not None and np.ptp(weights := image_weights(len(classes), classes)):
            places = np.arange(len(classes)) if groups is None else np.unique(groups, return_inverse=True)[1]
            sums = np.array([np.bincount(places, weights * row) for row in (1, *table)], float)
            return cls(sums[1:], sums[0], np.ones(sums.shape[1]), heavy_weight(sums[0]))
        if groups is not None:
            _, places, sizes = np.unique(groups, return_inverse=True, return_counts=True)
            values = np.array([np.bincount(places, row) for row in table], float)
            return cls(values, sizes.astype(float), np.ones(len(sizes)))
        # Most columns hold only zeros. One stands for them all, or thousands of runs would be slow.
        used = table.compress(table.any(0), axis=1)
        others = cls(used.astype(float), *np.ones((2, used.shape[1])))
        return others._with(0, 1, table.shape[1] - used.shape[1])

    def _with(self, value: int, size: float, repeats: int) -> "_Totals":
        values = np.hstack([self.values, np.full((len(self.values), 1), value * size)])
        return _Totals(
            values, np.append(self.sizes, size), np.append(self.repeats, repeats), self.invented_size
        )

    @property
    def _usual_size(self) -> float:
        """Of the average image's group."""
        return float(np.average(self.sizes, weights=self.sizes * self.repeats))

    def with_group(self, value: int) -> "_Totals":
        """With one more that has this value throughout."""
        return self._with(value, self.invented_size or self._usual_size, 1)

    def noise(self) -> Noise:
        seeds, count, images = len(self.values), self.repeats.sum(), self.sizes @ self.repeats
        by_seed = 100 / images * (self.values @ self.repeats)
        # What each group adds to its seed's mean, beyond its share.
        excess = (100 * self.values - np.outer(by_seed, self.sizes)) / images
        by_group, weights = excess.mean(0), self.repeats * count / (count - 1)
        squares = by_group * by_group
        fixed = float(squares @ weights)
        shared = float((np.square(excess - by_group) @ weights).sum()) / (seeds * (seeds - 1))
        as_many_equal = float(images) / self._usual_size  # Kish's effective number.
        return Noise(
            mean=float(by_seed.mean()),
            seed_variance=float(by_seed.var(ddof=1)) / seeds,
            image_variance=max(fixed - shared, 0),
            shared_variance=shared,
            fixed_variance=fixed,
            skew=float(squares * by_group @ weights) / fixed if fixed else 0,
            degrees=math.inf if (self.sizes == 1).all() else max(as_many_equal - 1, 1),
            by_seed=tuple(by_seed.tolist()),
            seed_errors=tuple(np.sqrt(np.square(excess) @ weights).tolist()),
        )


def score_margin(correct: NDArray[np.bool_], groups: Groups | None, alpha: float) -> float:
    """One right and one wrong image or group are added, or a score of 100 would look certain."""
    wrong = _Totals.of((~correct).view(np.int8), groups)
    return wrong.with_group(0).with_group(1).noise().margin(alpha)


@dataclass(frozen=True)
class PairedDifference:
    """A setting's accuracy minus the baseline's, in points."""

    by_seed: tuple[float, ...]
    images: int
    groups: int
    """As many as the images, if those are independent."""
    disagreement: float
    """The share of the images that exactly one of a seed's two runs gets right."""
    with_loss: Noise
    """With one more image or group, which the setting always loses. Else rare harm that the sample missed
    would look like certainty."""
    reverse: Noise
    """The same for the baseline minus the setting."""
    heaviest_image: float = 1
    """Its weight, over the mean."""

    @classmethod
    def of(
        cls,
        setting: NDArray[np.bool_],
        baseline: NDArray[np.bool_],
        groups: Groups | None = None,
        classes: Classes | None = None,
    ) -> "PairedDifference":
        """Both have a row for each of the same seeds, at least two, and a column for each image.

        With `classes`, the metric is balanced_top1.
        """
        table = setting.view(np.int8) - baseline.view(np.int8)
        totals, images = _Totals.of(table, groups, classes), table.shape[1]
        return cls(
            by_seed=tuple((100 * (totals.values @ totals.repeats) / images).tolist()),
            images=images,
            groups=int(totals.repeats.sum()),
            disagreement=int(np.count_nonzero(table)) / table.size,
            with_loss=totals.with_group(-1).noise(),
            reverse=replace(totals, values=-totals.values).with_group(-1).noise(),
            heaviest_image=1 if classes is None else float(image_weights(images, classes).max()),
        )

    @property
    def seeds(self) -> int:
        return len(self.by_seed)

    @property
    def mean(self) -> float:
        return math.fsum(self.by_seed) / self.seeds

    def lower_bound(self, alpha: float) -> float:
        return self.with_loss.lower_bound(alpha)

    def upper_bound(self, alpha: float) -> float:
        return -self.reverse.lower_bound(alpha)

    def collapsed_seed(self, within: float) -> int | None:
        """The place of the worst seed, if it lost far more than the tolerance."""
        few_images = 100 * _PLAIN_IMAGES * self.heaviest_image / self.images
        plain = max(_PLAIN_POINTS, _PLAIN_TOLERANCES * within, few_images)
        if min(self.by_seed) <= -plain:
            return int(np.argmin(self.by_seed))
        # Upper bounds for each seed's own pair of models, over new images.
        z, noise = NormalDist().inv_cdf(1 - _COLLAPSE_BY_CHANCE), self.reverse
        bounds = z * np.array(noise.seed_errors) - noise.by_seed
        return int(np.argmin(bounds)) if min(bounds) < -max(within, _COLLAPSE_POINTS) else None
