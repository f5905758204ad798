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
from bitmill.commands.export import export
from bitmill.commands.predict import load
from bitmill.config.errors import InputError, shorten
from bitmill.config.sources import Overrides
from bitmill.inference.onnx_session import OnnxNetwork, is_onnx
from bitmill.inference.xnor import suits_xnor
from bitmill.lowbit.packed import is_safetensors
from bitmill.runs.folder import RunFolder
from bitmill.weights.trained import open_trained

ON_CPU = {"device": "cpu"}

_ACTIVATIONS_PER_INPUT = 64
"""A small convolutional network holds about this many numbers at once for each of its input's."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TimedModel:
    name: str
    """Of its file or run folder."""
    engine: str
    bytes: int
    network: nn.Module
    input_shape: tuple[int, ...]
    layers: dict[str, int] = field(default_factory=dict)
    """Of a run's ONNX file: how many are `integer_layers`, and how many `float_layers`."""

    def warmed_up(self, batch: int) -> Callable[[], object]:
        """A call on a batch of noise. It has been made once, so that its kernels are compiled."""
        noise = torch.randn(batch, *self.input_shape, generator=torch.Generator().manual_seed(0))
        try:
            self.network(noise)
        except (RuntimeError, MemoryError) as error:
            cause = shorten(" ".join(str(error).split()), 300)
            raise InputError(f"{self.name} cannot compute a batch of {batch:,}: {cause}") from None
        return partial(self.network, noise)


def open_file(name: str, file: Path, overrides: Overrides, engine: str | None, batch: int) -> TimedModel:
    """`overrides` and `engine` do not apply to ONNX."""
    if is_onnx(file):
        model = _open_onnx(name, file, batch)
    else:
        loaded = load(file, overrides, engine=engine)
        if engine is None and is_safetensors(file) and suits_xnor(loaded.network):
            loaded = load(file, overrides, engine="xnor")
        model = TimedModel(name, loaded.engine, file.stat().st_size, loaded.network, loaded.input_shape)
    input_bytes = 4 * batch * math.prod(model.input_shape)
    if _ACTIVATIONS_PER_INPUT * input_bytes > this_machine().nodes[0].memory:
        size = readable.size(input_bytes)
        problem = f"{batch:,} images for {name} take {size}, and their activations may not fit in memory."
        raise InputError(f"{problem} Use fewer.", "--batch")
    return model


def _open_onnx(name: str, file: Path, batch: int) -> TimedModel:
    network = OnnxNetwork(file)
    if network.batch_size not in (None, batch):
        raise InputError(f"{name} only takes batches of {network.batch_size}, not of {batch}.", "--batch")
    shape = tuple(size for size in network.input_shape if size is not None)
    if len(shape) < len(network.input_shape):
        raise InputError(f"{name} does not fix the size of its images. Export it with a fixed size.")
    return TimedModel(name, "onnxruntime", file.stat().st_size, network, shape)


def open_run(run: RunFolder, engine: str | None, batch: int) -> TimedModel:
    """By way of a temporary export: packed if it suits the XNOR engine, and else as ONNX."""
    if engine is None:
        engine = "xnor" if suits_xnor(load(run.path, ON_CPU).network) else "onnxruntime"
    # An exported file runs no plug-in unless it is named.
    plugins = open_trained(run.path, (), needs_data=False).experiment.model.plugins()
    named = {plugin.role: plugin.reference for plugin in plugins}
    with tempfile.TemporaryDirectory(prefix="bitmill-bench-") as scratch:
        file = Path(scratch, "model.onnx" if engine == "onnxruntime" else "model.safetensors")
        result = export(run.path, file)
        if result.get("is_fallback"):
            log.warning("%s is timed with layers that could be integers. bitmill export says why.", run.path)
        model = open_file(str(run.path), file, named | ON_CPU, engine, batch)
    counts: dict[str, int] = {
        key: len(result[key]) for key in ("integer_layers", "float_layers") if key in result
    }
    return replace(model, layers=counts)
