"""Constants in few bytes that also compress well, with the standard operators that unpack them.

Constants of one kind share a stream, so that they share its operators, and gzip finds like bytes together.
All inputs of these operators are constant, so a runtime computes them once, as it opens the file.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper

from bitmill.inference.onnx_export.builder import Builder
from bitmill.lowbit.layers import Levels, middle

_MOST_IN_A_STREAM = 2**24
"""Unless one layer has more. It bounds what a runtime must unpack in one piece."""
_FEWEST_HALVED = 8
_MOST_MASKS = 3
_BFLOAT16 = helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)


def add_levels(builder: Builder, weights: Mapping[str, Levels]) -> None:
    """Under their names, the levels about zero as float32."""
    streams: dict[tuple[tuple[int, float] | None, int], dict[str, NDArray[Any]]] = defaultdict(dict)
    total = 0
    for name, levels in weights.items():
        codes, centre = levels.codes.numpy(), middle(levels.bits, levels.grid)
        is_sparse = centre == int(centre) and 1 + 9 * np.mean(codes != centre) < levels.bits
        total += codes.size
        key = None if is_sparse else (levels.bits, centre), total // _MOST_IN_A_STREAM
        streams[key][name] = codes.astype(np.int16) - int(centre) if is_sparse else codes
    for (dense, _), parts in streams.items():
        joined = np.concatenate([each.ravel() for each in parts.values()])
        if dense:
            stream = builder.add("Sub", _add_fields(builder, joined, dense[0]), np.float32(dense[1]))
        else:
            stream = _add_sparse(builder, joined)
        _add_parts(builder, stream, parts)


def add_halved(builder: Builder, constants: Mapping[str, NDArray[Any]]) -> set[str]:
    """Those float32 constants that 16 bits hold to a millionth, under their names, which it returns."""
    streams: dict[Any, dict[str, NDArray[Any]]] = defaultdict(dict)
    for name, array in constants.items():
        if array.dtype == np.float32 and array.size >= _FEWEST_HALVED:
            kinds = (each for each in (_BFLOAT16, np.float16) if _holds(each, array))
            if kind := next(kinds, None):
                streams[kind][name] = array.astype(kind)
    for parts in streams.values():
        joined = np.concatenate([each.ravel() for each in parts.values()])
        _add_parts(builder, builder.add("Cast", joined, to=TensorProto.FLOAT), parts)
    return {name for parts in streams.values() for name in parts}


def _holds(kind: Any, array: NDArray[np.float32]) -> bool:
    with np.errstate(over="ignore", invalid="ignore"):
        return all(
            np.allclose(part.astype(kind).astype(np.float32), part, rtol=1e-6, atol=1e-37)
            for part in (array.flat[:64], array)  # Most fail at once.
        )


def _add_parts(builder: Builder, stream: str, parts: Mapping[str, NDArray[Any]]) -> None:
    sizes = np.array([each.size for each in parts.values()], np.int64)
    outputs = [name if each.ndim == 1 else None for name, each in parts.items()]
    pieces = builder.add_several("Split", (stream, sizes), outputs)
    for piece, (name, each) in zip(pieces, parts.items(), strict=True):
        if piece != name:  # With -1 in it, many share one shape.
            builder.add("Reshape", piece, np.array([-1, *each.shape[1:]], np.int64), output=name)


def _add_fields(builder: Builder, codes: NDArray[Any], bits: int, to: int = TensorProto.FLOAT) -> str:
    """7 bits are stored as fields of 4, 2 and 1, which divide a byte. The lowest bits compress least."""
    total, shift, kind = None, 0, helper.tensor_dtype_to_np_dtype(to)
    for width in (each for each in (1, 2, 4, 8) if bits & each):
        field = builder.add("Cast", _add_field(builder, (codes >> shift).astype(np.uint8), width), to=to)
        scaled = builder.add("Mul", field, np.array(2**shift, kind)) if shift else field
        total, shift = builder.add("Add", total, scaled) if total else scaled, shift + width
    assert total
    return total


def _add_field(builder: Builder, values: NDArray[np.uint8], width: int) -> str:
    """A byte holds 8 / width neighbours, the first in its lowest bits."""
    if width == 8:
        return builder.constant(values)
    shifts, mask = np.arange(0, 8, width, dtype=np.uint8), np.uint8(2**width - 1)
    rows = np.pad(values & mask, (0, -len(values) % len(shifts))).reshape(-1, len(shifts))
    packed = np.bitwise_or.reduce(rows << shifts, 1, keepdims=True)
    shifted = builder.add("BitShift", packed, shifts, direction="RIGHT")
    flat = builder.add("Reshape", builder.add("BitwiseAnd", shifted, mask), np.array([-1]))
    return builder.add("Slice", flat, np.array([0]), np.array([len(values)]))


def _add_sparse(builder: Builder, values: NDArray[np.int16]) -> str:
    """Which are not 0, then their signs, then their sizes. gzip spends at least a bit on each byte."""
    rest = values[values != 0]
    if not len(rest):
        return builder.add("ConstantOfShape", np.array([len(values)]))
    sizes = builder.add("Add", _add_counts(builder, np.abs(rest) - 1, _MOST_MASKS - 1), np.float32(1))
    is_negative = _add_fields(builder, rest < 0, 1, TensorProto.BOOL)
    return _add_spread(
        builder, values != 0, builder.add("Where", is_negative, builder.add("Neg", sizes), sizes)
    )


def _add_counts(builder: Builder, counts: NDArray[np.int16], masks: int) -> str:
    """While zeros abound, a mask of the others, and those less one."""
    if not masks or not 0 < np.mean(counts > 0) < 0.6:
        return _add_fields(builder, counts, 8)
    rest = builder.add("Add", _add_counts(builder, counts[counts > 0] - 1, masks - 1), np.float32(1))
    return _add_spread(builder, counts > 0, rest)


def _add_spread(builder: Builder, mask: NDArray[np.bool_], values: str) -> str:
    """The values in the mask's places, and zeros in the others."""
    is_set = _add_fields(builder, mask, 1, TensorProto.INT32)
    places = builder.add("Mul", builder.add("CumSum", is_set, np.int64(0)), is_set)
    return builder.add("Gather", builder.add("Concat", np.zeros(1, np.float32), values, axis=0), places)
