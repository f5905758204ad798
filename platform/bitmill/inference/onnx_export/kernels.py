"""One layer as an integer operator of standard ONNX."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from bitmill.inference.onnx_export.graph import Builder
from bitmill.inference.onnx_export.rounding import Affine, Rounding
from bitmill.inference.onnx_export.weights import add_multiple
from bitmill.lowbit.layers import Levels, middle

# x86 processors without VNNI add pairs of uint8 x int8 products in 16 bits, and cut off the rest.
_LARGEST_PRODUCT = 32767 // 2
_LARGEST_BIAS = 2**30


def integer_range(levels: Levels) -> tuple[int, int]:
    """The factor that makes its levels integers, and the largest magnitude that they then have."""
    centre = middle(levels.bits, levels.grid)
    factor = 1 if centre == int(centre) else 2
    return factor, int(factor * centre)


@dataclass(frozen=True)
class IntegerLayer:
    builder: Builder
    x: str
    """Its input, as `rounding.affine` holds it."""
    rounding: Rounding
    codes: str
    levels: Levels

    def _steps(self) -> NDArray[np.float64]:
        return np.broadcast_to(self.levels.step.double().numpy().reshape(-1), len(self.levels.codes))

    def add_product(self, output: str | None = None) -> str:
        """x times the transposed weight, as exact sums that are then scaled in float32."""
        builder, affine, factor = self.builder, self.rounding.affine, integer_range(self.levels)[0]
        weight = builder.add("Transpose", add_multiple(builder, self.codes, self.levels, np.array(factor)))
        sums = self._add_unsaturated(
            weight, lambda w, zero: builder.add("MatMulInteger", self.x, w, affine.operands[1], zero)
        )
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
        weight = add_multiple(
            builder, self.codes, levels, factors.reshape(-1, *[1] * (levels.codes.ndim - 1))
        )
        shared_scales, shared_bias = map(
            builder.constant, (scales.astype(np.float32), bias_units.astype(np.int32))
        )
        return self._add_unsaturated(
            weight,
            lambda w, zero: builder.add(
                "QLinearConv",
                *(self.x, *affine.operands),
                *(w, shared_scales, zero),
                *(*result.operands, shared_bias),
                **attributes,
            ),
        )

    def _add_unsaturated(self, weight: str, kernel: Callable[[str, Any], str]) -> str:
        """Where products could saturate, the file tests the processor as it is opened.

        One that fails gets unsigned weights, whose kernels are slower and exact.
        """
        builder = self.builder

        def signed() -> str:
            return kernel(builder.add("Cast", weight, to=TensorProto.INT8), np.int8(0))

        def unsigned() -> str:
            shifted = builder.add("Add", weight, np.float32(128))
            return kernel(builder.add("Cast", shifted, to=TensorProto.UINT8), np.uint8(128))

        if integer_range(self.levels)[1] * self.rounding.highest_byte <= _LARGEST_PRODUCT:
            return signed()
        sums = builder.add("MatMulInteger", np.full((4, 4), 255, np.uint8), np.full((4, 4), 127, np.int8))
        is_exact = builder.add("Equal", builder.add("ReduceMin", sums, keepdims=0), np.int32(4 * 255 * 127))
        return builder.add(
            "If", is_exact, then_branch=builder.branch(signed), else_branch=builder.branch(unsigned)
        )
