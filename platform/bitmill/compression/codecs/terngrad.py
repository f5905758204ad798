"""TernGrad (Wen and others)."""

import math
from typing import ClassVar

import numpy as np
from pydantic import PositiveFloat

from bitmill.compression.arrays import Array, Vector
from bitmill.compression.codecs.levels import LevelCodec, Rounding
from bitmill.compression.kernels import kernels_for

# A smaller variance, relative to the mean square, is only the rounding of a constant tensor's.
_LEAST_VARIANCE = 1e-10


class TernGrad(LevelCodec):
    """Each entry as zero, or as plus or minus the tensor's largest, drawn in proportion to its size."""

    name: ClassVar[str] = "terngrad"

    clip: PositiveFloat | None = None
    """First clip to this many standard deviations, which trades noise for bias. The paper uses 2.5."""

    def grid(self) -> tuple[int, int, Rounding]:
        return 0, 1, "stochastic"

    def scales(self, gradient: Array, segment: int) -> Vector:
        kernels = kernels_for(gradient)
        largest = kernels.segment_maxima(gradient, segment)
        if self.clip:
            mean, square = (
                kernels.segment_sums(gradient, segment, term)[0] / segment for term in ("value", "square")
            )
            if square - mean**2 > _LEAST_VARIANCE * square:
                return np.minimum(largest, self.clip * math.sqrt(square - mean**2))
        return largest

    def why_not_contractive(self, size: int) -> str | None:
        return "three levels are too coarse for a whole tensor. Use qsgd with a short segment"
