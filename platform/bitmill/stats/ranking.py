"""Putting scores in order."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import TypeVar

KeyT = TypeVar("KeyT")

DIGITS = 10
"""Rounding lets equal counts of hits tie, however they were split among the seeds."""


def ranks(means: Mapping[KeyT, float], is_descending: bool) -> dict[KeyT, int]:
    """From 1 for the best. Equal means share a rank."""
    values = {key: round(-mean if is_descending else mean, DIGITS) for key, mean in means.items()}
    ordered = sorted(values.values())
    return {key: 1 + bisect_left(ordered, value) for key, value in values.items()}


def pareto_front(points: Sequence[tuple[float, float]]) -> list[int]:
    """Of (cost, merit) pairs, the places of those that no other dominates, cheapest first."""
    front: list[int] = []
    for place in sorted(range(len(points)), key=lambda each: (points[each][0], -points[each][1])):
        if not front or points[place][1] > points[front[-1]][1] or points[place] == points[front[-1]]:
            front.append(place)
    return front
