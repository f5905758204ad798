"""How many seeds and images it takes to show a difference."""

import math
from bisect import bisect_left
from dataclasses import replace
from statistics import NormalDist

import numpy as np

from bitmill.stats.paired import Groups, PairedDifference

ASSUMED_DISAGREEMENT = 0.05
"""Of the images, those that only one of two good models gets right."""

POWER = 0.8
_POWER_OF_IMAGES = 0.85  # The rest of the way down to `POWER` is left for the seeds' noise.
_MOST_SEEDS, MOST_IMAGES = 100, 10**7
_quantile = NormalDist().inv_cdf


def unpaired_resolution(images: int, accuracy: float) -> float:
    """In points, half of the 95% interval of the difference between two independent accuracies near this."""
    return min(100, 100 * 1.96 * math.sqrt(2 * accuracy * (1 - accuracy)) / math.sqrt(images))


def resolvable_points(images: int, alpha: float, disagreement: float = ASSUMED_DISAGREEMENT) -> float:
    """The smallest tolerance within which these images usually confirm a setting that loses nothing."""
    deviation = 100 * math.sqrt(disagreement / images)
    return (_quantile(1 - alpha) + _quantile(_POWER_OF_IMAGES)) * deviation + 100 / images


def least_tolerance(images: int, groups: Groups | None, alpha: float) -> float:
    """What a setting could claim that answers exactly as the baseline does."""
    same = np.ones((2, images), bool)
    return -PairedDifference.of(same, same, groups).lower_bound(alpha)


def images_needed(within: float, alpha: float, disagreement: float = ASSUMED_DISAGREEMENT) -> int:
    def suffice(images: int) -> bool:
        return resolvable_points(max(images, 1), alpha, disagreement) <= within

    return rounded_up(bisect_left(range(10**12), True, key=suffice))


def usual_tolerance(images: int, groups: Groups | None, alpha: float) -> float:
    """As `resolvable_points`, for photos that may be in groups. At worst, those of a group all agree."""
    if groups is None:
        return resolvable_points(images, alpha)
    sizes = np.unique(groups, return_counts=True)[1]
    as_many_equal = max(int(images**2 / (sizes @ sizes)), 1)
    # Among few groups, the invented one outweighs the assumed disagreement.
    return max(resolvable_points(as_many_equal, alpha), 1.5 * least_tolerance(images, groups, alpha))


def would_settle(found: PairedDifference, within: float, alpha: float) -> list[dict[str, int]]:
    """Totals of `seeds` and `test_images` that would probably confirm it, if it truly loses what it did here.

    More seeds alone and more images alone, where each can do it, and else both. Empty if nothing can.
    Further photos are taken to be of new groups, which are like those so far.
    """

    def suffice(seeds: int, images: int) -> bool:
        noise, by_seeds, by_images = found.with_loss, found.seeds / seeds, found.images / images
        shared = min(noise.shared_variance, noise.seed_variance)
        variance = (noise.seed_variance - shared + shared * by_images) * by_seeds
        mean = found.mean + (noise.mean - found.mean) * by_images
        scores = (_quantile((place + 0.5) / seeds) for place in range(seeds))
        then = replace(
            noise,
            mean=mean,
            seed_variance=variance,
            image_variance=noise.image_variance * by_images,
            shared_variance=noise.shared_variance * by_seeds * by_images,
            fixed_variance=(noise.image_variance + shared * by_seeds) * by_images,
            skew=noise.skew * by_images,
            degrees=noise.degrees / by_images,
            by_seed=tuple(mean + each * math.sqrt(variance * seeds) for each in scores),
        )
        luck = _quantile(POWER) * math.sqrt(then.seed_variance + then.image_variance)
        return then.lower_bound(alpha) - luck > -within

    def with_seeds(images: int) -> list[dict[str, int]]:
        more = range(found.seeds + 1, max(_MOST_SEEDS, 2 * found.seeds) + 1)
        return [{"seeds": each, "test_images": images} for each in more if suffice(each, images)][:1]

    def with_images(seeds: int) -> list[dict[str, int]]:
        more = range(found.images + 1, MOST_IMAGES)
        place = bisect_left(more, True, key=lambda each: suffice(seeds, each))
        return [{"seeds": seeds, "test_images": rounded_up(each)} for each in more[place : place + 1]]

    if alone := with_seeds(found.images) + with_images(found.seeds):
        return alone
    doubled = (with_images(found.seeds * 2**times) for times in range(1, 5))
    return next(filter(None, doubled), [])


def rounded_up(count: int) -> int:
    """To two digits."""
    unit = 10 ** max(len(str(count)) - 2, 0)
    return int(-(-count // unit) * unit)
