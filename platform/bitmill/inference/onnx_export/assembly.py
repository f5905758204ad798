"""From a builder's nodes to a whole model, with nothing in it that a runtime does not need."""

import itertools
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from bitmill.inference.onnx_export.builder import Builder, needed, nodes_within
from bitmill.inference.onnx_export.graph import Graph
from bitmill.inference.onnx_export.storage import add_halved, add_levels
from bitmill.inference.onnx_export.tracing import DOMAIN, require_size

_LARGEST_SHARED = 64
"""Equal constants of up to this many bytes are stored once."""


def assemble(builder: Builder, graph: Graph, outputs: list[str] | None = None) -> onnx.ModelProto:
    """With the graph's input and constants, and its outputs unless others are named."""
    source = graph.model
    returned = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs or ()]
    returned = returned or list(source.graph.output)
    nodes, read = needed(builder.nodes, (each.name for each in returned))
    unmade = read - {name for node in nodes for name in node.output}
    constants = {name: each for name, each in (graph.constants | builder.constants).items() if name in unmade}
    unpacking = Builder("$")
    add_levels(unpacking, {name: each for name, each in builder.levels.items() if name in read})
    # A graph without packed weights is left plain, for the converters that expect that.
    halved = add_halved(unpacking, constants) if builder.levels else set()
    constants = {name: each for name, each in constants.items() if name not in halved} | unpacking.constants
    require_size(sum(each.nbytes for each in constants.values()))
    model = helper.make_model(
        helper.make_graph([*unpacking.nodes, *nodes], DOMAIN, source.graph.input[:1], returned),
        ir_version=source.ir_version,
        producer_name=DOMAIN,
        functions=source.functions,
        opset_imports=[each for each in source.opset_import if each.domain != DOMAIN],
    )
    _add_constants_and_shorten(model.graph, constants)
    return model


def _add_constants_and_shorten(graph: onnx.GraphProto, constants: dict[str, NDArray[Any]]) -> None:
    """Values get numbers for names, but for the inputs, the outputs and those that a branch may read."""
    own = [each.name for each in (*graph.input, *graph.output)]
    own += [name for node in nodes_within(graph.node) for name in (*node.input, *node.output)]
    names = {name: name for name in ("", *own)}
    numbers = (text for number in itertools.count() if (text := f"{number:x}") not in own)
    by_content: dict[object, str] = {}
    for name, array in sorted(constants.items(), key=lambda each: each[1].nbytes > _LARGEST_SHARED):
        is_shared = array.nbytes <= _LARGEST_SHARED and name not in names
        content = (array.dtype, array.shape, array.tobytes()) if is_shared else name
        if content not in by_content:
            by_content[content] = names.get(name) or next(numbers)
            graph.initializer.append(numpy_helper.from_array(array, by_content[content]))
        names[name] = by_content[content]
    for node in graph.node:
        names |= {name: next(numbers) for name in node.output if name not in names}
        node.input[:], node.output[:] = ([names[name] for name in each] for each in (node.input, node.output))
        node.ClearField("name")
