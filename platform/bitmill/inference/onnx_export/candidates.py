"""The ONNX files that a packed model could become, the fastest first."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import onnx
from torch import Tensor, nn

from bitmill.inference.formats.format import Draft, Original
from bitmill.inference.onnx_export.assembly import assemble
from bitmill.inference.onnx_export.builder import Builder
from bitmill.inference.onnx_export.graph import Graph
from bitmill.inference.onnx_export.lowering import NOT_IN_INT8, Allowed, Lowering
from bitmill.inference.onnx_export.qdq import as_qdq
from bitmill.inference.onnx_export.ranges import Term, measure_ranges
from bitmill.inference.onnx_export.tolerance import Tolerance
from bitmill.inference.onnx_export.tracing import trace
from bitmill.lowbit.layers import first_names, weight_layers
from bitmill.lowbit.packed import HEADER_KEY, Packed

_NO_IMAGES = "its output must be rounded to 8 bits, which needs the run's images. Name them with data.root"
_TOO_COARSE = "rounding its output to 8 bits changed the model's answers too much"
_TOO_DIFFERENT = "integer kernels changed the model's answers too much"

RangeOf = Callable[[Term], tuple[float, float]]


@dataclass(frozen=True)
class Candidate:
    content: bytes
    integer_layers: set[str] = field(default_factory=set)
    reasons: dict[str, str] = field(default_factory=dict)
    """By layer, why it computes in float, though its weights and its input are low-bit."""
    rounds_more: bool = False


class Traced:
    """An architecture, which is written with any weights."""

    def __init__(self, plain: nn.Module, images: Tensor, architecture: str | None) -> None:
        self.layers, self._first_names = list(weight_layers(plain)), first_names(plain)
        self._model = trace(plain, images, architecture)

    def candidates(self, packed: Packed, ranges: Callable[[Graph], RangeOf] | None) -> Iterator[Candidate]:
        """Without `ranges`, nothing is rounded that training did not round."""
        graph = Graph(self._model, packed, self._first_names)
        tiers = [Allowed(why_no_rounding=_NO_IMAGES), Allowed(why_no_integers=_TOO_DIFFERENT)]
        if not (graph.roundings and graph.levels):
            del tiers[1:]
        elif ranges:
            tiers[:1] = Allowed(range_of=ranges(graph)), Allowed(why_no_rounding=_TOO_COARSE)
        for tier in tiers:
            lowering = Lowering(graph, tier)
            whole, content = (
                lowering.integer_layers - lowering.reasons.keys(),
                _content(lowering.builder, graph, packed),
            )
            yield Candidate(content, whole, lowering.reasons, tier.range_of is not None)

    def qdq(self, packed: Packed) -> Candidate:
        graph = Graph(self._model, packed, self._first_names)
        builder, too_wide = as_qdq(graph)
        whole = {*graph.layers.values()} & packed.input_bits.keys() - too_wide
        return Candidate(_content(builder, graph, packed), whole, dict.fromkeys(too_wide, NOT_IN_INT8))


def _content(builder: Builder, graph: Graph, packed: Packed) -> bytes:
    model = assemble(builder, graph)
    onnx.helper.set_model_props(model, {HEADER_KEY: json.dumps(packed.about, separators=(",", ":"))})
    return model.SerializeToString()


def drafts(original: Original) -> Iterator[Draft]:
    packed, images, tolerance = original.packed, original.images, Tolerance()
    if packed.input_bits:
        tolerance = Tolerance.of_rounding(original.network_of(packed), images, original.outputs)
    traced = Traced(original.network_of(packed.with_float_inputs()), images, original.architecture)
    if original.form == "float":
        packed = replace(packed, levels={})
    ranges = None if original.calibration is None else partial(_measured, original.calibration)
    for each in [traced.qdq(packed)] if original.form == "qdq" else traced.candidates(packed, ranges):
        others = (name for name in traced.layers if name not in each.integer_layers and packed.levels)
        floats = {name: each.reasons.get(name) or _why_float(name, packed) for name in others}
        report = {
            "integer_layers": [name for name in traced.layers if name in each.integer_layers],
            "float_layers": floats,
            # Whether a faster graph was impossible without images, or failed the check.
            "is_fallback": not {_NO_IMAGES, _TOO_COARSE, _TOO_DIFFERENT}.isdisjoint(floats.values()),
        }
        yield Draft(each.content, partial(tolerance.accepts, rounds_more=each.rounds_more), report)


def _why_float(layer: str, packed: Packed) -> str:
    if f"{layer}.weight".lstrip(".") not in packed.levels:
        return "its weights are float"
    return "onnxruntime has no integer kernel for it" if layer in packed.input_bits else "its input is float"


def _measured(batches: Iterable[Tensor], graph: Graph) -> RangeOf:
    """In the float graph, the ranges of the values that the integer one asks about."""
    asked: dict[Term, tuple[float, float]] = {}
    Lowering(graph, Allowed(range_of=lambda term: asked.setdefault(term, (0.0, 1.0))))
    builder = Lowering(graph, Allowed(why_no_integers=_TOO_DIFFERENT)).builder
    return (measure_ranges(builder, graph, list(asked), batches) if asked else {}).__getitem__
