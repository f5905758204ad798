"""`bitmill bench`."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from bitmill.cluster.capacity import this_machine
from bitmill.config.errors import InputError
from bitmill.config.sources import Overrides, expand_path, read_source
from bitmill.deployment.latency import finished_runs, measure
from bitmill.inference.formats.registry import FORMATS, find_engine, format_of
from bitmill.runs.errors import ExportFailed
from bitmill.runs.folder import RunFolder
from bitmill.runs.latency import Conditions
from bitmill.runs.provenance import hardware_name

Pathlike = str | os.PathLike[str]

_LARGEST_BATCH = 4096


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
    for option, value, most, reason in (
        ("--batch", batch, _LARGEST_BATCH, ""),
        ("--threads", threads, this_machine().nodes[0].cpus, ", the number of CPUs here"),
    ):
        if type(value) is not int or not 1 <= value <= most:
            raise InputError(f"must be a whole number from 1 to {most:,}{reason}.", option)
    engine = None if engine is None else find_engine(str(engine))
    subjects = _subjects([files] if isinstance(files, str | os.PathLike) else files)
    conditions = Conditions(hardware_name(), batch, threads, engine)
    if not (rows := measure(subjects, _for_loading(overrides, subjects), conditions)):
        raise ExportFailed("no run could be measured.")
    return rows


def _subjects(places: Iterable[Pathlike]) -> list[str | RunFolder]:
    subjects: list[str | RunFolder] = []
    for place in places:
        path = expand_path(name := os.fspath(place), Path())
        # Path's own tests raise on a long name.
        if name and os.path.isdir(path):  # noqa: PTH112
            subjects += finished_runs(path)
        elif os.path.isfile(path):  # noqa: PTH113
            subjects.append(name)
        else:
            raise InputError(f"there is no file or folder '{name}'.")
    if not subjects:
        raise InputError("name at least one file or run folder.")
    return subjects


def _for_loading(overrides: Overrides, subjects: list[str | RunFolder]) -> Overrides:
    if not isinstance(overrides, Mapping):
        overrides = [overrides] if isinstance(overrides, str) else list(overrides)
    formats = [format_of(expand_path(each, Path())) for each in subjects if isinstance(each, str)]
    is_used = any(kind is None or not kind.is_standalone for kind in formats)
    reasons = {"device": "Latency is measured on the CPU.", "threads": "Use --threads."}
    for each in read_source({}, overrides).overrides:
        if each.target[0] in reasons or not is_used:
            endings = " or ".join(kind.ending for kind in FORMATS if kind.is_standalone)
            reason = reasons.get(each.target[0], f"Runs and {endings} files take no overrides.")
            raise InputError(f"has no effect here. {reason}", ".".join(each.path), each.origin)
    return overrides
