"""Reducing a graph to what depends on its images' values, for images of one size."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, helper, numpy_helper

from bitmill.inference.formats.onnx_file import open_session


def values_of(
    model: onnx.ModelProto, names: Iterable[str], feeds: Iterable[dict[str, NDArray[Any]]]
) -> list[dict[str, NDArray[Any]]]:
    """What onnxruntime computes under these names, for each feed."""
    asking, names = onnx.ModelProto(), list(dict.fromkeys(names))
    asking.CopyFrom(model)
    del asking.graph.output[:]
    asking.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    session = open_session(asking.SerializeToString(), optimizes=False)
    return [dict(zip(names, session.run(names, feed), strict=True)) for feed in feeds]


def live_nodes(graph: onnx.GraphProto, images: str) -> list[NodeProto]:
    """Those on the way from the images' values to the first output."""
    varying, nodes = {images}, []
    for node in graph.node:
        if node.op_type not in ("Shape", "Size") and not varying.isdisjoint(node.input):
            varying.update(filter(None, node.output))
            nodes.append(node)
    read, needed = {graph.output[0].name}, []
    for node in reversed(nodes):
        if not read.isdisjoint(node.output):
            read.update(node.input)
            needed.append(node)
    return needed[::-1]


def folded(
    model: onnx.ModelProto, images: str, examples: list[NDArray[Any]]
) -> tuple[onnx.GraphProto, list[NDArray[Any]]]:
    """A graph of the live nodes, whose other inputs are initializers, and its output for each example.

    Each reshaping leaves its first dimension open, which frees a graph that was written for one image.
    """
    nodes, output = live_nodes(model.graph, images), model.graph.output[0].name
    made = {"", images, *(name for node in nodes for name in node.output)}
    constants = {name: None for node in nodes for name in node.input if name not in made}
    stored = {each.name: each for each in model.graph.initializer if each.name in constants}
    computed = [name for name in constants if name not in stored]
    moves = [node for node in nodes if node.op_type in ("Reshape", "Gather")]
    asked = [output, *computed, *(name for node in moves for name in (node.input[0], node.output[0]))]
    results = values_of(model, asked, ({images: each} for each in examples))
    values = {name: results[0][name] for name in computed}
    for node in moves:
        before, after = (results[0][name] for name in (node.input[0], node.output[0]))
        # torch writes some reshapings of a channels-last network as a Gather.
        if node.op_type == "Reshape" or np.array_equal(before.ravel(), after.ravel()):
            node.op_type, node.input[1] = "Reshape", f"{node.output[0]} shape"
            del node.attribute[:]
            values[node.input[1]] = np.array([-1, *after.shape[1:]])
    initializers = [*stored.values(), *(numpy_helper.from_array(each, name) for name, each in values.items())]
    first, last = ([helper.make_empty_tensor_value_info(name)] for name in (images, output))
    return helper.make_graph(nodes, "folded", first, last, initializers), [each[output] for each in results]
