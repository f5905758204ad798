"""QSGD (Alistarh and others)."""

from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, model_validator

from bitmill.compression.arrays import Array, Vector
from bitmill.compression.codecs.levels import LevelCodec, Rounding, segments_of
from bitmill.compression.kernels import kernels_for
from bitmill.config.errors import InputError


class Qsgd(LevelCodec):
    """Each entry as a sign and one of a few levels of its segment's largest, rounded at random."""

    name: ClassVar[str] = "qsgd"

    magnitude_bits: Annotated[int, Field(ge=1, le=23)] = 3
    """The bits of a level. An entry takes one more, for its sign."""
    intervals: Annotated[int, Field(ge=1, lt=2**23)] | None = None
    """The highest level, in place of 2 ** magnitude_bits - 1."""
    segment: NonNegativeInt = 128
    """How many entries share a scale. 0 is the whole tensor."""
    norm: Literal["max", "l2"] = "max"
    """A segment's scale: its largest magnitude, or its 2-norm."""
    rounding: Rounding = "stochastic"
    """Whether an entry is rounded at random, which is unbiased, or to the nearest level."""

    @model_validator(mode="after")
    def _has_one_width(self) -> Self:
        if self.intervals and self.magnitude_bits != Qsgd.model_fields["magnitude_bits"].default:
            raise InputError("has no effect beside intervals. Keep one.", "magnitude_bits")
        return self

    def grid(self) -> tuple[int, int, Rounding]:
        return self.segment, self.intervals or 2**self.magnitude_bits - 1, self.rounding

    def scales(self, gradient: Array, segment: int) -> Vector:
        if self.norm == "max":
            return kernels_for(gradient).segment_maxima(gradient, segment)
        return np.sqrt(kernels_for(gradient).segment_sums(gradient, segment, "square")).astype(np.float32)

    def why_not_contractive(self, size: int) -> str | None:
        # With s intervals, the worst segment of d entries has an expected squared error of
        # (sqrt(1 + (d - 1) / s^2) - 1) / 2 of its squared length under the maximum, and up to
        # d / (4 s^2) under the 2-norm. Rounding to the nearest always keeps the maximum.
        intervals, length = self.grid()[1], segments_of(size, self.segment)[1]
        longest = 8 * intervals**2 if self.norm == "max" else 4 * intervals**2 - 1
        if length <= longest or (self.norm, self.rounding) == ("max", "nearest"):
            return None
        problem = f"{intervals} intervals are too coarse for segments of {length:,}"
        return f"{problem}. Use more magnitude_bits, or a segment of at most {longest:,}"

    def why_not_chainable(self, size: int) -> str | None:
        # Under the maximum, coding a sum again adds little, until that maximum itself is mostly noise.
        is_safe = self.norm == "max" and segments_of(size, self.segment)[1] <= 128 * self.grid()[1] ** 2
        return None if is_safe else self.why_not_contractive(size)
