"""Unsigned integers packed at any width from 1 to 32, least significant bit first."""

import numpy as np
from numba import uint32, uint64
from numpy.typing import NDArray

from bitmill.compression.arrays import Payload
from bitmill.compression.kernels import packed_bytes
from bitmill.jit import kernel

Codes = NDArray[np.uint32]

CHUNK = 2048
"""Codes that stay in the processor's first cache, and fill whole words at any width."""


@kernel
def pack_chunk(codes: Codes, spare: Codes, width: int, words: Codes) -> None:
    """Both `codes` and `spare` have CHUNK entries, and are overwritten."""
    count = CHUNK
    # Merging neighbours is vectorised, and leaves few codes for the serial loop.
    while width <= 16:
        count, pairs, shift = count // 2, codes.view(np.uint64), uint64(width)
        for place in range(count):
            spare[place] = uint32(pairs[place] | (pairs[place] >> uint64(32)) << shift)
        codes, spare, width = spare, codes, 2 * width
    pending, filled, word = uint64(0), uint64(0), uint64(0)
    for place in range(count):
        pending |= uint64(codes[place]) << filled
        words[word] = uint32(pending)
        filled += uint64(width)
        word += filled >> uint64(5)
        pending >>= filled & uint64(32)
        filled &= uint64(31)


@kernel
def unpack_chunk(octets: NDArray[np.uint8], width: int, codes: Codes, spare: Codes) -> Codes:
    """The first CHUNK codes, in one of the two buffers, which have two more entries than that."""
    merged, count = width, CHUNK
    while merged <= 16:
        merged, count = 2 * merged, count // 2
    copied = spare.view(np.uint8)
    present = min(len(octets), CHUNK * width // 8)
    for place in range(present):
        copied[place] = octets[place]
    copied[present : CHUNK * width // 8] = 0
    mask = uint64((1 << merged) - 1)
    for place in range(count):
        bit = uint64(place * merged)
        word = bit >> uint64(5)
        both = uint64(spare[word]) | uint64(spare[word + uint64(1)]) << uint64(32)
        codes[place] = both >> (bit & uint64(31)) & mask
    while merged > width:
        merged //= 2
        pairs, shift, mask = spare.view(np.uint64), uint64(merged), uint64((1 << merged) - 1)
        for place in range(count):
            pairs[place] = uint64(codes[place]) & mask | (uint64(codes[place]) >> shift) << uint64(32)
        codes, spare, count = spare, codes, 2 * count
    return codes


def room_for(count: int, width: int) -> Codes:
    """Words for `count` codes, in whole chunks."""
    return np.empty(-(-count // CHUNK) * CHUNK * width // 32, np.uint32)


def leading_bytes(words: Codes, count: int, width: int) -> bytes:
    return words.view(np.uint8)[: packed_bytes(count, width)].tobytes()


@kernel
def _pack(values: Codes, width: int, words: Codes) -> None:
    codes, spare = np.empty(CHUNK, np.uint32), np.empty(CHUNK, np.uint32)
    for start in range(0, len(values), CHUNK):
        part = values[start : start + CHUNK]
        for place in range(len(part)):
            codes[place] = part[place]
        codes[len(part) :] = 0
        pack_chunk(codes, spare, width, words[start * width // 32 :])


@kernel
def _unpack(octets: NDArray[np.uint8], width: int, values: Codes) -> None:
    first, second = np.empty(CHUNK + 2, np.uint32), np.empty(CHUNK + 2, np.uint32)
    for start in range(0, len(values), CHUNK):
        codes, part = unpack_chunk(octets[start * width // 8 :], width, first, second), values[start:]
        for place in range(min(CHUNK, len(part))):
            part[place] = codes[place]


def octets_of(payload: Payload) -> NDArray[np.uint8]:
    """Always read-only, since numba compiles a kernel again for a writable array."""
    return np.frombuffer(memoryview(payload).toreadonly(), np.uint8)


def pack(values: NDArray[np.integer], width: int) -> bytes:
    """The values must fit the width."""
    words = room_for(len(values), width)
    _pack(np.require(values, np.uint32, ("C", "W")), width, words)
    return leading_bytes(words, len(values), width)


def unpack(payload: Payload, count: int, width: int) -> Codes:
    values = np.empty(count, np.uint32)
    _unpack(octets_of(payload), width, values)
    return values
