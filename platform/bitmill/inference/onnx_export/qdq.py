"""The plain form that other runtimes and converters read: int8 weights, and pairs that round and restore.

They find the integer layers, and fold the batch-norms, in their own way.
"""

import logging

import numpy as np

from bitmill.inference.onnx_export.builder import Builder
from bitmill.inference.onnx_export.graph import Graph
from bitmill.inference.onnx_export.kernels import integer_range, may_saturate
from bitmill.lowbit.layers import Levels, middle

log = logging.getLogger(__name__)


def as_qdq(graph: Graph) -> tuple[Builder, set[str]]:
    """Also gives the layers whose weights do not fit a byte, and so are float."""
    builder, too_wide, unsigned = Builder(), set(), 0
    for key, levels in graph.levels.items():
        if integer_range(levels)[1] > 128:
            too_wide.add(graph.layers[key])
        else:
            rounding = graph.rounding_into(key)
            is_unsigned = rounding is not None and may_saturate(levels, rounding)
            _add_weight(builder, key, levels, is_unsigned)
            unsigned += is_unsigned
    if unsigned:
        log.warning(
            "In %d of its layers 8-bit weights meet 8-bit inputs, so they are uint8, which OpenVINO may "
            "compute in float. With 7 bits on either side, they are int8.",
            unsigned,
        )
    for node in graph.nodes:
        if (rounding := graph.roundings.get(output := node.output[0])) is None:
            builder.nodes.append(node)
        elif rounding.highest_byte > 255:
            rounding.add_in_float(builder, node.input[0], output)
        else:
            held = rounding.add_bytes(builder, node.input[0])
            builder.add("DequantizeLinear", held, *rounding.affine.operands, output=output)
    return builder, too_wide


def _add_weight(builder: Builder, key: str, levels: Levels, is_unsigned: bool) -> None:
    factor, steps = integer_range(levels)[0], levels.step.numpy()
    integers = factor * (levels.codes.numpy() - np.float32(middle(levels.bits, levels.grid)))
    kind, zero = (np.uint8, 128) if is_unsigned else (np.int8, 0)
    scales = steps.reshape(-1 if steps.size > 1 else ()) / np.float32(factor)
    axis = {"axis": int(np.argmax(steps.shape))} if scales.ndim else {}
    operands = (integers + zero).astype(kind), scales, np.full(scales.shape, zero, kind)
    builder.add("DequantizeLinear", *operands, output=key, **axis)
