"""Axes of a sweep that are sampled instead of gone through."""

import hashlib
import math
from dataclasses import dataclass
from typing import Literal

from bitmill.config.errors import InputError, fold
from bitmill.config.nodes import Mapping, Node, Sequence, describe, plain

Kind = Literal["uniform", "log_uniform", "integer", "choice"]

_KINDS: dict[str, Kind] = {
    "uniform": "uniform",
    "log_uniform": "log_uniform",
    "loguniform": "log_uniform",
    "integer": "integer",
    "choice": "choice",
}
_DIGITS = 4


def names_distribution(node: Node) -> bool:
    return isinstance(node, Mapping) and any(key in _KINDS for key in node.entries)


@dataclass(frozen=True)
class Distribution:
    kind: Kind
    low: float
    high: float
    """Both ends are included. A choice goes over the places in its list."""

    def tidy(self, value: float) -> float | int:
        """Short enough to print and type, so that the printed value is the one that ran."""
        if self.kind in ("integer", "choice"):
            return int(value)
        # A narrow range needs more digits to have values at all.
        narrowness = max(
            0, math.ceil(math.log10(max(abs(self.low), abs(self.high)) / (self.high - self.low))) - 1
        )
        return min(max(float(f"{value:.{_DIGITS + narrowness}g}"), self.low), self.high)

    def draw(self, seed: int, key: str, sample: int) -> float | int:
        """Keyed, so that more samples, or more axes, leave the earlier values as they were."""
        digest = hashlib.sha256(f"{seed}/{key}/{sample}".encode()).digest()
        share = (int.from_bytes(digest[:8]) >> 11) * 2.0**-53
        if self.kind == "log_uniform":
            return self.tidy(self.low * (self.high / self.low) ** share)
        if self.kind == "uniform":
            return self.tidy(self.low + (self.high - self.low) * share)
        return int(self.low) + int(share * (self.high - self.low + 1))


def read_distribution(node: Mapping, key: str) -> tuple[Distribution, tuple[Node, ...]]:
    """With its options, or its two ends."""
    name, entry = next(reversed(node.entries.items()))
    if len(node.entries) > 1:
        problem = f"expected one of uniform, log_uniform, integer and choice alone, got {describe(node)}."
        raise InputError(problem, key, entry.origin)
    kind, items = _KINDS[fold(name)], entry.value.items if isinstance(entry.value, Sequence) else ()
    if kind == "choice":
        if not items:
            raise InputError(f"expected a list of options, got {describe(entry.value)}.", key, entry.origin)
        return Distribution(kind, 0, len(items) - 1), items
    ends = [plain(item) for item in items]
    types = (int,) if kind == "integer" else (int, float)
    least = 1e-100 if kind == "log_uniform" else -1e100
    if (
        len(ends) != 2
        or any(type(end) not in types for end in ends)
        or not least <= ends[0] < ends[1] <= 1e100
    ):
        numbers = {"integer": "whole numbers", "log_uniform": "positive numbers"}.get(kind, "numbers")
        problem = f"{kind} needs [low, high]: two rising {numbers}, got {describe(entry.value)}."
        raise InputError(problem, key, entry.origin)
    return Distribution(kind, *ends), items
