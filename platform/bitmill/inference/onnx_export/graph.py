"""Reading an ONNX graph, and writing the one that takes its place."""

import itertools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, helper, numpy_helper
from onnxscript import optimizer

from bitmill.inference.onnx_export.tracing import DOMAIN

OUTPUT = NodeProto(op_type="(output)")
"""Stands among the consumers of a value that the graph returns."""


def attributes(node: NodeProto) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


class Graph:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.model, self.nodes = model, list(model.graph.node)
        self._constants = {each.name: each for each in model.graph.initializer}
        self.producers = {name: node for node in self.nodes for name in node.output}
        self.consumers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in self.nodes:
            for name in node.input if node.op_type != "Shape" else ():  # A shape reads no values.
                self.consumers[name].append(node)
        for output in model.graph.output:
            self.consumers[output.name].append(OUTPUT)

    def constant(self, name: str) -> NDArray[Any]:
        return numpy_helper.to_array(self._constants[name])

    def are_constant(self, names: list[str]) -> bool:
        """An empty name is an optional input that was left out."""
        return all(name in self._constants for name in names if name)

    def only_consumer(self, name: str) -> NodeProto | None:
        consumers = self.consumers[name]
        return consumers[0] if len(consumers) == 1 else None

    def marked_layer(self, name: str, kind: str) -> str | None:
        """The layer whose marker of that kind gives this value."""
        node = self.producers.get(name)
        is_marker = node is not None and (node.domain, node.op_type) == (DOMAIN, kind)
        return attributes(node)["layer"].decode() if node and is_marker else None


class Builder:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._numbers = itertools.count()

    def _new_name(self) -> str:
        return f"#{next(self._numbers)}"

    def constant(self, array: Any) -> str:
        self._constants.append(numpy_helper.from_array(np.asarray(array), name := self._new_name()))
        return name

    def add(self, operator: str, *inputs: Any, output: str | None = None, **attributes: Any) -> str:
        """An input is a value's name, or a numpy constant. Returns the output's name."""
        output = output or self._new_name()
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def branch(self, fill: Callable[[], str]) -> onnx.GraphProto:
        """For `If`, with the nodes that `fill` adds. It holds their constants, which go with it."""
        outer, (self.nodes, self._constants) = (self.nodes, self._constants), ([], [])
        result = helper.make_empty_tensor_value_info(fill())
        graph = helper.make_graph(self.nodes, self._new_name(), [], [result], self._constants)
        self.nodes, self._constants = outer
        return graph

    def finish(self, source: onnx.ModelProto, outputs: list[str] | None = None) -> onnx.ModelProto:
        """The source with these nodes for its own, and without what its outputs do not need."""
        old = source.graph
        returned = [
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs or ()
        ]
        graph = helper.make_graph(
            self.nodes, old.name, old.input, returned or old.output, [*old.initializer, *self._constants]
        )
        model = helper.make_model(
            graph,
            ir_version=source.ir_version,
            producer_name=DOMAIN,
            functions=source.functions,
            opset_imports=[each for each in source.opset_import if each.domain != DOMAIN],
        )
        optimizer.remove_unused_nodes(model)
        return model
