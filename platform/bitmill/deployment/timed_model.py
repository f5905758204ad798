"""Opening a file or a run as a model to time, in the engine that it would be shipped with."""

import logging
import math
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import torch
from torch import nn

from bitmill import readable
from bitmill.cluster.capacity import this_machine
from bitmill.config.errors import InputError, located, shorten
from bitmill.config.sources import Overrides
from bitmill.data.images import CPU
from bitmill.deployment.exporting import export_weights
from bitmill.inference.formats.registry import format_for
from bitmill.inference.xnor import suits_xnor
from bitmill.runs.folder import RunFolder
from bitmill.weights.reader import StandaloneWeights, read_file, read_weights
from bitmill.weights.trained import Trained, in_engine

_ACTIVATIONS_PER_INPUT = 64
"""A small convolutional network holds about this many numbers at once for each of its input's."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TimedModel:
    name: str
    """Of its file or run folder."""
    engine: str
    bytes: int
    call: Callable[[], object]
    """On a batch of noise. It has been made once, so that its kernels are compiled."""
    layers: dict[str, int] = field(default_factory=dict)
    """Of a run's export, if it says so: how many are `integer_layers`, and how many `float_layers`."""


def open_file(name: str, file: Path, overrides: Overrides, engine: str | None, batch: int) -> TimedModel:
    """`overrides` and `engine` do not apply to a standalone network, which may be any program's."""
    weights = read_file(file)
    if isinstance(weights, StandaloneWeights):
        network: nn.Module = weights.network
        engine, shape = weights.engines[0], weights.network.image_shape(batch)
    else:
        trained = Trained.of(weights, overrides)
        with located(trained.origins):
            asked, data = engine and trained.engine(engine), trained.example_data()
            network, shape = trained.learner(data, CPU, "torch").network, data.image_shape
            engine = asked or (weights.format.timed_in(network) if weights.format else "torch")
            network = in_engine(network, engine)
    return TimedModel(name, engine, file.stat().st_size, _warmed_up(name, network, (batch, *shape)))


def _warmed_up(name: str, network: nn.Module, shape: tuple[int, ...]) -> Callable[[], object]:
    batch, input_bytes = shape[0], 4 * math.prod(shape)
    if _ACTIVATIONS_PER_INPUT * input_bytes > this_machine().nodes[0].memory:
        size = readable.size(input_bytes)
        problem = f"{batch:,} images for {name} take {size}, and their activations may not fit in memory."
        raise InputError(f"{problem} Use fewer.", "--batch")
    call = partial(network, torch.randn(shape, generator=torch.Generator().manual_seed(0)))
    try:
        call()
    except (RuntimeError, MemoryError) as error:
        cause = shorten(" ".join(str(error).split()), 300)
        raise InputError(f"{name} cannot compute a batch of {batch:,}: {cause}") from None
    return call


def open_run(run: RunFolder, engine: str | None, batch: int) -> TimedModel:
    """By way of a temporary export."""
    trained = Trained.of(read_weights(run.path))
    if engine is None:  # Only the XNOR engine is faster than onnxruntime.
        engine = "xnor" if suits_xnor(trained.cpu_learner().network) else "onnxruntime"
    with tempfile.TemporaryDirectory(prefix="bitmill-bench-") as scratch:
        file = Path(scratch, f"model{format_for(engine).ending}")
        result = export_weights(trained.weights, file)
        if result.get("is_fallback"):
            log.warning("%s is timed with layers that could be integers. bitmill export says why.", run.path)
        model = open_file(str(run.path), file, trained.named_plugins(), engine, batch)
    counts: dict[str, int] = {
        key: len(result[key]) for key in ("integer_layers", "float_layers") if key in result
    }
    return replace(model, layers=counts)
