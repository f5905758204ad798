"""A finished model, wrapped so that it takes a picture's pixels and gives probabilities.

The steps are those of `data/pictures/framing.py`. They must fit in the bytes that `lengths.py` keeps spare.
"""

import itertools
import string
from collections.abc import Iterable

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper

from bitmill.data.images import Framing
from bitmill.data.pictures.framing import LONGEST_ASPECT
from bitmill.inference.formats.format import PIXELS_NAME, Preparation
from bitmill.inference.onnx_export.builder import Builder, needed, nodes_within
from bitmill.inference.onnx_export.tracing import INPUT_NAME

_OUTPUT_NAME = "probabilities"
_SIDES = [1, 2]
"""The axes of the height and the width, in a batch of one picture whose channels come last."""
_GREY_SHARES = np.array([[0.299], [0.587], [0.114]], np.float32)
_JPEG_FACTORS = [1, 1, 2, 2, 4, 4, 4, 4, 8]
"""By how many times too large a JPEG is, what its decoder shrinks it by."""
_FILTERS: dict[str, dict[str, object]] = {
    "bilinear": {"mode": "linear"},
    "bicubic": {"mode": "cubic", "cubic_coeff_a": -0.5},
}


def with_pixels(content: bytes, preparation: Preparation) -> bytes:
    model = onnx.load_from_string(content)
    graph, builder = model.graph, Builder("~")
    _add_preparation(builder, preparation)
    ahead = len(builder.nodes)
    builder.add("Squeeze", builder.add("Softmax", graph.output[0].name), output=_OUTPUT_NAME)
    _add_constants_and_shorten(graph, builder)
    classes = graph.output[0].type.tensor_type.shape.dim[1].dim_value or None
    _rewire(
        graph,
        [*builder.nodes[:ahead], *graph.node, *builder.nodes[ahead:]],
        helper.make_tensor_value_info(PIXELS_NAME, TensorProto.UINT8, ["h", "w", 3]),
        helper.make_tensor_value_info(_OUTPUT_NAME, TensorProto.FLOAT, [classes]),
    )
    return model.SerializeToString()


def network_within(content: bytes, shape: Iterable[int]) -> bytes:
    """The model that was wrapped, which takes batches of images of that shape."""
    graph = (model := onnx.load_from_string(content)).graph
    _rewire(
        graph,
        [node for node in graph.node if INPUT_NAME not in node.output],
        helper.make_tensor_value_info(INPUT_NAME, TensorProto.FLOAT, ["batch", *shape]),
        helper.make_tensor_value_info(graph.node[-2].input[0], TensorProto.FLOAT, ["batch", None]),
    )
    return model.SerializeToString()


def preparation_within(content: bytes) -> bytes:
    """What comes ahead of the wrapped model."""
    graph = (model := onnx.load_from_string(content)).graph
    prepared = helper.make_tensor_value_info(INPUT_NAME, TensorProto.FLOAT, None)
    _rewire(graph, list(graph.node), graph.input[0], prepared)
    return model.SerializeToString()


def _rewire(
    graph: onnx.GraphProto, nodes: list[NodeProto], taken: onnx.ValueInfoProto, given: onnx.ValueInfoProto
) -> None:
    nodes, read = needed(nodes, [given.name])
    constants = [each for each in graph.initializer if each.name in read]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, [taken], [given], constants))


def _add_preparation(builder: Builder, preparation: Preparation) -> None:
    framing, normalization = preparation.framing, preparation.normalization
    size, is_grey = builder.add("Shape", PIXELS_NAME, end=2), framing.shape[0] == 1
    if preparation.is_for_jpegs:
        picture, size = _add_jpeg_shrinking(builder, size, framing.resize)
    else:
        picture = builder.add("Unsqueeze", PIXELS_NAME, [0])
        picture = builder.add("Cast", picture, to=TensorProto.FLOAT) if is_grey else picture
    if is_grey:
        picture = builder.add("MatMul", picture, _GREY_SHARES)
    if is_grey or preparation.is_for_jpegs:
        picture = builder.add("Cast", builder.add("Round", picture), to=TensorProto.UINT8)
    picture = builder.add("Cast", _add_view(builder, picture, size, framing), to=TensorProto.FLOAT)
    mean, std = np.array(normalization.mean), np.array(normalization.std)
    picture = builder.add("Mul", picture, (1 / (255 * std)).astype(np.float32))
    picture = builder.add("Sub", picture, (mean / std).astype(np.float32))
    builder.add("Transpose", picture, perm=[0, 3, 1, 2], output=INPUT_NAME)


def _add_jpeg_shrinking(builder: Builder, size: str, resize: int) -> tuple[str, str]:
    """bitmill decodes a large JPEG at a half, a quarter or an eighth, which averages squares of pixels.

    Returns the picture in float32, and its size.
    """
    times = builder.add("Div", builder.add("ReduceMin", size), resize)
    factor = builder.add("Gather", _JPEG_FACTORS, builder.add("Min", times, 8))
    lacking = builder.add("Mod", builder.add("Neg", size), factor)
    shrunk = builder.add("Div", builder.add("Add", size, lacking), factor)
    # The padding, and the shape (1, rows, factor, columns, factor, 3), are picked from these.
    numbers = builder.add("Concat", [0, 1, 3], lacking, shrunk, factor, axis=0)
    pads, shape = (builder.add("Gather", numbers, each) for each in ([0, 0, 0, 3, 4, 0], [1, 5, 7, 6, 7, 2]))
    squares = builder.add("Reshape", builder.add("Pad", PIXELS_NAME, pads, mode="edge"), shape)
    squares = builder.add("Cast", squares, to=TensorProto.FLOAT)
    return builder.add("ReduceMean", squares, [2, 4], keepdims=0), shrunk


def _add_view(builder: Builder, picture: str, size: str, framing: Framing) -> str:
    def resized(picture: str, size: object) -> str:
        like_pillow: dict = {"antialias": 1, "exclude_outside": 1} | _FILTERS[framing.interpolation]
        return builder.add("Resize", picture, "", "", size, axes=_SIDES, **like_pillow)

    def cut(picture: str, spare: str, kept: object) -> str:
        start = builder.add("Div", spare, 2)
        return builder.add("Slice", picture, start, builder.add("Add", start, kept), _SIDES)

    wanted = framing.shape[1:]
    if framing.view == "whole":
        return resized(picture, wanted)
    shorter = builder.add("ReduceMin", size)
    trimmed = builder.add("Min", size, builder.add("Mul", shorter, LONGEST_ASPECT))
    # To save operators, a long strip's middle is found only to within a pixel.
    picture = cut(picture, builder.add("Sub", size, trimmed), trimmed)
    scaled = builder.add("Div", builder.add("Mul", trimmed, framing.resize), shorter)
    if max(wanted) > framing.resize:
        scaled = builder.add("Max", scaled, wanted)
    spare = builder.add("Sub", scaled, wanted)
    is_half_odd = builder.add("Mod", builder.add("Div", spare, 2), 2)  # A half is rounded to the even side.
    return cut(resized(picture, scaled), builder.add("Add", spare, is_half_odd), wanted)


def _add_constants_and_shorten(graph: onnx.GraphProto, builder: Builder) -> None:
    """The builder's values get the shortest names that the graph has left, and equal constants one."""
    taken = {
        name for node in (*graph.node, *nodes_within(graph.node)) for name in (*node.input, *node.output)
    }
    words = (
        "".join(each) for count in (1, 2) for each in itertools.product(string.ascii_letters, repeat=count)
    )
    free = (word for word in words if word not in taken)
    names: dict[str, str] = {}
    by_content: dict[object, str] = {}
    for name, array in builder.constants.items():
        if (content := (array.dtype, array.shape, array.tobytes())) not in by_content:
            by_content[content], kind = next(free), helper.np_dtype_to_tensor_dtype(array.dtype)
            # As a list, a small integer takes one byte.
            graph.initializer.append(
                helper.make_tensor(by_content[content], kind, array.shape, array.ravel())
            )
        names[name] = by_content[content]
    for node in builder.nodes:
        names |= {name: next(free) for name in node.output if name not in (INPUT_NAME, _OUTPUT_NAME)}
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
