"""The difference in accuracy between two settings, with the noise of both seeds and images.

The variance is split as in multi-reader studies (Obuchowski and Rockette), with seeds as the readers.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray


def student_quantile(degrees: int, share: float) -> float:
    from scipy.special import stdtrit  # Slow to import.

    return float(stdtrit(degrees, share))


@dataclass(frozen=True)
class Noise:
    """Of a mean over seeds and images, in points."""

    mean: float
    seed_variance: float
    image_variance: float
    """Without the part that `seed_variance` holds already."""
    seeds: int
    shared_variance: float = 0.0
    """That part, which more seeds and more images both lower."""

    @classmethod
    def of(cls, table: NDArray[np.floating]) -> "Noise":
        """The table has a row for each seed and a column for each image, at least two of each."""
        (seeds, images), mean = table.shape, table.mean()
        by_seed, by_image = table.mean(1), table.mean(0)
        residuals = table - by_seed[:, None] - by_image + mean
        shared = np.square(residuals).sum() / ((seeds - 1) * (images - 1) * seeds * images)
        image_variance = max(by_image.var(ddof=1) / images - shared, 0)
        seed_variance = by_seed.var(ddof=1) / seeds
        return cls(float(mean), float(seed_variance), float(image_variance), seeds, float(shared))

    def margin(self, alpha: float) -> float:
        """The true mean lies further than this to one given side with a chance of about `alpha`."""
        t, z = student_quantile(self.seeds - 1, 1 - alpha), NormalDist().inv_cdf(1 - alpha)
        return math.sqrt(t**2 * self.seed_variance + z**2 * self.image_variance)


@dataclass(frozen=True)
class PairedDifference:
    """A setting's accuracy minus the baseline's, in points."""

    mean: float
    seeds: int
    images: int
    disagreement: float
    """The share of the images that exactly one of a seed's two runs gets right."""
    with_loss: Noise
    """With one more image, which the setting always loses. Else rare harm that the sample missed would look
    like certainty."""
    with_gain: Noise

    @classmethod
    def of(cls, setting: NDArray[np.bool_], baseline: NDArray[np.bool_]) -> "PairedDifference":
        """Both have a row for each of the same seeds, at least two, and a column for each image."""
        table = 100.0 * setting - 100.0 * baseline
        seeds, images = table.shape
        loss, gain = (Noise.of(np.hstack([table, np.full((seeds, 1), each)])) for each in (-100.0, 100.0))
        return cls(float(table.mean()), seeds, images, float((setting != baseline).mean()), loss, gain)

    def lower_bound(self, alpha: float) -> float:
        return self.with_loss.mean - self.with_loss.margin(alpha)

    def upper_bound(self, alpha: float) -> float:
        return self.with_gain.mean + self.with_gain.margin(alpha)
