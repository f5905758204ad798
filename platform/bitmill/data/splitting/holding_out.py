"""Drawing validation and test images from the training images. No seed has a say, so all runs share them."""

import numpy as np

from bitmill.data import keyed
from bitmill.data.keyed import Indices
from bitmill.data.splitting.kinship import Kinship, Mask

_MOST_HELD_OUT = 5000


def held_out_by_default(images: int) -> int:
    return max(1, min(images // 10, _MOST_HELD_OUT))


def stratified_order(labels: Indices) -> Indices:
    """A shuffle in which every stretch has the classes in their overall proportions.

    A smaller `train_size` is therefore a subset of a larger one.
    """
    shuffled = keyed.permutation(keyed.derive("split"), len(labels))
    by_class = np.argsort(labels[shuffled], kind="stable")
    counts = np.bincount(labels)
    place_in_class = np.arange(len(labels)) - np.repeat(np.cumsum(counts) - counts, counts)
    position = np.empty(len(labels))
    position[by_class] = (place_in_class + 0.5) / np.repeat(counts, counts)
    return shuffled[np.argsort(position, kind="stable")]


def draw_families(
    kinship: Kinship, rows: Indices, labels: Indices, wishes: list[tuple[int, Mask]]
) -> list[Indices]:
    """For each wish, whole families with about so many pictures, from the `rows` that its mask allows.

    Every class keeps a family that none of them has. `labels` and the masks are for all of the source.
    """
    _, first, family_of = np.unique(kinship.families[rows], return_index=True, return_inverse=True)
    sizes = np.bincount(family_of[~kinship.are_repeats(rows)])
    order = np.argsort(first)
    order = order[stratified_order(labels[rows[first[order]]])]
    # A family that may not be held out keeps its classes in training, and else the last in the order does.
    rank = np.argsort(order) + len(order) * ~np.any([allowed[rows[first]] for _, allowed in wishes], 0)
    last = np.zeros(labels[rows].max() + 1, np.int64)
    np.maximum.at(last, labels[rows], rank[family_of])
    is_free = ~np.isin(rank, last[np.unique(labels[rows])])
    # A tenth of a few large groups would lack most classes, and one alone says nothing of the others.
    fewest = max(2, min(len(last), len(order) // 4)) if sizes.max() > 1 and len(order) > 5 else 1
    drawn = []
    for size, allowed in wishes:
        free = order[(is_free & allowed[rows[first]])[order]]
        count = np.count_nonzero(np.cumsum(sizes[free]) - sizes[free] / 2 < size)
        taken = free[: max(count, fewest) if size else 0]
        is_free[taken] = False
        drawn.append(rows[np.isin(family_of, taken)])
    return drawn
