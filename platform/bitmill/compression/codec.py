"""What every gradient codec provides, and the one that changes nothing."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from bitmill.compression.packing import Payload
from bitmill.config.settings import Component

Vector = NDArray[np.float32]


class BadMessage(ValueError):
    """Bytes that no encoder could have produced."""


class Codec(Component):
    """Codes one tensor's flattened gradient. Both ends know its size, so payloads have no header."""

    lossless: ClassVar[bool] = False

    @abstractmethod
    def payload_bytes(self, size: int) -> int:
        """The length of the payload for `size` entries."""

    @abstractmethod
    def encode(self, gradient: Vector) -> bytes:
        """The payload of a finite gradient, which is left unchanged."""

    @abstractmethod
    def add_decoded(self, payload: Payload, weight: float, total: Vector) -> None:
        """Add `weight` times the decoded gradient to `total`, or raise `BadMessage`."""

    def decode(self, payload: Payload, size: int) -> Vector:
        gradient = np.zeros(size, np.float32)
        self.add_decoded(payload, 1.0, gradient)
        return gradient


class Uncompressed(Codec):
    """Plain float32."""

    name: ClassVar[str] = "none"
    lossless: ClassVar[bool] = True

    def payload_bytes(self, size: int) -> int:
        return 4 * size

    def encode(self, gradient: Vector) -> bytes:
        return gradient.astype("<f4", copy=False).tobytes()

    def add_decoded(self, payload: Payload, weight: float, total: Vector) -> None:
        total += np.float32(weight) * np.frombuffer(payload, "<f4")
