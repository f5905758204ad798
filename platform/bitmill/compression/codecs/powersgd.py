"""PowerSGD (Vogels and others). Its two rounds are in `low_rank`."""

import math
from typing import ClassVar

from pydantic import PositiveInt

from bitmill.compression.codec import Uncompressed


class PowerSgd(Uncompressed):
    """Each matrix as two thin factors, found in two rounds of plain averaging.

    As a codec it carries those factors, which are plain float32.
    """

    name: ClassVar[str] = "powersgd"
    rounds: ClassVar[int] = 2
    wants_feedback: ClassVar[bool] = True

    rank: PositiveInt = 1
    """The number of columns of each factor."""

    def matrix_shape(self, shape: tuple[int, ...]) -> tuple[int, int] | None:
        """The first dimension by the rest. None for a vector, or if the factors would not halve it."""
        rows, columns = math.prod(shape[:1]), math.prod(shape[1:])
        return (rows, columns) if 2 * self.rank * (rows + columns) < rows * columns else None
