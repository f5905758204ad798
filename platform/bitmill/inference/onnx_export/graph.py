"""A traced graph, with a model's weights and roundings in their places."""

from collections import defaultdict
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import NodeProto, helper, numpy_helper

from bitmill.inference.onnx_export.rounding import Rounding, input_roundings
from bitmill.inference.onnx_export.tracing import DOMAIN
from bitmill.lowbit.layers import Levels
from bitmill.lowbit.packed import Packed

OUTPUT = NodeProto(op_type="(output)")
"""Stands among the consumers of a value that the graph returns."""


def attributes(node: NodeProto) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


class Graph:
    """A marker stays only where its layer rounds its input."""

    def __init__(self, traced: onnx.ModelProto, packed: Packed, first_names: dict[str, str]) -> None:
        self.model, self.nodes = traced, list[NodeProto]()
        self.constants: dict[str, NDArray[Any]] = {
            each.name: numpy_helper.to_array(each) for each in traced.graph.initializer
        }
        self.constants |= {each.name: packed.state[each.name].numpy() for each in traced.graph.input[1:]}
        self.levels: dict[str, Levels] = packed.levels
        """By the name of the weight, as are the `layers`."""
        self.layers = {key: first_names[key.rpartition(".")[0]] for key in packed.levels}
        self.roundings: dict[str, Rounding] = {}
        """By the name of the rounded value."""
        self._by_layer, unmarked = input_roundings(packed), dict[str, str]()
        for each in traced.graph.node:
            (node := NodeProto()).CopyFrom(each)
            node.input[:] = [unmarked.get(name, name) for name in each.input]
            if node.domain == DOMAIN:
                if (rounding := self._by_layer.get(attributes(node)["layer"].decode())) is None:
                    unmarked[node.output[0]] = node.input[0]
                    continue
                self.roundings[node.output[0]] = rounding
            self.nodes.append(node)
        self.producers = {name: node for node in self.nodes for name in node.output}
        self.consumers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in self.nodes:
            for name in node.input if node.op_type != "Shape" else ():  # A shape reads no values.
                self.consumers[name].append(node)
        for output in traced.graph.output:
            self.consumers[output.name].append(OUTPUT)

    def are_constant(self, names: list[str]) -> bool:
        """An empty name is an optional input that was left out."""
        return all(name in self.constants for name in names if name)

    def rounding_into(self, weight: str) -> Rounding | None:
        """Of the input of that weight's layer."""
        return self._by_layer.get(self.layers[weight])

    def only_consumer(self, name: str) -> NodeProto | None:
        consumers = self.consumers[name]
        return consumers[0] if len(consumers) == 1 else None
