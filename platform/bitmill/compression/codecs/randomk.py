"""Random-k sparsification."""

from typing import Annotated, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from bitmill.compression.arrays import Array, Payload, beside, float_bytes, to_host
from bitmill.compression.codec import Codec, read_floats
from bitmill.compression.kernels import cpu_kernels, kernels_for
from bitmill.data import keyed

_KEY_BYTES = 8


class RandomK(Codec):
    """Entries chosen at random, as float32 values after the key that gives their positions."""

    name: ClassVar[str] = "randomk"

    ratio: Annotated[float, Field(ge=1)] = 4.0
    """Keep one entry in this many, and at least one."""
    unbiased: bool | None = None
    """Scale the kept entries up, so that their mean is right. The default is true without error feedback."""

    def with_defaults(self, error_feedback: bool) -> Self:
        return self.model_copy(update={"unbiased": not error_feedback}) if self.unbiased is None else self

    def _kept(self, size: int) -> int:
        return max(1, int(size / self.ratio))

    def _positions(self, size: int, key: int) -> NDArray[np.int64]:
        return cpu_kernels().distinct_positions(size, keyed.uniform(key, np.arange(self._kept(size)), 1)[0])

    def payload_bytes(self, size: int) -> int:
        return _KEY_BYTES + 4 * self._kept(size)

    def encode_flat(self, gradient: Array, key: int) -> bytes:
        values = to_host(gradient[beside(gradient, self._positions(len(gradient), key))])
        return key.to_bytes(_KEY_BYTES, "little") + float_bytes(values)

    def add_decoded(self, payload: Payload, weight: float, total: Array) -> None:
        size, kept = len(total), self._kept(len(total))
        positions = self._positions(size, int.from_bytes(payload[:_KEY_BYTES], "little"))
        values = read_floats(payload[_KEY_BYTES:], kept, "values")
        factor = weight if self.unbiased is False else weight * size / kept
        kernels_for(total).add_entries(positions, values * factor, total)

    def why_not_contractive(self, size: int) -> str | None:
        is_safe = self.unbiased is False or size < 2 * self._kept(size)
        return None if is_safe else "scaling the kept entries up multiplies the error. Use unbiased: false"

    def why_not_chainable(self, size: int) -> str | None:
        return None if self._kept(size) == size else "each user drops most of what the others sent. Use topk"
