"""`bitmill bench`."""

import logging
import os
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import torch

from bitmill import readable
from bitmill.cluster.capacity import this_machine
from bitmill.commands.bench_models import ON_CPU, TimedModel, open_file, open_run
from bitmill.commands.bench_runs import TrainingWatch, finished_runs, record_latency
from bitmill.config.errors import InputError, suggest
from bitmill.config.sources import Overrides, expand_path, read_source
from bitmill.data.seeding import borrowed_globals
from bitmill.inference.onnx_session import is_onnx
from bitmill.inference.timing import time_in_turns
from bitmill.runs.errors import ExportFailed
from bitmill.runs.folder import LATENCY, RunFolder
from bitmill.runs.latency import Conditions
from bitmill.runs.provenance import hardware_name, now
from bitmill.training.evaluation import percentile

Pathlike = str | os.PathLike[str]

_ENGINES = ("torch", "onnxruntime", "xnor")
_LARGEST_BATCH = 4096

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _File:
    name: str
    """As it was typed."""
    path: Path


def bench(
    files: Pathlike | Iterable[Pathlike],
    overrides: Overrides = (),
    *,
    batch: int = 1,
    threads: int = 1,
    engine: str | None = None,
) -> list[dict[str, Any]]:
    """Measure the latency of models on this machine's CPU, side by side and in turns.

    Args:
        files: Exported files, checkpoints, any program's ONNX files, run folders or folders of runs. Each
            finished run is exported to a temporary file, and its result is recorded in its summary.
        overrides: `model=file.py:function`, if the files need a plug-in. Not for ONNX files or runs.
        batch: The number of images in one call.
        threads: The number of threads that each engine may use.
        engine: `torch` or `xnor`, for all but ONNX files, or `onnxruntime` for runs. By default, runs and
            packed files use the XNOR engine if it suits them. Other runs use onnxruntime, and other
            files torch.

    Returns:
        A row for each file or run, in the order given: `file`, `engine`, `bytes`, the median `latency_ms` and
        the `latency_p95_ms` of one call on the whole batch, the number of `calls`, `batch`, `threads`,
        `hardware`, and whether other programs kept the machine `busy`. A run that cannot be exported is
        named in a warning, and has no row.

    Raises:
        InputError: A file cannot be read or run, or runs are named while others in their out folder train.
        ExportFailed: Only runs were named, and none could be measured.

    Example:
        >>> run = bitmill.run("quickstart", {"epochs": 1}, local=True)["run_dir"]
        >>> _ = bitmill.export(run, "model.safetensors")
        >>> [(row["file"], row["engine"]) for row in bitmill.bench(["model.safetensors"])]
        [('model.safetensors', 'torch')]
    """
    _check_options(batch, threads, engine)
    subjects = _subjects([files] if isinstance(files, str | os.PathLike) else files)
    conditions = Conditions(hardware_name(), batch, threads, engine)
    if not (rows := _measure(subjects, _for_loading(overrides, subjects), conditions)):
        raise ExportFailed("no run could be measured.")
    return rows


def bench_runs(unmeasured: list[RunFolder], others: list[RunFolder]) -> list[dict[str, Any]]:
    """Measure and record them all, unless none of `unmeasured` can be exported, which would add nothing."""
    return _measure([*unmeasured, *others], (), Conditions(hardware_name()), needs_one_of=len(unmeasured))


def _check_options(batch: int, threads: int, engine: str | None) -> None:
    cpus = this_machine().nodes[0].cpus
    for option, value, most, reason in (
        ("--batch", batch, _LARGEST_BATCH, ""),
        ("--threads", threads, cpus, ", the number of CPUs here"),
    ):
        if type(value) is not int or not 1 <= value <= most:
            raise InputError(f"must be a whole number from 1 to {most:,}{reason}.", option)
    if engine is not None and engine not in _ENGINES:
        raise InputError(f"there is no engine '{engine}'. {suggest(str(engine), _ENGINES)}", "--engine")


def _subjects(places: Iterable[Pathlike]) -> list[_File | RunFolder]:
    subjects: list[_File | RunFolder] = []
    for place in places:
        path = expand_path(name := os.fspath(place), Path())
        # Path's own tests raise on a long name.
        if name and os.path.isdir(path):  # noqa: PTH112
            subjects += finished_runs(path)
        elif os.path.isfile(path):  # noqa: PTH113
            subjects.append(_File(name, path))
        else:
            raise InputError(f"there is no file or folder '{name}'.")
    if not subjects:
        raise InputError("name at least one file or run folder.")
    return subjects


def _for_loading(overrides: Overrides, subjects: list[_File | RunFolder]) -> Overrides:
    if not isinstance(overrides, Mapping):
        overrides = [overrides] if isinstance(overrides, str) else list(overrides)
    is_used = any(isinstance(each, _File) and not is_onnx(each.path) for each in subjects)
    reasons = {"device": "Latency is measured on the CPU.", "threads": "Use --threads."}
    for each in read_source({}, overrides).overrides:
        if each.target[0] in reasons or not is_used:
            reason = reasons.get(each.target[0], "Runs and ONNX files take no overrides.")
            raise InputError(f"has no effect here. {reason}", ".".join(each.path), each.origin)
    return {**overrides, **ON_CPU} if isinstance(overrides, Mapping) else [*overrides, "device=cpu"]


def _measure(
    subjects: Sequence[_File | RunFolder], overrides: Overrides, conditions: Conditions, needs_one_of: int = 0
) -> list[dict[str, Any]]:
    """Gives up if none of the first `needs_one_of` subjects can be opened."""
    runs = [each for each in subjects if isinstance(each, RunFolder)]
    (watch := TrainingWatch(runs)).verify()
    # Files are opened first, so that a bad one is refused before the slow exports.
    order = sorted(range(len(subjects)), key=lambda place: isinstance(subjects[place], RunFolder))
    rows: dict[int, dict[str, Any]] = {}
    opened: dict[int, tuple[TimedModel, Callable[[], object]]] = {}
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
            record_latency(run, {key: each for key, each in row.items() if key != "file"} | shared)
    return [rows[place] for place in sorted(rows)]


def _memory_limit() -> float:
    """What this process has now, and half of what is free."""
    own = psutil.Process().memory_info().rss
    return own + min(psutil.virtual_memory().available, this_machine().nodes[0].memory - own) / 2


def _open(
    subject: _File | RunFolder, overrides: Overrides, conditions: Conditions
) -> tuple[TimedModel, Callable[[], object]] | None:
    """None for a run that cannot be exported."""
    engine, batch = conditions.requested_engine, conditions.batch
    if isinstance(subject, _File):
        model = open_file(subject.name, subject.path, overrides, engine, batch)
        return model, model.warmed_up(batch)
    try:
        model = open_run(subject, engine, batch)
        return model, model.warmed_up(batch)
    except (ExportFailed, InputError) as error:
        key = error.key if isinstance(error, InputError) else ""
        if key == "--batch":
            raise
        # What precedes these options is the temporary file's name.
        cause = str(error).partition(f"{key}: ")[2] if key in ("-o", "--engine") else error
        log.warning("%s is not measured: %s", subject.path, cause)
        return None


def _rows(
    opened: list[tuple[TimedModel, Callable[[], object]]], conditions: Conditions
) -> list[dict[str, Any]]:
    timings = time_in_turns([call for _, call in opened])
    if timings.was_busy:
        log.warning(
            "Other programs kept %.1f CPUs busy, so these latencies may be too high. "
            "Measure again when the machine is idle.",
            timings.other_cpus,
        )
    return [
        {
            "file": model.name,
            "engine": model.engine,
            "bytes": model.bytes,
            LATENCY: statistics.median(milliseconds),
            "latency_p95_ms": percentile(milliseconds, 0.95),
            "calls": len(milliseconds),
            "batch": conditions.batch,
            "threads": conditions.threads,
            "hardware": conditions.hardware,
            "busy": timings.was_busy,
        }
        | model.layers
        for (model, _), milliseconds in zip(opened, timings.milliseconds, strict=True)
    ]
