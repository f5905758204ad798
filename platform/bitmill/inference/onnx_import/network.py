"""A folded graph as a torch network, from onnx2pytorch's modules.

That library's own network keeps each weight twice, and reads sizes from tensors, which torch cannot export.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import onnx
import torch
from onnx import NodeProto, numpy_helper
from onnx2pytorch.convert.operations import convert_operations
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from bitmill.inference.onnx_export.graph import attributes
from bitmill.inference.onnx_import.classifier import by_class, logarithm

_WITH_PLAIN_OPERANDS = ("Reshape", "Squeeze", "Unsqueeze", "Split", "Pad", "Clip", "Slice", "Dropout")
_REDUCTIONS: dict[str, Any] = {"ReduceMean": torch.mean, "ReduceSum": torch.sum, "ReduceMax": torch.amax}
_FEWEST_TRAINED = 5
"""Smaller constants are such as a mean for each colour."""


def _clip(x: Tensor, low: float | None = None, high: float | None = None) -> Tensor:
    return x.clamp(low, high) if low is None or high is None else nn.functional.hardtanh(x, low, high)


def _slice(x: Tensor, starts: list[int], ends: list[int], axes: Any = None, steps: Any = None) -> Tensor:
    cuts = [slice(None)] * x.ndim
    for place, axis in enumerate(axes or range(len(starts))):
        cuts[axis] = slice(starts[place], ends[place], steps[place] if steps else 1)
    return x[tuple(cuts)]


def _reduce(function: Callable[..., Tensor], given: dict[str, Any], x: Tensor, axes: Any = None) -> Tensor:
    return function(x, axes or given["axes"], keepdim=bool(given.get("keepdims", 1)))


def _gather(axis: int, x: Tensor, indices: Tensor) -> Tensor:
    return x[(slice(None),) * (axis % x.ndim) + (indices,)]


def _concat(axis: int, are_constant: list[bool], *parts: Tensor) -> Tensor:
    """A constant part, such as a class token, is repeated for each image."""
    images = parts[are_constant.index(False)].shape[0]
    repeated = (
        each[:1].expand(images, *each.shape[1:]) if is_constant and axis else each
        for each, is_constant in zip(parts, are_constant, strict=True)
    )
    return torch.cat(list(repeated), axis)


def _exportable(node: NodeProto, operator: Any, constants: dict[str, Any]) -> Any:
    """In a form that torch can export, and that post-training recognises."""
    given = attributes(node)
    if node.op_type in _REDUCTIONS:
        return partial(_reduce, _REDUCTIONS[node.op_type], given)
    if node.op_type == "Gather":
        return partial(_gather, given.get("axis", 0))
    if node.op_type == "Concat":
        return partial(_concat, given["axis"], [name in constants for name in node.input])
    if node.op_type in ("Clip", "Slice") and not given:
        return _clip if node.op_type == "Clip" else _slice
    for part in operator.modules() if isinstance(operator, nn.Module) else ():
        if isinstance(part, nn.MaxPool2d) and len(node.output) == 1:
            part.return_indices = False
        if isinstance(part, _BatchNorm):  # ONNX's momentum is the old statistics' share.
            part.momentum = 1 - given.get("momentum", 0.9)
        if isinstance(part, nn.Linear):
            part.out_features, part.in_features = part.weight.shape
    return operator


@dataclass(frozen=True)
class _Step:
    operator: str
    inputs: list[str]
    plain: dict[int, Any]
    """By place, the inputs that are numbers or lists."""
    outputs: list[str]


class GraphNetwork(nn.Module):
    """Its layers are named by their kind and their order in the file: `conv1`, `conv2`, `gemm1`."""

    def __init__(self, graph: onnx.GraphProto, opset: int, channels_last: bool, takes_log: bool) -> None:
        super().__init__()
        self._input, self._output = graph.input[0].name, graph.output[0].name
        self._channels_last, self._takes_log = channels_last, takes_log
        self._steps, self._tensors = list[_Step](), dict[str, str]()
        constants, kinds = {each.name: each for each in graph.initializer}, Counter[str]()
        for node in graph.node:
            for each in [each for each in node.attribute if each.name == "training_mode" and not each.i]:
                node.attribute.remove(each)  # The library does not know it, even at its default.
        operators = [each for *_, each in convert_operations(graph, opset, enable_pruning=False)]
        for node, operator in zip(graph.node, operators, strict=True):
            kinds.update([kind := node.op_type.lower()])
            setattr(self, name := f"{kind}{kinds[kind]}", _exportable(node, operator, constants))
            inputs = list(node.input)
            if isinstance(operator, nn.Module) and operator.state_dict():  # It has taken its weights.
                inputs = [each for each in inputs if each and each not in constants]
            plain: dict[int, Any] = {place: None for place, each in enumerate(inputs) if not each}
            for place, each in ((place, each) for place, each in enumerate(inputs) if each in constants):
                values = numpy_helper.to_array(constants[each])
                if place and node.op_type in (*_WITH_PLAIN_OPERANDS, *_REDUCTIONS):
                    plain[place] = values.item() if values.dtype.kind == "f" else values.tolist()
                elif each not in self._tensors:
                    self._keep(each, f"{name}_input{place}", torch.tensor(values))
            self._steps.append(_Step(name, inputs, plain, list(node.output)))
        self._last_use = {each: step.operator for step in self._steps for each in step.inputs}

    def _keep(self, value: str, name: str, tensor: Tensor) -> None:
        self._tensors[value] = name
        if tensor.is_floating_point() and tensor.numel() >= _FEWEST_TRAINED:
            self.register_parameter(name, nn.Parameter(tensor))
        else:
            self.register_buffer(name, tensor, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        values = {value: getattr(self, name) for value, name in self._tensors.items()}
        values[self._input] = images.permute(0, 2, 3, 1) if self._channels_last else images
        for step in self._steps:
            given = [step.plain.get(place, values.get(each)) for place, each in enumerate(step.inputs)]
            result = getattr(self, step.operator)(*given)
            values.update(zip(step.outputs, [result] if isinstance(result, Tensor) else result, strict=False))
            for each in step.inputs:
                if self._last_use[each] == step.operator:
                    values.pop(each, None)
        scores = values[self._output]
        scores = scores if scores.ndim == 2 else scores.reshape(images.shape[0], -1)
        return by_class(logarithm(scores) if self._takes_log else scores)
