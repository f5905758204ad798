"""What every gradient codec provides, and the one that changes nothing."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np

from bitmill.compression.arrays import (
    Array,
    Payload,
    Vector,
    beside,
    float_bytes,
    is_finite,
    of_tensor,
    to_host,
)
from bitmill.config.settings import Component

Tables = dict[str, Vector]


class BadMessage(ValueError):
    """Bytes that no encoder could have produced."""


class NonFiniteGradient(ArithmeticError):
    """A gradient holds NaN or infinity."""


class Codec(Component):
    """Codes one tensor's flattened gradient. Both ends know its size, so payloads have no header."""

    lossless: ClassVar[bool] = False
    rounds: ClassVar[int] = 1
    """How many messages a user sends in a step."""
    wants_feedback: ClassVar[bool] = False
    """The default of `error_feedback`."""

    @abstractmethod
    def payload_bytes(self, size: int) -> int | None:
        """The length of the payload for `size` entries, or None if it varies."""

    @abstractmethod
    def encode_flat(self, gradient: Array, key: int) -> bytes:
        """`encode`, for a gradient that is known to be a flat, finite `Array`."""

    @abstractmethod
    def add_decoded(self, payload: Payload, weight: float, total: Array) -> None:
        """Add `weight` times the gradient in a payload of the right length, or raise `BadMessage`."""

    def encode(self, gradient: Any, key: int = 0) -> bytes:
        """The payload of an array or tensor of any shape, left unchanged. Noise follows from `key`."""
        if hasattr(gradient, "detach"):
            flat = of_tensor(gradient.detach().float().contiguous().view(-1))
        else:
            flat = np.ascontiguousarray(gradient, np.float32).ravel()
        if not len(flat):
            raise ValueError("the gradient is empty")
        if not is_finite(flat):
            raise NonFiniteGradient("the gradient is not finite")
        return self.encode_flat(flat, int(key) % 2**64)

    def decode(self, payload: Payload, size: int) -> Vector:
        if self.payload_bytes(size) not in (None, len(payload)):
            raise BadMessage(f"it has {len(payload):,} bytes instead of {self.payload_bytes(size):,}")
        gradient = np.zeros(size, np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            self.add_decoded(payload, 1.0, gradient)
        if not is_finite(gradient):
            raise BadMessage("it holds a value that is not finite")
        return gradient

    def encode_mean(self, mean: Vector, key: int) -> bytes:
        """The payload of a compressed reply."""
        return self.encode_flat(mean, key)

    @property
    def votes(self) -> bool:
        """Whether its reduction is no mean, but `encode_mean` of that."""
        return False

    @property
    def keeps_scale(self) -> bool:
        """Whether a smaller gradient gives a smaller result, so that ordinary learning rates suit it."""
        return True

    @property
    def keeps_zero(self) -> bool:
        """Whether a gradient of zeros decodes to zeros."""
        return True

    def with_defaults(self, error_feedback: bool) -> Self:
        """With the defaults that depend on that written out."""
        return self

    def why_not_contractive(self, size: int) -> str | None:
        """If its expected error can be as large as its input, the cause and the remedy."""
        return None

    def why_not_chainable(self, size: int) -> str | None:
        """The same, if its error multiplies when its output is coded again and again."""
        return self.why_not_contractive(size)

    def tables(self) -> Tables:
        """What it has computed and both ends must agree on to the bit."""
        return {}

    @property
    def table_bytes(self) -> int:
        return sum(each.nbytes for each in self.tables().values())

    def with_tables(self, tables: Tables) -> Self:
        return self


def read_floats(payload: Payload, count: int, what: str, least: float = -np.inf) -> Vector:
    values = np.frombuffer(payload, "<f4", count)
    if not (is_finite(values) and values.min() >= least):
        raise BadMessage(f"one of its {what} is not finite{', or negative' if least == 0 else ''}")
    return values


def read_bounds(payload: Payload, floor: float = -np.inf) -> tuple[float, float]:
    """The least and the greatest value, between which the payload's levels lie."""
    least, greatest = read_floats(payload, 2, "bounds", floor).tolist()
    if least > greatest:
        raise BadMessage("its bounds are out of order")
    return least, greatest


class Uncompressed(Codec):
    """Plain float32."""

    name: ClassVar[str] = "none"
    lossless: ClassVar[bool] = True

    def payload_bytes(self, size: int) -> int:
        return 4 * size

    def encode_flat(self, gradient: Array, key: int) -> bytes:
        return float_bytes(to_host(gradient))

    def add_decoded(self, payload: Payload, weight: float, total: Array) -> None:
        values = beside(total, np.frombuffer(payload, "<f4"))
        total += values if weight == 1 else weight * values
