"""Randomness that is a function of a key instead of the state of a generator.

A sample's augmentation depends on (seed, epoch, sample) alone, so it is the same in any batch, on
any worker, after any resume, and under any version of NumPy or torch.
"""

import hashlib

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_MIXES = ((np.uint64(30), np.uint64(0xBF58476D1CE4E5B9)), (np.uint64(27), np.uint64(0x94D049BB133111EB)))


def derive(*parts: int | str) -> int:
    """A 64-bit key from a purpose and its numbers, as in `derive("order", seed, epoch)`."""
    text = "/".join(map(str, parts))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def _splitmix64(state: NDArray[np.uint64] | np.uint64, position: NDArray[np.integer]) -> NDArray[np.uint64]:
    """The output at `position` of the SplitMix64 generator (Steele, Lea and Flood) started at `state`."""
    bits = state + (position + 1).astype(np.uint64) * _GOLDEN_GAMMA
    for shift, multiplier in _MIXES:
        bits ^= bits >> shift
        bits *= multiplier
    return bits ^ (bits >> 31)


def uniform(key: int, samples: Indices, draws: int) -> NDArray[np.float64]:
    """Numbers in [0, 1), shaped (draws, samples). A sample's column ignores the other samples."""
    bits = _splitmix64(_splitmix64(np.uint64(key), samples), np.arange(draws)[:, None])
    return (bits >> np.uint64(11)) * 2.0**-53


def permutation(key: int, size: int) -> Indices:
    return np.argsort(_splitmix64(np.uint64(key), np.arange(size)), kind="stable")
