"""The ONNX files that a packed model could become, the fastest first."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import onnx
from torch import Tensor, nn

from bitmill.inference.onnx_export import ABOUT_KEY
from bitmill.inference.onnx_export.graph import Graph
from bitmill.inference.onnx_export.lowering import Allowed, Lowering
from bitmill.inference.onnx_export.ranges import Term, measure_ranges
from bitmill.inference.onnx_export.rounding import input_roundings
from bitmill.inference.onnx_export.tracing import mark, require_size, trace
from bitmill.lowbit.layers import weight_layers
from bitmill.lowbit.packed import Packed

_NO_IMAGES = "its output must be rounded to 8 bits, which needs the run's images. Name them with data.root"
_TOO_COARSE = "rounding its output to 8 bits changed the model's answers too much"
_TOO_DIFFERENT = "integer kernels changed the model's answers too much"


@dataclass(frozen=True)
class Candidate:
    content: bytes
    integer_layers: list[str] = field(default_factory=list)
    float_layers: dict[str, str] = field(default_factory=dict)
    """Of a low-bit model: by name, why the layer computes in float."""
    rounds_more: bool = False

    @property
    def is_fallback(self) -> bool:
        """Whether a faster graph was impossible without images, or failed the check."""
        return not {_NO_IMAGES, _TOO_COARSE, _TOO_DIFFERENT}.isdisjoint(self.float_layers.values())


def _content(model: onnx.ModelProto, about: dict[str, Any]) -> bytes:
    onnx.helper.set_model_props(model, {ABOUT_KEY: json.dumps(about)})
    return model.SerializeToString()


def float_candidate(network: nn.Module, images: Tensor, about: dict[str, Any]) -> Candidate:
    return Candidate(_content(trace(network, images), about))


def packed_candidates(
    plain: nn.Module, packed: Packed, images: Tensor, calibration: Iterable[Tensor] | None
) -> Iterator[Candidate]:
    """`plain` is the network without its quantizers, and is used up. `calibration` has real images."""
    names, roundings = list(weight_layers(plain)), input_roundings(packed)
    levels = {key.rpartition(".")[0]: each for key, each in packed.levels.items()}
    require_size(sum(each.codes.numel() * each.bits // 8 for each in levels.values()))
    mark(plain, levels, roundings)
    graph = Graph(trace(plain, images))

    def lower(allowed: Allowed) -> Lowering:
        return Lowering(graph, levels, roundings, allowed)

    def reason(name: str, lowering: Lowering) -> str:
        if name not in levels:
            return "its weights are float"
        if name not in roundings:
            return "its input is float"
        return lowering.reasons.get(name, "onnxruntime has no integer kernel for it")

    tiers = [Allowed(why_no_rounding=_NO_IMAGES), Allowed(why_no_integers=_TOO_DIFFERENT)]
    if calibration is not None:
        tiers[:1] = Allowed(range_of=_ranges(graph, lower, calibration)), Allowed(why_no_rounding=_TOO_COARSE)
    for tier in tiers:
        lowering = lower(tier)
        whole = lowering.integer_layers - lowering.reasons.keys()
        yield Candidate(
            _content(lowering.builder.finish(graph.model), packed.about),
            [name for name in names if name in whole],
            {name: reason(name, lowering) for name in names if name not in whole},
            tier.range_of is not None,
        )


def _ranges(
    graph: Graph, lower: Callable[[Allowed], Lowering], batches: Iterable[Tensor]
) -> Callable[[Term], tuple[float, float]]:
    """In the float graph, of the values that the integer one asks about."""
    asked: dict[Term, tuple[float, float]] = {}
    lower(Allowed(range_of=lambda term: asked.setdefault(term, (0.0, 1.0))))
    builder = lower(Allowed(why_no_integers=_TOO_DIFFERENT)).builder
    return (measure_ranges(builder, graph.model, list(asked), batches) if asked else {}).__getitem__
