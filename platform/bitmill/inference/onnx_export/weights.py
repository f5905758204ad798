"""A low-bit weight as packed bytes, with the operators that unpack it.

All their inputs are constant, so onnxruntime computes them once, as it opens the file.
"""

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from bitmill.inference.onnx_export.graph import Builder
from bitmill.lowbit.layers import Levels, middle


def add_codes(builder: Builder, levels: Levels) -> str:
    """Its levels from 0, as float32. 7 bits are stored as fields of 4, 2 and 1, which divide a byte."""
    codes, total, shift = levels.codes.numpy().reshape(-1), None, 0
    for width in (each for each in (8, 4, 2, 1) if levels.bits & each):
        field = builder.add("Cast", _add_field(builder, codes >> shift, width), to=TensorProto.FLOAT)
        scaled = builder.add("Mul", field, np.float32(2**shift)) if shift else field
        total, shift = builder.add("Add", total, scaled) if total else scaled, shift + width
    return builder.add("Reshape", total, np.array(levels.codes.shape))


def _add_field(builder: Builder, values: NDArray[np.uint8], width: int) -> str:
    """Cut into 8 / width equal runs, of which byte i holds each one's entry i, the first run lowest."""
    if width == 8:
        return builder.add("Identity", values)
    shifts, mask = np.arange(0, 8, width, dtype=np.uint8)[:, None], np.uint8(2**width - 1)
    runs = np.pad(values & mask, (0, -len(values) % len(shifts))).reshape(len(shifts), -1)
    shifted = builder.add("BitShift", np.bitwise_or.reduce(runs << shifts), shifts, direction="RIGHT")
    flat = builder.add("Reshape", builder.add("BitwiseAnd", shifted, mask), np.array([-1]))
    return builder.add("Slice", flat, np.array([0]), np.array([len(values)]))


def add_multiple(
    builder: Builder, codes: str, levels: Levels, factor: NDArray, output: str | None = None
) -> str:
    """The levels about zero, times a factor that broadcasts over them."""
    centred = builder.add("Sub", codes, np.float32(middle(levels.bits, levels.grid)))
    return builder.add("Mul", centred, factor.astype(np.float32), output=output)
