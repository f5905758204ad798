"""Unsigned integers packed at any width, least significant bit first."""

import numpy as np
from numpy.typing import NDArray

Payload = bytes | memoryview


def packed_bytes(count: int, width: int) -> int:
    return (count * width + 7) // 8


def pack(values: NDArray[np.integer], width: int) -> bytes:
    """`width` bits of each value, for widths from 1 to 32."""
    octets = values.astype("<u4").view(np.uint8).reshape(-1, 4)
    bits = np.unpackbits(octets, axis=1, count=width, bitorder="little")
    return np.packbits(bits, bitorder="little").tobytes()


def unpack(payload: Payload, count: int, width: int) -> NDArray[np.int64]:
    bits = np.zeros((count, 32), np.uint8)
    stream = np.unpackbits(np.frombuffer(payload, np.uint8), count=count * width, bitorder="little")
    bits[:, :width] = stream.reshape(count, width)
    return np.packbits(bits, bitorder="little").view("<u4").astype(np.int64)
