"""Turning a marked graph into standard ONNX, on integers wherever that is allowed.

Every value of the marked graph gets a float32 form under its own name, and some get a uint8 form as well.
Whatever nothing reads is removed at the end.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto

from bitmill.inference.onnx_export.builder import Builder
from bitmill.inference.onnx_export.graph import OUTPUT, Graph, attributes
from bitmill.inference.onnx_export.kernels import IntegerLayer, add_multiple, by_row, integer_range
from bitmill.inference.onnx_export.ranges import Term
from bitmill.inference.onnx_export.rounding import Affine, Rounding

# These give the same whether their input is rounded or their output.
_COMMUTING = ("Relu", "Clip", "MaxPool", "Reshape", "Flatten", "Identity")
_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
NOT_IN_INT8 = "8 bits of the symmetric grid do not fit a byte, and those of grid: zero do"


@dataclass(frozen=True)
class Allowed:
    """How far the graph may depart from the float one."""

    why_no_integers: str | None = None
    range_of: Callable[[Term], tuple[float, float]] | None = None
    """A value's range, so that it can be rounded to 8 bits where training did not round it."""
    why_no_rounding: str = ""


class Lowering:
    def __init__(self, graph: Graph, allowed: Allowed) -> None:
        self._graph, self._allowed = graph, allowed
        self.builder = Builder()
        self.integer_layers: set[str] = set()
        self.reasons: dict[str, str] = {}
        """By layer with low-bit weights, why one of its calls stayed float."""
        self._bytes: dict[str, tuple[str, Affine]] = {}
        self._folded: set[str] = set()
        for key, levels in graph.levels.items():
            add_multiple(self.builder, levels, levels.step.numpy(), key)
        for node in graph.nodes:
            if node.output[0] not in self._folded and not self._lower(node):
                self.builder.nodes.append(node)

    def _lower(self, node: NodeProto) -> bool:
        """False if the node stays as it is."""
        output = node.output[0]
        if rounding := self._graph.roundings.get(output):
            rounding.add_in_float(self.builder, node.input[0], output)
            return True
        if node.op_type in ("Conv", "Gemm", "MatMul"):
            return self._lower_layer(node) or self._fold_batch_norm(node)
        if node.op_type == "Add" and any(name in self._bytes for name in node.input):
            return self._lower_sum(node)
        if self._commutes(node) and node.input[0] in self._bytes:
            self._lower_commuting(node)
            return True
        return False

    def _commutes(self, node: NodeProto) -> bool:
        has_fixed_bounds = node.op_type != "Clip" or self._graph.are_constant(node.input[1:])
        return node.op_type in _COMMUTING and len(node.output) == 1 and has_fixed_bounds

    def _lower_layer(self, node: NodeProto) -> bool:
        graph, builder = self._graph, self.builder
        key, rounding = self._weight_of(node), graph.roundings.get(node.input[0])
        if key not in graph.levels or rounding is None:
            return False
        layer, levels = graph.layers[key], graph.levels[key]
        if integer_range(levels)[1] > 128 or rounding.highest_byte > 255:
            return self._stays_float(layer, NOT_IN_INT8)
        if self._allowed.why_no_integers:
            return self._stays_float(layer, self._allowed.why_no_integers)
        kernel = IntegerLayer(builder, self._add_bytes(node.input[0], rounding), rounding, levels)
        if node.op_type == "Conv":
            output, gain, bias = self._with_batch_norm(node, len(levels.codes))
            if OUTPUT in self._graph.consumers[self._end_of_chain(output)]:
                return self._stays_float(layer, "an integer convolution would round the model's outputs")
            if (result := self._affine_for(output)) is None:
                return self._stays_float(layer, self._allowed.why_no_rounding)
            self._hold(output, kernel.add_convolution(gain, bias, result, attributes(node)), result)
            self._note_folded(node, output)
        elif len(node.input) > 2:
            builder.add("Add", kernel.add_product(), node.input[2], output=node.output[0])
        else:
            kernel.add_product(node.output[0])
        self.integer_layers.add(layer)
        return True

    def _fold_batch_norm(self, node: NodeProto) -> bool:
        """Into a float convolution, which then has two numbers for each channel where it had five."""
        graph, builder, key = self._graph, self.builder, node.input[1]
        if node.op_type != "Conv" or not graph.are_constant(node.input[1:]):
            return False
        output, gain, bias = self._with_batch_norm(node, len(values := graph.constants[key]))
        if output == node.output[0]:
            return False
        gain, levels = by_row(gain, values.ndim), graph.levels.get(key)
        weight = (
            add_multiple(builder, levels, gain * levels.step.numpy())
            if levels
            else values * gain.astype(np.float32)
        )
        builder.add("Conv", node.input[0], weight, _tidied(bias), output=output, **attributes(node))
        self._note_folded(node, output)
        return True

    def _note_folded(self, node: NodeProto, output: str) -> None:
        if output != node.output[0]:
            self._folded.add(output)
            self.builder.add("Identity", output, output=node.output[0])  # For those who read its shape.

    def _stays_float(self, layer: str, reason: str) -> bool:
        self.reasons[layer] = reason
        return False

    def _weight_of(self, node: NodeProto) -> str | None:
        """If the node is a convolution or linear layer, as torch writes those."""
        weight, given = node.input[1], attributes(node)
        if node.op_type == "MatMul":
            source = self._graph.producers.get(weight)
            if source is None or source.op_type != "Transpose" or attributes(source).get("perm") != [1, 0]:
                return None
            weight = source.input[0]
        if node.op_type == "Gemm":
            usual = {"alpha": 1, "beta": 1, "transA": 0}
            if not given.get("transB") or any(given.get(key, each) != each for key, each in usual.items()):
                return None
        if node.op_type == "Conv" and not self._graph.are_constant(node.input[2:]):
            return None
        return weight

    def _with_batch_norm(self, node: NodeProto, channels: int) -> tuple[str, NDArray, NDArray]:
        """The output after any batch-norm that follows, and each channel's gain and bias up to there."""
        graph = self._graph
        bias = graph.constants[node.input[2]].astype(np.float64) if node.input[2:] else np.zeros(channels)
        norm = graph.only_consumer(node.output[0])
        if not (norm and norm.op_type == "BatchNormalization" and graph.are_constant(norm.input[1:])):
            return node.output[0], np.ones(channels), bias
        weight, shift, mean, variance = (graph.constants[name].astype(np.float64) for name in norm.input[1:])
        gain = weight / np.sqrt(variance + attributes(norm).get("epsilon", 1e-5))
        return norm.output[0], gain, shift + gain * (bias - mean)

    def _end_of_chain(self, name: str) -> str:
        while (node := self._graph.only_consumer(name)) and self._commutes(node):
            name = node.output[0]
        return name

    def _affine_for(self, name: str) -> Affine | None:
        """That of the next layer's input if nothing else reads the value, and otherwise a calibrated one."""
        end = self._end_of_chain(name)
        readers = [
            self._graph.roundings.get(node.output[0]) if node.output else None
            for node in self._graph.consumers[end]
        ]
        first = next((each for each in readers if each and each.has_zero), None)
        if first and set(readers) == {first}:
            return first.affine
        if self._allowed.range_of is None:
            return None
        return Affine.covering(
            *self._allowed.range_of((end, self._other_term(end))), first.step if first else None
        )

    def _other_term(self, name: str) -> str | None:
        addition = self._graph.only_consumer(name)
        if addition is None or addition.op_type != "Add":
            return None
        after = self._graph.only_consumer(addition.output[0])
        if after is None or after.op_type != "Relu":
            return None
        return next(each for each in addition.input if each != name)

    def _hold(self, name: str, held: str, affine: Affine) -> None:
        self._bytes[name], builder = (held, affine), self.builder
        if not any(node.op_type in _PRODUCTS for node in self._graph.consumers[name]):
            builder.add("DequantizeLinear", held, *affine.operands, output=name)
            return
        # After that operator, onnxruntime would quantize a float layer's weights on its own.
        centred = builder.add("Sub", builder.add("Cast", held, to=TensorProto.FLOAT), np.float32(affine.zero))
        builder.add("Mul", centred, np.float32(affine.scale), output=name)

    def _lower_sum(self, node: NodeProto) -> bool:
        """onnxruntime fuses this pattern into one integer operator, and then keeps one memory layout."""
        output, builder, graph = node.output[0], self.builder, self._graph
        floats = [name for name in node.input if name not in self._bytes]
        if OUTPUT in graph.consumers[self._end_of_chain(output)] or (floats and graph.are_constant(floats)):
            return False
        if (floats and not self._allowed.range_of) or (result := self._affine_for(output)) is None:
            return False
        terms = []
        for name in node.input:
            if name in floats and (affine := self._affine_for(name)):
                held = affine.add_bytes(builder, name)
            else:
                held, affine = self._bytes[name]
            terms.append(builder.add("DequantizeLinear", held, *affine.operands))
        self._hold(
            output, builder.add("QuantizeLinear", builder.add("Add", *terms), *result.operands), result
        )
        return True

    def _lower_commuting(self, node: NodeProto) -> None:
        held, affine = self._bytes[node.input[0]]
        if node.op_type in ("Relu", "Clip"):
            bounds = [0.0 if node.op_type == "Relu" else -np.inf, np.inf]
            for place, name in enumerate(node.input[1:]):
                bounds[place] = float(self._graph.constants[name]) if name else bounds[place]
            held = self._add_clip(held, *map(affine.byte, bounds))
        else:
            held = self.builder.add(node.op_type, held, *node.input[1:], **attributes(node))
        self._hold(node.output[0], held, affine)

    def _add_clip(self, held: str, low: np.uint8, high: np.uint8) -> str:
        return held if (low, high) == (0, 255) else self.builder.add("Clip", held, low, high)

    def _add_bytes(self, rounded: str, rounding: Rounding) -> str:
        """A layer's rounded input, as `rounding.affine` holds it."""
        builder, affine, source = self.builder, rounding.affine, self._graph.producers[rounded].input[0]
        if not rounding.has_zero or source not in self._bytes:
            return rounding.add_bytes(builder, source)
        held, before = self._bytes[source]
        if before != affine:
            held = builder.add(
                "QuantizeLinear", builder.add("DequantizeLinear", held, *before.operands), *affine.operands
            )
        return self._add_clip(held, np.uint8(0), np.uint8(rounding.highest))


def _tidied(bias: NDArray[np.float64]) -> NDArray[np.float32]:
    """As float16 numbers, if it was made to be those and only float32's rounding has moved it since."""
    short = bias.clip(-65504, 65504).astype(np.float16)
    is_near = np.abs(short - bias).max() <= 1e-6 * max(1, np.abs(bias).max())
    return (short if is_near else bias).astype(np.float32)
