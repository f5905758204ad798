"""signSGD and its majority vote (Bernstein and others), and the scaled sign (Karimireddy and others)."""

from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import NonNegativeInt, model_validator

from bitmill.compression.arrays import Array, Payload, Vector, float_bytes
from bitmill.compression.codec import Codec, read_floats
from bitmill.compression.codecs.levels import add_levels, segments_of
from bitmill.compression.kernels import cpu_kernels, kernels_for, packed_bytes
from bitmill.config.errors import InputError


class Sign(Codec):
    """Each entry's sign in one bit, times the mean magnitude, alone, or put to a vote."""

    name: ClassVar[str] = "sign"

    form: Literal["scaled", "plain", "vote"] = "scaled"
    """`plain` and `vote` send no scale, and need a far smaller learning rate. A vote breaks a tie at
    random, or replies 0 if it is ternary."""
    segment: NonNegativeInt = 0
    """How many entries share a scale. 0 is the whole tensor."""
    ternary: bool = False
    """Spend a second bit, so that a zero stays zero instead of becoming +1."""

    @model_validator(mode="after")
    def _segments_have_scales(self) -> Self:
        if self.segment and not self.keeps_scale:
            raise InputError(f"has no effect on the {self.form} form, which has no scales.", "segment")
        return self

    @property
    def votes(self) -> bool:
        return self.form == "vote"

    @property
    def keeps_scale(self) -> bool:
        return self.form == "scaled"

    @property
    def keeps_zero(self) -> bool:
        return self.ternary or self.keeps_scale

    def _scale_count(self, size: int) -> int:
        return segments_of(size, self.segment)[0] if self.keeps_scale else 0

    def payload_bytes(self, size: int) -> int:
        return 4 * self._scale_count(size) + packed_bytes(size, 1 + self.ternary)

    def encode_flat(self, gradient: Array, key: int) -> bytes:
        kernels, size, scales = kernels_for(gradient), len(gradient), b""
        if self.keeps_scale:
            count, length = segments_of(size, self.segment)
            lengths = np.minimum(length, size - length * np.arange(count))
            scales = float_bytes(kernels.segment_sums(gradient, length, "magnitude") / lengths)
        if self.ternary:  # One interval, and anything above zero is rounded up.
            return scales + kernels.encode_levels(gradient, np.ones(1, np.float32), size, 1, 0.0, key)
        return scales + kernels.encode_signs(gradient)

    def add_decoded(self, payload: Payload, weight: float, total: Array) -> None:
        count, length = self._scale_count(len(total)), segments_of(len(total), self.segment)[1]
        scales = (
            read_floats(payload, count, "scales", least=0) if count else np.ones(1, np.float32)
        ) * weight
        signs = memoryview(payload)[4 * count :]
        if self.ternary:
            add_levels(signs, scales, length, 1, total)
        else:
            kernels_for(total).add_signs(signs, scales, length, total)

    def encode_mean(self, mean: Vector, key: int) -> bytes:
        if not self.keeps_zero:  # A coin settles a tie, where +1 would push every tied weight one way.
            mean = np.where(mean == 0, cpu_kernels().uniform(key, len(mean)) - 0.5, mean)
        return self.encode_flat(mean, key)

    def why_not_contractive(self, size: int) -> str | None:
        return None if self.keeps_scale else "a sign without a scale drowns the gradient. Use form: scaled"
