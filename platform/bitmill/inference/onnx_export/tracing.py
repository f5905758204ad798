"""A network's graph as torch writes it, with a marker in place of each low-bit weight and input."""

import logging
import warnings
from collections.abc import Collection
from functools import partial
from typing import Any

import onnx
import torch
from onnxscript import ir
from torch import Tensor, nn

from bitmill.lowbit.layers import LowBitLayer, mix_in
from bitmill.runs.errors import ExportFailed
from bitmill.tf32 import without_tf32

DOMAIN, WEIGHT, INPUT = "bitmill", "Weight", "Input"
INPUT_NAME = "images"
MOST_BYTES = 2_000_000_000
"""Protobuf's limit for one file, less some room for the graph."""


def _marker(kind: str, inputs: tuple[Tensor, ...], layer: str, like: Tensor) -> Tensor:
    """torch's optimizer cannot see through it, and so folds no batch-norm into a weight."""
    return torch.onnx.ops.symbolic(
        f"{DOMAIN}::{kind}", inputs, {"layer": layer}, dtype=like.dtype, shape=like.shape, version=1
    )


class _MarkedLayer(LowBitLayer):
    marker_name: str

    @property
    def weight(self) -> Tensor:
        return _marker(WEIGHT, (), self.marker_name, self.latent_weight)

    def levels(self) -> None:
        return None


def _mark_input(name: str, layer: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return _marker(INPUT, inputs[:1], name, inputs[0]), *inputs[1:]


def mark(network: nn.Module, weights: Collection[str], inputs: Collection[str]) -> None:
    """Takes a plain network and the names of layers. Afterwards it can only be traced."""
    for name, layer in network.named_modules():
        if name in weights:
            mix_in(_MarkedLayer, layer).marker_name = name
        if name in inputs:
            layer.register_forward_pre_hook(partial(_mark_input, name))


def trace(network: nn.Module, images: Tensor) -> onnx.ModelProto:
    """For batches of any size."""
    noisy = logging.getLogger("torch.onnx")
    level = noisy.level
    noisy.setLevel(logging.ERROR)
    try:
        # The exporter fails while a program has TF32 off for convolutions alone.
        with warnings.catch_warnings(action="ignore"), without_tf32():
            program: Any = torch.onnx.export(
                network,
                (torch.cat([images[:1], images[-1:]]),),  # A size of 1 would be taken for a constant.
                input_names=[INPUT_NAME],
                output_names=["outputs"],
                dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
                dynamo=True,
                verbose=False,
            )
    except Exception as error:
        cause = " ".join(str(error.__cause__ or error).split())[:400]
        raise ExportFailed(f"torch cannot write this model as ONNX: {cause}") from error
    finally:
        noisy.setLevel(level)
    require_size(sum(each.const_value.nbytes for each in program.model.graph.initializers.values()))
    # Not by `program.save`, which moves large weights to a second file.
    model = ir.to_proto(program.model)
    graph = model.graph
    del graph.value_info[:]
    for part in (graph, *graph.node, *graph.initializer, *graph.input, *graph.output):
        del part.metadata_props[:]  # Stack traces, with this machine's paths.
    return model


def require_size(length: int) -> None:
    if length > MOST_BYTES:
        problem = (
            f"its weights take {length / 1e6:,.0f} MB, and an ONNX file holds {MOST_BYTES / 1e6:,.0f} MB"
        )
        raise ExportFailed(f"{problem}. Export it as .safetensors, or quantize it.")
