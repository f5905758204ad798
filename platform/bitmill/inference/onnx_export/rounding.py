"""How a layer rounds its input, and how such values are held in a byte."""

from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from bitmill.inference.onnx_export.builder import Builder
from bitmill.inference.onnx_export.tracing import INPUT_NAME
from bitmill.lowbit.layers import middle
from bitmill.lowbit.packed import Packed
from bitmill.lowbit.quantizer import positive

# To give an intermediate result a scale that suits the next layer, this much of its range may be cut.
_RANGE_CUT = 1.2


@dataclass(frozen=True)
class Affine:
    """A uint8 value q stands for (q - zero) * scale."""

    scale: float
    zero: int

    @property
    def operands(self) -> tuple[np.float32, np.uint8]:
        return np.float32(self.scale), np.uint8(self.zero)

    def byte(self, value: float) -> np.uint8:
        return np.uint8(np.clip(np.rint(np.float32(value) / np.float32(self.scale)) + self.zero, 0, 255))

    def add_bytes(self, builder: Builder, x: str, highest: int = 255) -> str:
        """The clip also keeps onnxruntime from rounding ahead of a pooling, which is slow."""
        low, high = (np.float32((level - self.zero) * self.scale) for level in (0, highest))
        if x == INPUT_NAME:  # Up to 1.23, onnxruntime cannot open a file that clips its input.
            return builder.add("QuantizeLinear", builder.add("Min", x, high), *self.operands)
        return builder.add("QuantizeLinear", builder.add("Clip", x, low, high), *self.operands)

    @classmethod
    def covering(cls, low: float, high: float, next_step: float | None) -> "Affine":
        """If its scale is an odd fraction of `next_step`, rounding to both is rounding to that step alone."""
        low, high = min(low, 0), max(high, 0)
        scale = (high - low) / 255 or 1.0
        if next_step and (parts := int(next_step / scale * (1 if low else _RANGE_CUT))):
            scale = next_step / (parts - 1 + parts % 2)
        return cls(scale, round(-low / scale))


@dataclass(frozen=True)
class Rounding:
    """To (level - offset) * step, for levels from 0 to `highest`."""

    step: float
    highest: int
    offset: float
    is_sign: bool = False

    @property
    def has_zero(self) -> bool:
        """Only then does QuantizeLinear round as the layer does."""
        return self.offset == int(self.offset)

    @property
    def highest_byte(self) -> int:
        return self.highest if self.has_zero else 2 * self.highest

    @property
    def affine(self) -> Affine:
        """Without zero, the levels are odd multiples of half a step."""
        return Affine(self.step, int(self.offset)) if self.has_zero else Affine(self.step / 2, self.highest)

    def add_bytes(self, builder: Builder, x: str) -> str:
        """x rounded, as `affine` holds it."""
        if self.has_zero:
            return self.affine.add_bytes(builder, x, self.highest)
        return builder.add("QuantizeLinear", self.add_in_float(builder, x), *self.affine.operands)

    def add_in_float(self, builder: Builder, x: str, output: str | None = None) -> str:
        step, offset = np.float32(self.step), np.float32(self.offset)
        if self.is_sign:
            level = builder.add("Cast", builder.add("Greater", x, np.float32(0)), to=TensorProto.FLOAT)
        else:
            position = builder.add("Add", builder.add("Div", x, step), offset)
            level = builder.add(
                "Round", builder.add("Clip", position, np.float32(0), np.float32(self.highest))
            )
        return builder.add("Mul", builder.add("Sub", level, offset), step, output=output)


def input_roundings(packed: Packed) -> dict[str, Rounding]:
    """By layer."""
    roundings = {}
    for name, bits in packed.input_bits.items():
        if (grid := packed.input_grids.get(name, "symmetric")) == "sign":
            roundings[name] = Rounding(2.0, 1, 0.5, is_sign=True)
            continue
        step, is_signed = (
            packed.state[f"{name}.{key}".lstrip(".")] for key in ("input_step", "input_signed")
        )
        roundings[name] = Rounding(float(positive(step)), 2**bits - 1, middle(bits, grid) if is_signed else 0)
    return roundings
