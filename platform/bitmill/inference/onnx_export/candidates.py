"""The ONNX files that a packed model could become, the fastest first."""

import json
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import onnx
from torch import Tensor

from bitmill.inference.agreement import Tolerance
from bitmill.inference.formats.format import Draft, Original
from bitmill.inference.onnx_export.graph import Graph
from bitmill.inference.onnx_export.lowering import Allowed, Lowering
from bitmill.inference.onnx_export.ranges import Term, measure_ranges
from bitmill.inference.onnx_export.rounding import input_roundings
from bitmill.inference.onnx_export.tracing import mark, require_size, trace
from bitmill.lowbit.layers import weight_layers
from bitmill.lowbit.packed import HEADER_KEY

_NO_IMAGES = "its output must be rounded to 8 bits, which needs the run's images. Name them with data.root"
_TOO_COARSE = "rounding its output to 8 bits changed the model's answers too much"
_TOO_DIFFERENT = "integer kernels changed the model's answers too much"


def candidates(original: Original) -> Iterator[Draft]:
    packed, images, tolerance = original.packed, original.images, Tolerance()
    if packed.input_bits:
        tolerance = Tolerance.of_rounding(original.network_of(packed), images, original.outputs)

    def draft(model: onnx.ModelProto, whole: list[str], floats: dict[str, str], rounds_more: bool) -> Draft:
        """`floats` says of a low-bit model, by name, why a layer computes in float."""
        onnx.helper.set_model_props(model, {HEADER_KEY: json.dumps(packed.about)})
        # Whether a faster graph was impossible without images, or failed the check.
        is_fallback = not {_NO_IMAGES, _TOO_COARSE, _TOO_DIFFERENT}.isdisjoint(floats.values())
        report = {"integer_layers": whole, "float_layers": floats, "is_fallback": is_fallback}
        return Draft(model.SerializeToString(), partial(tolerance.accepts, rounds_more=rounds_more), report)

    if original.as_float or not packed.levels:
        yield draft(trace(original.network_of(packed), images), [], {}, False)
        return
    plain = original.network_of(packed.with_float_inputs())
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
    if original.calibration is not None:
        range_of = _ranges(graph, lower, original.calibration)
        tiers[:1] = Allowed(range_of=range_of), Allowed(why_no_rounding=_TOO_COARSE)
    for tier in tiers:
        lowering = lower(tier)
        whole = lowering.integer_layers - lowering.reasons.keys()
        yield draft(
            lowering.builder.finish(graph.model),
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
