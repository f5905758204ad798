"""Orders in which images get their labels. A budget is the start of one, so budgets are nested."""

import heapq

import numpy as np
from threadpoolctl import threadpool_limits

from bitmill.data import keyed
from bitmill.data.keyed import Indices
from bitmill.labels.embedding import Matrix, chunks

MOST_CANDIDATES, _MOST_COVERED = 4096, 8192


def uniform_order(images: int, seed: int) -> Indices:
    return keyed.permutation(keyed.derive("labels", seed), images)


def balanced_order(labels: Indices, seed: int) -> Indices:
    """Each class is shuffled, and the classes take turns until they run out."""
    shuffled = uniform_order(len(labels), seed)
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    counts = np.bincount(labels)
    turn = np.arange(len(labels)) - np.repeat(np.cumsum(counts) - counts, counts)
    place_of_class = keyed.permutation(keyed.derive("label classes", seed), len(counts))
    return by_class[np.lexsort((place_of_class[labels[by_class]], turn))]


def typical_order(
    points: Matrix, candidates: Indices, count: int, labelled: Indices | None = None
) -> Indices:
    """Up to `count` candidates. Each is the one that brings the most images closer to a labelled one.

    This is greedy coverage under a Gaussian kernel (Bae, Noh and Sutherland, arXiv 2407.12212). Its picks lie
    in the middle of clusters, as those of k-means do, but they are nested. `points` have unit length.
    """
    covered = points[np.sort(keyed.permutation(keyed.derive("covered"), len(points))[:_MOST_COVERED])]

    def closeness(rows: Indices) -> Matrix:
        return np.exp(points[rows] @ covered.T - 1)

    coverage = np.zeros(len(covered), np.float32)
    for rows in chunks(labelled, len(covered)) if labelled is not None else ():
        coverage = np.maximum(coverage, closeness(rows).max(0))
    offers = closeness(candidates)

    def gain(place: int) -> float:
        return float(np.maximum(offers[place] - coverage, 0).sum())

    # Gains only fall, so a stale one is an upper bound, and few need to be worked out again.
    queue = sorted((-gain(place), place) for place in range(len(candidates)))
    picks: list[int] = []
    while queue and len(picks) < count:
        place = heapq.heappop(queue)[1]
        if queue and (entry := (-gain(place), place)) > queue[0]:
            heapq.heappush(queue, entry)
        else:
            picks.append(place)
            coverage = np.maximum(coverage, offers[place])
    return candidates[picks]


def seeded_typical_order(points: Matrix, labellable: Indices, count: int, seed: int) -> Indices:
    """Places in `labellable`, which is sorted. Each seed chooses among its own random half of them.

    A budget that is larger than that half goes on at random.
    """
    shuffled = uniform_order(len(labellable), seed)
    first, rest = np.split(shuffled, [min(MOST_CANDIDATES, (len(shuffled) + 1) // 2)])
    with threadpool_limits(1, "blas"):  # Every worker must pick the same, whatever its cores.
        picks = np.searchsorted(labellable, typical_order(points, labellable[first], count))
    return np.concatenate([picks, rest])[:count]
