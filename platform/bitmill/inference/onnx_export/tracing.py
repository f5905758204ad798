"""An architecture's graph as torch writes it, without its weights. Tracing is slow, so the graph is kept."""

import logging
import warnings
from functools import partial
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from bitmill.data.cache import kept, short_hash
from bitmill.lowbit.layers import hooked, weight_layers
from bitmill.runs.errors import ExportFailed
from bitmill.runs.provenance import versions
from bitmill.tf32 import without_tf32

DOMAIN, INPUT_NAME = "bitmill", "images"
MOST_BYTES = 2_000_000_000
"""Protobuf's limit for one file, less some room for the graph."""
_REVISION = 1
"""Raise it when what is kept changes."""


def trace(network: nn.Module, images: Tensor, architecture: str | None = None) -> onnx.ModelProto:
    """Of a plain network, for batches of any size. It is kept on disk for that `Task.architecture`.

    The tensors of the state dict are further inputs, under their keys. Each layer's input passes through a
    marker, which is an operator of `DOMAIN` and has the layer's name.
    """
    if architecture is None:
        return onnx.load_from_string(_traced(network, images))
    import onnxscript

    shapes = [(name, each.shape) for name, each in network.named_parameters()]  # Tied ones count once.
    state = short_hash((_REVISION, versions(), onnxscript.__version__, repr(network)))
    content = kept((architecture, shapes), state, ".graph", partial(_traced, network, images))
    return onnx.load_from_string(content)


def _mark_input(name: str, layer: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...] | None:
    if not (inputs and isinstance(x := inputs[0], Tensor)):
        return None
    like: dict[str, Any] = {"dtype": x.dtype, "shape": x.shape, "version": 1}
    return torch.onnx.ops.symbolic(f"{DOMAIN}::Input", (x,), {"layer": name}, **like), *inputs[1:]


def _traced(network: nn.Module, images: Tensor) -> bytes:
    from onnxscript import ir  # It is slow to import.

    noisy = logging.getLogger("torch.onnx")
    level = noisy.level
    noisy.setLevel(logging.ERROR)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            without_tf32(),  # The exporter fails while a program has TF32 off for convolutions alone.
            hooked(weight_layers(network), _mark_input, before=True),
        ):
            program: Any = torch.onnx.export(
                network,
                (torch.cat([images[:1], images[-1:]]),),  # A size of 1 would be taken for a constant.
                input_names=[INPUT_NAME],
                output_names=["outputs"],
                dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
                dynamo=True,
                optimize=False,
                verbose=False,
            )
            graph = program.model.graph
            for key in (key for key in network.state_dict() if key in graph.initializers):
                value = graph.initializers.pop(key)
                value.const_value = None  # Else the optimizer would fold it into others.
                graph.inputs.append(value)
            program.optimize()
    except Exception as error:
        cause = " ".join(str(error.__cause__ or error).split())[:400]
        raise ExportFailed(f"torch cannot write this model as ONNX: {cause}") from error
    finally:
        noisy.setLevel(level)
    model = ir.to_proto(program.model)
    graph = model.graph
    del graph.value_info[:]
    for part in (graph, *graph.node, *graph.initializer, *graph.input, *graph.output):
        del part.metadata_props[:]  # Stack traces, with this machine's paths.
    return model.SerializeToString()


def require_size(length: int) -> None:
    if length > MOST_BYTES:
        problem = (
            f"its weights take {length / 1e6:,.0f} MB, and an ONNX file holds {MOST_BYTES / 1e6:,.0f} MB"
        )
        raise ExportFailed(f"{problem}. Export it as .safetensors, or quantize it.")
