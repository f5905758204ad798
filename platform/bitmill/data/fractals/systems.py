"""Iterated function systems: sampled from a seed, or read from a file."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bitmill.config.errors import InputError
from bitmill.data import keyed
from bitmill.data.safe_pickle import ArraysOnly

Floats = NDArray[np.float64]

_FEWEST_SAMPLED, _MOST_SAMPLED = 2, 4
_MOST_MAPS = 16
_DRAWS_A_MAP = 10
_CHUNK = 10_000


@dataclass(frozen=True)
class Systems:
    maps: Floats
    """(systems, maps, 2, 3): each map is [A | t]. Rows beyond a system's count are zero."""
    counts: keyed.Indices

    def __getitem__(self, system: int) -> Floats:
        return self.maps[system, : self.counts[system]]

    def fingerprint(self) -> str:
        return hashlib.sha256(self.maps.astype("<f8").tobytes()).hexdigest()[:16]


@lru_cache(maxsize=1)
def sample_systems(seed: int, count: int) -> Systems:
    """A system depends on the seed and its own number alone."""
    key = keyed.derive("systems", seed)
    parts = [_sample(key, np.arange(start, min(start + _CHUNK, count))) for start in range(0, count, _CHUNK)]
    return Systems(*map(np.concatenate, zip(*parts, strict=True)))


def _sample(key: int, numbers: keyed.Indices) -> tuple[Floats, keyed.Indices]:
    draws = keyed.uniform(key, numbers, 2 + _MOST_SAMPLED * _DRAWS_A_MAP)
    counts = _FEWEST_SAMPLED + (draws[0] * (_MOST_SAMPLED - _FEWEST_SAMPLED + 1)).astype(np.int64)
    budget = (5 + counts + draws[1]) / 2  # The sigma-factor, which the maps spend in turn.
    maps = np.zeros((len(numbers), _MOST_SAMPLED, 2, 3))
    for place, own in enumerate(draws[2:].reshape(_MOST_SAMPLED, _DRAWS_A_MAP, -1)):
        to_come = counts - 1 - place
        larger, smaller = _singular_values(budget, to_come, own[:2])
        budget = budget - larger - 2 * smaller
        stretch = np.stack([larger, smaller], 1)[:, :, None]
        maps[:, place, :, :2] = _turn(own[2:5]) @ (stretch * _turn(own[5:8]))
        maps[:, place, :, 2] = 2 * own[8:].T - 1
        maps[to_come < 0, place] = 0
    # Sines differ in their last bit between machines. Rounding keeps that from the images.
    return maps.astype(np.float32).astype(np.float64), counts


def _singular_values(budget: Floats, to_come: keyed.Indices, draws: Floats) -> tuple[Floats, Floats]:
    """Each later map can spend at most 3, and the last must spend all that is left."""

    def between(low: Floats, high: Floats, share: Floats) -> Floats:
        return np.maximum(low, 0) + share * (high - np.maximum(low, 0))

    larger = between((budget - 3 * to_come) / 3, np.minimum(1, budget), draws[0])
    rest = budget - larger
    smaller = between((rest - 3 * to_come) / 2, np.minimum(larger, rest / 2), draws[1])
    last_smaller = between((budget - 1) / 2, budget / 3, draws[1])
    return np.where(to_come, larger, budget - 2 * last_smaller), np.where(to_come, smaller, last_smaller)


def _turn(draws: Floats) -> Floats:
    """A rotation times a diagonal of signs."""
    angle = np.pi * (2 * draws[0] - 1)
    rotation = np.stack([np.cos(angle), -np.sin(angle), np.sin(angle), np.cos(angle)], 1).reshape(-1, 2, 2)
    return rotation * np.where(draws[1:] < 0.5, -1, 1).T[:, None, :]


def read_systems(file: Path, count: int) -> Systems:
    """The first `count` of a pickle of `{"params": [{"system": array}, ...]}`."""
    try:
        return _read(file, count, file.stat().st_size, file.stat().st_mtime_ns)
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}.", "data.systems") from None


@lru_cache(maxsize=1)
def _read(file: Path, count: int, size: int, modified: int) -> Systems:
    def refuse(problem: str) -> InputError:
        return InputError(f"{file} {problem}.", "data.systems")

    with file.open("rb") as stream:
        try:
            content = ArraysOnly(stream).load()
        except Exception as error:
            raise refuse(f"is no pickle of plain values and arrays: {error}") from None
    entries = content.get("params") if isinstance(content, dict) else None
    if not isinstance(entries, list | tuple):
        raise refuse("has no list of systems under 'params'")
    if len(entries) < count:
        raise refuse(f"has {len(entries):,} systems, and data.classes asks for {count:,}")
    systems: list[Any] = [each.get("system") if isinstance(each, dict) else None for each in entries[:count]]
    if bad := [number for number, system in enumerate(systems) if not _is_system(system)]:
        raise refuse(f"has no finite array of 1 to {_MOST_MAPS} maps of 2x3 as system {bad[0]:,}")
    counts = np.array([len(system) for system in systems])
    maps = np.zeros((count, counts.max(), 2, 3))
    maps[np.arange(counts.max()) < counts[:, None]] = np.concatenate(systems)
    segments = np.linalg.svd(maps[..., :2], compute_uv=False).max((1, 2))
    if len(growing := np.flatnonzero(segments > 1 + 1e-6)):
        raise refuse(f"has a map that stretches in system {growing[0]:,}, whose points would fly off")
    return Systems(maps, counts)


def _is_system(system: Any) -> bool:
    return (
        isinstance(system, np.ndarray)
        and system.dtype.kind in "fiu"
        and system.shape[1:] == (2, 3)
        and 0 < len(system) <= _MOST_MAPS
        and bool(np.isfinite(system).all())
    )
