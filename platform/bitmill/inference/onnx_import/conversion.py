"""Bringing an ONNX classifier into torch, and checking that it gives the same outputs there."""

import warnings
from functools import lru_cache

import onnx.inliner
import torch
from torch import nn

from bitmill.inference.formats.onnx_file import cause_of
from bitmill.inference.onnx_import.classifier import (
    OnnxClassifier,
    by_class,
    final_activation,
    logarithm,
    probe_images,
)
from bitmill.inference.onnx_import.folding import folded, live_nodes
from bitmill.inference.onnx_import.network import GraphNetwork
from bitmill.models.model import ImageShape

_SIGNS_OF_QUANTIZING = ("Quantize", "QLinear", "Integer", "QGemm", "NBits")
_MOST_ERROR = 1e-3
"""As a share of the largest logit."""


class _Refusal(Exception):
    pass


@lru_cache(maxsize=2)
def converted(classifier: OnnxClassifier, shape: ImageShape) -> nn.Module | str:
    """Its equal in torch, or why there is none."""
    # The first caller must not draw more random numbers than later ones.
    with torch.device("cpu"), torch.random.fork_rng([]), warnings.catch_warnings(action="ignore"):
        try:
            return _checked(classifier, shape)
        except _Refusal as refusal:
            return str(refusal)
        except Exception as error:  # Any operator may fail in its own way.
            return f"onnx2pytorch fails on it ({type(error).__name__}: {cause_of(error)})"


def _checked(classifier: OnnxClassifier, shape: ImageShape) -> nn.Module:
    model, name = onnx.inliner.inline_local_functions(classifier.model()), classifier.input_name
    _refuse_operators(model.graph, name)
    if activation := final_activation(model.graph):
        activation.op_type = "Identity"
        del activation.attribute[:]
    images, takes_log = probe_images(shape), classifier.hides_softmax(shape)
    graph, outputs = folded(
        model, name, [classifier.inputs(each).contiguous().numpy() for each in images.split(1)]
    )
    expected = torch.stack([torch.from_numpy(each).reshape(classifier.batch, -1)[0] for each in outputs])
    expected = by_class(logarithm(expected) if takes_log else expected)
    opset = next(each.version for each in model.opset_import if each.domain in ("", "ai.onnx"))
    network = GraphNetwork(graph, opset, classifier.has_channels_last, takes_log).eval()
    with torch.no_grad():
        got = network(images)
    if got.shape != expected.shape:
        raise _Refusal("it does not keep the images of a batch apart")
    if not (error := float((got - expected).abs().max())) <= _MOST_ERROR * expected.abs().max():
        raise _Refusal(f"its logits in torch differ from onnxruntime's by up to {error:.3g}")
    if not any(True for _ in network.parameters()):
        raise _Refusal("it has no weights")
    return network.train()


def _refuse_operators(graph: onnx.GraphProto, images: str) -> None:
    for node in live_nodes(graph, images):
        if any(sign in node.op_type for sign in _SIGNS_OF_QUANTIZING):
            raise _Refusal(f"it is quantized already, and computes with {node.op_type}")
        if node.domain not in ("", "ai.onnx"):
            raise _Refusal(f"it has the operator {node.op_type} of {node.domain}, which is not standard")
    if branching := [node for node in graph.node if any(each.HasField("g") for each in node.attribute)]:
        raise _Refusal(f"it branches or loops, with {branching[0].op_type}")
