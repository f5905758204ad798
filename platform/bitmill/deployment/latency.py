"""Measuring the latency of files and runs, side by side."""

import logging
import math
import statistics
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import torch
from torch import nn

from bitmill import readable
from bitmill.cluster.capacity import this_machine
from bitmill.config.errors import InputError, located, shorten
from bitmill.config.sources import Overrides, expand_path
from bitmill.data.images import CPU
from bitmill.data.seeding import borrowed_globals
from bitmill.deployment.exporting import export_weights
from bitmill.inference.formats.registry import PACKED, format_for
from bitmill.inference.timing import time_in_turns
from bitmill.report.analysis.index import Index
from bitmill.runs.attempt import attempts_under, claim, is_held
from bitmill.runs.errors import ExportFailed
from bitmill.runs.folder import RunFolder
from bitmill.runs.latency import MILLISECONDS, Conditions
from bitmill.runs.provenance import now
from bitmill.training.evaluation import percentile
from bitmill.weights.reader import StandaloneWeights, read_file, read_weights
from bitmill.weights.trained import Trained, in_engine

_ACTIVATIONS_PER_INPUT = 64
"""A small convolutional network holds about this many numbers at once for each of its input's."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _TimedModel:
    name: str
    """Of its file or run folder."""
    engine: str
    bytes: int
    call: Callable[[], object]
    """On a batch of noise. It has been made once, so that its kernels are compiled."""
    layers: dict[str, int] = field(default_factory=dict)
    """Of a run's export, if it says so: how many are `integer_layers`, and how many `float_layers`."""


def _open_file(name: str, file: Path, overrides: Overrides, engine: str | None, batch: int) -> _TimedModel:
    """`overrides` and `engine` do not apply to a standalone network, which may be any program's."""
    weights = read_file(file)
    if isinstance(weights, StandaloneWeights) and weights.format:
        network: nn.Module = weights.network
        engine, shape = weights.format.timed_in(network), weights.network.image_shape(batch)
    else:
        trained = Trained.of(weights, overrides)
        with located(trained.origins):
            asked, data = engine and trained.engine(engine), trained.example_data()
            network, shape = trained.learner(data, CPU, "torch").network, data.image_shape
            engine = asked or (weights.format.timed_in(network) if weights.format else "torch")
            network = in_engine(network, engine)
    return _TimedModel(name, engine, file.stat().st_size, _warmed_up(name, network, (batch, *shape)))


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


def _open_run(run: RunFolder, engine: str | None, batch: int) -> _TimedModel:
    """By way of a temporary export."""
    trained = Trained.of(read_weights(run.path))
    if engine is None:  # Only the XNOR engine is faster than onnxruntime.
        engine = "xnor" if PACKED.timed_in(trained.cpu_learner().network) == "xnor" else "onnxruntime"
    with tempfile.TemporaryDirectory(prefix="bitmill-bench-") as scratch:
        file = Path(scratch, f"model{format_for(engine).ending}")
        result = export_weights(trained.weights, file)
        if result.get("is_fallback"):
            log.warning("%s is timed with layers that could be integers. bitmill export says why.", run.path)
        model = _open_file(str(run.path), file, trained.named_plugins(), engine, batch)
    counts: dict[str, int] = {
        key: len(result[key]) for key in ("integer_layers", "float_layers") if key in result
    }
    return replace(model, layers=counts)


def measure(
    subjects: Sequence[str | RunFolder], overrides: Overrides, conditions: Conditions, needs_one_of: int = 0
) -> list[dict[str, Any]]:
    """Files are named as typed. Gives up if none of the first `needs_one_of` subjects can be opened."""
    runs = [each for each in subjects if isinstance(each, RunFolder)]
    (watch := _TrainingWatch(runs)).verify()
    # Files are opened first, so that a bad one is refused before the slow exports.
    order = sorted(range(len(subjects)), key=lambda place: isinstance(subjects[place], RunFolder))
    rows: dict[int, dict[str, Any]] = {}
    opened: dict[int, _TimedModel] = {}
    if runs:
        log.info("Exporting %s, to measure latency.", readable.count(len(runs), "run"))
    with borrowed_globals(conditions.threads), torch.no_grad():
        most_memory = _memory_limit()
        for count, place in enumerate(order, 1):
            if found := _open(subjects[place], overrides, conditions):
                opened[place] = found
            if count == needs_one_of and not (opened or rows):
                return []
            is_full = count < len(order) and psutil.Process().memory_info().rss > most_memory
            if opened and (is_full or count == len(order)):
                if is_full:
                    log.warning("The models do not all fit in memory, so they are measured in groups.")
                watch.verify()
                rows |= zip(opened, _rows(list(opened.values()), conditions), strict=True)
                opened, most_memory = {}, _memory_limit()
    watch.verify()
    shared = {"requested_engine": conditions.requested_engine, "measured": now()}
    for place, row in rows.items():
        if isinstance(run := subjects[place], RunFolder):
            _record(run, {key: each for key, each in row.items() if key != "file"} | shared)
    return [rows[place] for place in sorted(rows)]


def _memory_limit() -> float:
    """What this process has now, and half of what is free."""
    own = psutil.Process().memory_info().rss
    return own + min(psutil.virtual_memory().available, this_machine().nodes[0].memory - own) / 2


def _open(subject: str | RunFolder, overrides: Overrides, conditions: Conditions) -> _TimedModel | None:
    """None for a run that cannot be exported."""
    engine, batch = conditions.requested_engine, conditions.batch
    if isinstance(subject, str):
        return _open_file(subject, expand_path(subject, Path()), overrides, engine, batch)
    try:
        return _open_run(subject, engine, batch)
    except (ExportFailed, InputError) as error:
        key = error.key if isinstance(error, InputError) else ""
        if key == "--batch":
            raise
        # What precedes these options is the temporary file's name.
        cause = str(error).partition(f"{key}: ")[2] if key in ("-o", "--engine") else error
        log.warning("%s is not measured: %s", subject.path, cause)
        return None


def _rows(models: list[_TimedModel], conditions: Conditions) -> list[dict[str, Any]]:
    timings, was_busy = time_in_turns([model.call for model in models])
    return [
        {
            "file": model.name,
            "engine": model.engine,
            "bytes": model.bytes,
            MILLISECONDS: statistics.median(milliseconds),
            "latency_p95_ms": percentile(milliseconds, 0.95),
            "calls": len(milliseconds),
            "batch": conditions.batch,
            "threads": conditions.threads,
            "hardware": conditions.hardware,
            "busy": was_busy,
        }
        | model.layers
        for model, milliseconds in zip(models, timings, strict=True)
    ]


def finished_runs(folder: Path) -> list[RunFolder]:
    """At or below a folder. Raises if there are none."""
    runs = Index(folder).runs
    _TrainingWatch(runs).verify()
    finished = [run for run, summary in runs.items() if summary["status"] == "finished"]
    if not finished:
        raise InputError(f"{folder} holds no finished run. To measure files, name each one.")
    if unfinished := len(runs) - len(finished):
        log.info("Passed over in %s: %s.", folder, readable.count(unfinished, "unfinished run"))
    return finished


class _TrainingWatch:
    """Notices a training, now or since it was made, in the out folders of some runs."""

    def __init__(self, runs: Iterable[RunFolder]) -> None:
        self._outs = {run.path.parent.parent for run in runs}
        self._attempts = self._current_attempts()

    def _current_attempts(self) -> dict[RunFolder, object]:
        return {run: token for out in self._outs for run, token in attempts_under(out).items()}

    def verify(self) -> None:
        for run, token in self._current_attempts().items():
            if (is_training := is_held(run)) or token != self._attempts.get(run):
                when = "is being trained" if is_training else "was trained during the measurement"
                raise InputError(
                    f"{run.path} {when}, which would make latencies too high, so none was recorded. "
                    "Repeat the command once the training has ended."
                )


def _record(run: RunFolder, record: dict[str, Any]) -> None:
    """In its summary, which the next command with a mirror uploads again."""
    try:
        if run.finished_summary() is None:  # Claiming it would create its folder again.
            raise InputError("it was moved during the measurement.")
        with claim(run) as attempt:
            attempt.update_summary(latency=record)
    except (InputError, OSError) as error:
        cause = str(error).removesuffix(" Choose another --out.")
        log.warning("The latency of %s is not recorded: %s", run.path, cause)
