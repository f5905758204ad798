"""The ONNX files that a packed model could become, the fastest first."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Self

import onnx
import torch
from torch import Tensor, nn

from bitmill.inference.formats.format import Draft, Original
from bitmill.inference.onnx_export.graph import Graph
from bitmill.inference.onnx_export.lowering import Allowed, Lowering
from bitmill.inference.onnx_export.ranges import Term, measure_ranges
from bitmill.inference.onnx_export.rounding import input_roundings
from bitmill.inference.onnx_export.tracing import mark, require_size, trace
from bitmill.lowbit.layers import weight_layers
from bitmill.lowbit.packed import HEADER_KEY

_MOST_ADDED_ERROR = 0.15

_NO_IMAGES = "its output must be rounded to 8 bits, which needs the run's images. Name them with data.root"
_TOO_COARSE = "rounding its output to 8 bits changed the model's answers too much"
_TOO_DIFFERENT = "integer kernels changed the model's answers too much"


def _errors(expected: Tensor, got: Tensor) -> Tensor:
    return (got - expected).norm(dim=1) / expected.norm(dim=1).mean()


@dataclass(frozen=True)
class Tolerance:
    """For another library's arithmetic."""

    median_error: float | None = None
    """Of a network that rounds its activations. One of them can tip onto the next level, and that spreads."""

    @classmethod
    def of_rounding(cls, network: nn.Module, images: Tensor, expected: Tensor) -> Self:
        """5%, or half as much again as the network's own outputs move under invisible noise."""
        grey_level = (images.max() - images.min()) / 255
        noise = torch.rand(images.shape, generator=torch.Generator().manual_seed(0)) - 0.5
        return cls(max(0.05, 1.5 * float(_errors(expected, network(images + grey_level * noise)).median())))

    def accepts(self, expected: Tensor, got: Tensor, rounds_more: bool = False) -> bool:
        """A graph that `rounds_more` than training did has a limit, however unsteady the network is."""
        if got.shape != expected.shape or not got.isfinite().all():
            return False
        if self.median_error is None:
            return bool(_errors(expected, got).max() <= 1e-3)
        agreeing = (got.argmax(1) == expected.argmax(1)).float().mean()
        limit = min(self.median_error, _MOST_ADDED_ERROR) if rounds_more else self.median_error
        return bool(_errors(expected, got).median() <= limit and agreeing >= 0.9)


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
