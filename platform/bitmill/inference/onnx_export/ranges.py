"""The range to which an intermediate result is best rounded in 8 bits."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from bitmill.config.errors import InputError
from bitmill.inference.onnx_export.assembly import assemble
from bitmill.inference.onnx_export.builder import Builder
from bitmill.inference.onnx_export.graph import Graph
from bitmill.inference.onnx_export.tracing import INPUT_NAME
from bitmill.runs.errors import ExportFailed

Term = tuple[str, str | None]
"""A value, and what is added to it ahead of a ReLU, if anything."""

# Values are counted by their bfloat16 bits, which needs no first pass to find the bins.
_BINS = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(torch.bfloat16).double().numpy()
_CUTS = 2 ** -np.arange(0, 3, 1 / 16)


def measure_ranges(
    builder: Builder, graph: Graph, terms: Sequence[Term], batches: Iterable[Tensor]
) -> dict[Term, tuple[float, float]]:
    """`builder` holds the graph in float."""
    import onnxruntime

    # The ReLU hides how far a term lies below minus the other one, and that is often most of its range.
    outputs = [
        builder.add("Max", name, builder.add("Neg", other)) if other else builder.add("Identity", name)
        for name, other in terms
    ]
    counts = torch.zeros(len(terms), len(_BINS), dtype=torch.long)
    try:
        content = assemble(builder, graph, outputs).SerializeToString()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        for batch in batches:
            for own, values in zip(
                counts, session.run(None, {INPUT_NAME: batch.contiguous().numpy()}), strict=True
            ):
                bins = torch.from_numpy(values).bfloat16().view(torch.int16).flatten().int() + 2**15
                own += bins.bincount(minlength=len(_BINS))
    except InputError:
        raise
    except Exception as error:  # onnxruntime's errors have no common base.
        raise ExportFailed(
            f"onnxruntime cannot run this model: {' '.join(str(error).split())[:400]}"
        ) from error
    return {term: _least_squares_range(own.numpy()) for term, own in zip(terms, counts, strict=True)}


def _least_squares_range(counts: np.ndarray) -> tuple[float, float]:
    """Cutting off a few outliers makes the step finer for all other values."""
    is_seen = (counts > 0) & np.isfinite(_BINS) & (_BINS != 0)
    values, counts = _BINS[is_seen], counts[is_seen]
    lows, highs = values.min(initial=0) * _CUTS[:, None], values.max(initial=0) * _CUTS[:, None]
    below, above = (np.maximum(each, 0) ** 2 @ counts for each in (lows - values, values - highs))
    errors = below[:, None] + above + counts.sum() * ((highs.T - lows) / 255) ** 2 / 12
    low, high = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[low, 0]), float(highs[high, 0])
