"""One bit an entry, set if it is negative."""

import numpy as np
from numba import uint8, uint64
from numpy.typing import NDArray

from bitmill.compression.arrays import Payload, Vector
from bitmill.compression.kernels import packed_bytes
from bitmill.compression.kernels.packing import CHUNK, octets_of
from bitmill.jit import kernel

# Multiplying by it gathers the lowest bits of a word's eight bytes in its highest byte.
_GATHER = np.uint64(0x0102040810204080)
# Each octet's bits as eight bytes.
_SCATTERED = np.unpackbits(np.arange(256, dtype=np.uint8), bitorder="little").view(np.uint64)


@kernel
def _encode(gradient: Vector, octets: NDArray[np.uint8]) -> None:
    flags = np.empty(CHUNK, np.uint8)
    words = flags.view(np.uint64)
    for start in range(0, len(gradient), CHUNK):
        part, packed = gradient[start : start + CHUNK], octets[start // 8 : (start + CHUNK) // 8]
        for place in range(len(part)):
            flags[place] = part[place] < 0
        flags[len(part) :] = 0
        for place in range(len(packed)):
            packed[place] = uint8(words[place] * _GATHER >> uint64(56))


@kernel
def _add(octets: NDArray[np.uint8], scales: Vector, segment: int, total: Vector) -> None:
    flags = np.empty(CHUNK, np.uint8)
    words = flags.view(np.uint64)
    for start in range(0, len(total), CHUNK):
        part, packed = total[start : start + CHUNK], octets[start // 8 : (start + CHUNK) // 8]
        for place in range(len(packed)):
            words[place] = _SCATTERED[packed[place]]
        for row in range(start // segment, (start + len(part) - 1) // segment + 1):
            scale = scales[row]
            first, stop = max(0, row * segment - start), min(len(part), (row + 1) * segment - start)
            for place in range(uint64(first), uint64(stop)):
                part[place] += -scale if flags[place] else scale


def encode_signs(gradient: Vector) -> bytes:
    octets = np.empty(packed_bytes(len(gradient), 1), np.uint8)
    _encode(gradient, octets)
    return octets.tobytes()


def add_signs(payload: Payload, scales: Vector, segment: int, total: Vector) -> None:
    _add(octets_of(payload), scales, segment, total)
