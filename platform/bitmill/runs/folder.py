"""A run's folder, `<out>/<name>/<id>/`, and reading what is in it."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

from bitmill.config.errors import InputError
from bitmill.runs.files import read_json

FORMAT = 1
"""The version of run folders and their checkpoints."""
PROBES_ENDING = "-probes"
"""Of the name under which an experiment's probe runs lie."""

Status: TypeAlias = Literal["running", "interrupted", "stopped", "failed", "finished"]
Summary: TypeAlias = dict[str, Any]
Metrics: TypeAlias = dict[str, float]

_SUMMARY_KEYS = {"id", "name", "status", "epochs", "planned_epochs", "steps", "metric", "metrics", "best"}


def has_exchanged(summary: Summary) -> bool:
    """One process alone sends nothing, although it counts its gradients."""
    settings, last = summary["settings"], summary["metrics"]
    is_alone = (settings.get("exchange"), settings.get("exchange.users")) == ("allreduce", 1)
    return "exchange" in settings and not is_alone and bool(last.get("bytes/up") or last.get("bytes/down"))


def target_of(run: Summary) -> dict[str, float]:
    """By validation metric. It is empty without one."""
    target = run.get("settings", {}).get("target")
    is_sound = isinstance(target, dict) and all(type(each) in (int, float) for each in target.values())
    return target if is_sound else {}


def machine_of(run: Summary) -> str | None:
    """What its times were measured on, unless that varied."""
    try:
        machines = {describe_machine(each["hardware"]) for each in run["provenance"]["attempts"]}
    except (KeyError, TypeError, AttributeError):
        return None
    return machines.pop() if len(machines) == 1 else None


def describe_machine(hardware: dict[str, Any]) -> str:
    chip, threads = hardware.get("gpu") or hardware["processor"], hardware["threads"]
    return f"{chip}, {hardware['workers']} x {threads} threads, {hardware['concurrency']} at a time"


def of_average(metric: str) -> str:
    """The name of a validation metric when it is measured on the moving average."""
    return metric.replace("val/", "val_ema/")


def run_id(identity: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:12]


def require_known_format(content: dict[str, Any], path: Path) -> None:
    if content.get("format") != FORMAT:
        found = content.get("format")
        raise InputError(
            f"{path} has format {found}, and this bitmill reads format {FORMAT}. Upgrade bitmill."
        )


def read_lines(file: Path) -> list[Metrics]:
    """Of JSON lines, up to any that a crash cut short."""
    lines: list[Metrics] = []
    with suppress(OSError, ValueError, RecursionError):
        for text in file.read_bytes().splitlines():
            if not isinstance(line := json.loads(text), dict):
                break
            lines.append(line)
    return lines


@dataclass(frozen=True)
class _File:
    """An attribute that is the path of this file in a run's folder."""

    name: str

    def __get__(self, folder: "RunFolder", kind: type) -> Path:
        return folder.path / self.name


@dataclass(frozen=True)
class RunFolder:
    path: Path

    summary_file = _File("summary.json")
    metrics_file = _File("metrics.jsonl")
    mid_epoch_file = _File("mid_epoch.jsonl")
    correct_file = _File("correct.json")
    progress_file = _File("progress.json")
    error_file = _File("error.txt")
    attempt_file = _File("attempt.json")
    lock_file = _File(".lock")

    @property
    def id(self) -> str:
        return self.path.name

    @property
    def out(self) -> Path:
        return self.path.parents[1]

    def checkpoint_file(self, which: str) -> Path:
        return self.path / "checkpoints" / f"{which}.pt"

    def summary(self) -> Summary | None:
        """None if there is no readable one."""
        summary = read_json(self.summary_file)
        if summary is None or "format" not in summary:
            return None
        require_known_format(summary, self.summary_file)
        if not summary.keys() >= _SUMMARY_KEYS:
            return None
        return summary | {"run_dir": str(self.path)}  # The folder may have been moved.

    def finished_summary(self) -> Summary | None:
        summary = self.summary()
        return summary if summary and summary["status"] == "finished" else None

    def metrics(self) -> list[Metrics]:
        """A line for each epoch."""
        return read_lines(self.metrics_file)

    def curve(self) -> list[Metrics]:
        """Its lines. A finished run's last one also has `test/*`, `best/*` and `model_bytes`."""
        lines, summary = self.metrics(), self.finished_summary()
        if summary and lines and lines[-1].get("epoch") == summary["epochs"]:
            best = {
                key: each for key, each in (summary["best"] or {}).items() if key.startswith(("val", "epoch"))
            }
            lines[-1] |= summary["metrics"] | {f"best/{key}": each for key, each in best.items()}
            lines[-1]["model_bytes"] = summary["model_bytes"]
        return lines

    def progress(self) -> dict[str, Any] | None:
        """What the training loop last said, while it is at work."""
        return read_json(self.progress_file)


def find_runs(root: Path) -> Iterator[RunFolder]:
    """The run folders at or below `root`. Hidden folders, where `--fresh` puts old runs, are passed over."""
    for folder, subfolders, files in os.walk(root):
        if "summary.json" in files and "experiment.yaml" in files:
            subfolders.clear()
            yield RunFolder(Path(folder))
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
