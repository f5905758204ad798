"""One layer as an integer operator of standard ONNX."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from bitmill.inference.onnx_export.builder import Builder
from bitmill.inference.onnx_export.rounding import Affine, Rounding
from bitmill.lowbit.layers import Levels, middle

# x86 processors without VNNI add pairs of uint8 x int8 products in 16 bits, and cut off the rest.
_LARGEST_PRODUCT = 32767 // 2
_LARGEST_BIAS = 2**30


def integer_range(levels: Levels) -> tuple[int, int]:
    """The factor that makes its levels integers, and the largest magnitude that they then have."""
    centre = middle(levels.bits, levels.grid)
    factor = 1 if centre == int(centre) else 2
    return factor, int(factor * centre)


def may_saturate(levels: Levels, rounding: Rounding) -> bool:
    """If so, its weights are given unsigned, for which the kernels are slower but exact everywhere."""
    return integer_range(levels)[1] * rounding.highest_byte > _LARGEST_PRODUCT


def add_multiple(builder: Builder, levels: Levels, factors: NDArray, output: str | None = None) -> str:
    """The levels about zero, times factors that broadcast over them."""
    return builder.add("Mul", builder.centred(levels), factors.astype(np.float32), output=output)


def by_row(vector: NDArray, weight_dims: int) -> NDArray:
    return vector.reshape(-1, *[1] * (weight_dims - 1))


@dataclass(frozen=True)
class IntegerLayer:
    builder: Builder
    x: str
    """Its input, as `rounding.affine` holds it."""
    rounding: Rounding
    levels: Levels

    def _steps(self) -> NDArray[np.float64]:
        return np.broadcast_to(self.levels.step.double().numpy().reshape(-1), len(self.levels.codes))

    def add_product(self, output: str | None = None) -> str:
        """x times the transposed weight, as exact sums that are then scaled in float32."""
        builder, affine, factor = self.builder, self.rounding.affine, integer_range(self.levels)[0]
        weight, zero = self._add_bytes(
            builder.add("Transpose", add_multiple(builder, self.levels, np.array(factor)))
        )
        sums = builder.add("MatMulInteger", self.x, weight, affine.operands[1], zero)
        scales = (affine.scale * self._steps() / factor).astype(np.float32)
        return builder.add("Mul", builder.add("Cast", sums, to=TensorProto.FLOAT), scales, output=output)

    def add_convolution(
        self, gain: NDArray, bias: NDArray, result: Affine, attributes: dict[str, Any]
    ) -> str:
        """Each channel is then multiplied by its `gain`, as by a batch-norm, and gets its `bias`."""
        builder, affine, levels = self.builder, self.rounding.affine, self.levels
        factor, largest = integer_range(levels)
        # The bias is rounded to the unit of the sums, so larger integers make it finer.
        factor *= max(1, min(127, _LARGEST_PRODUCT // self.rounding.highest_byte) // largest)
        # -128 cannot be negated, so such a channel gets a negative scale instead.
        holds_lowest = (levels.codes.flatten(1) == 0).any(1).numpy() & (largest == 128)
        factors = np.where((gain < 0) & ~holds_lowest, -factor, factor)
        scales = gain * self._steps() / factors
        # Beside a bias that overflows, the weights are as good as zero.
        is_constant = np.abs(bias) >= _LARGEST_BIAS * np.abs(affine.scale * scales)
        is_constant |= np.abs(scales) < np.finfo(np.float32).tiny
        factors[is_constant], scales[is_constant] = 0, result.scale / affine.scale / 256
        bias_units = np.rint(bias / (affine.scale * scales)).clip(-_LARGEST_BIAS, _LARGEST_BIAS)
        weight, zero = self._add_bytes(add_multiple(builder, levels, by_row(factors, levels.codes.ndim)))
        return builder.add(
            "QLinearConv",
            *(self.x, *affine.operands),
            *(weight, scales.astype(np.float32), builder.add("Expand", zero, np.array(scales.shape))),
            *(*result.operands, bias_units.astype(np.int32)),
            **attributes,
        )

    def _add_bytes(self, weight: str) -> tuple[str, np.integer]:
        """Those of a weight that is whole numbers already, and their zero point."""
        if not may_saturate(self.levels, self.rounding):
            return self.builder.add("Cast", weight, to=TensorProto.INT8), np.int8(0)
        shifted = self.builder.add("Add", weight, np.float32(128))
        return self.builder.add("Cast", shifted, to=TensorProto.UINT8), np.uint8(128)
