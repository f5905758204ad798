"""What the dashboard's pages show."""

import os
import re
import threading
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from bitmill.report import charts, formats
from bitmill.report.comparison import compare_groups
from bitmill.report.groups import describe_machine, find_groups
from bitmill.report.index import Index, is_number
from bitmill.report.label_costs import describe_labels
from bitmill.report.labels import point_label
from bitmill.report.page import section_data, unreadable_runs
from bitmill.report.ranking import score
from bitmill.runs.files import read_json
from bitmill.runs.folder import LABELS, LATENCY, RunFolder, Summary
from bitmill.runs.latency import conditions_of, latency_record

_TAIL_BYTES, _TAIL_LINES = 16_000, 40
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_COLUMNS = {"labels": LABELS, "sent": "bytes/up", "model": "model_bytes", "time": "seconds"}
_BYTE_COUNTS = {
    "bytes/up": "Sent by users",
    "bytes/down": "Received by users",
    "bytes/dense": "Sent, as float32",
    "bytes/ratio": "Compression ratio",
    "model_bytes": "Exported model",
}


class NotFound(KeyError):
    pass


class _Snapshot:
    """What follows from the runs as they are now. It is made anew when any of them changes."""

    def __init__(self, index: Index) -> None:
        self.index, self.state = index, (index.runs, index.sweeps, index.sweep_problems)
        self.folders = {folder.path.relative_to(index.root).as_posix(): folder for folder in index.runs}

    @cached_property
    def labels(self) -> dict[str, str]:
        return {group.id: group.label for group in find_groups(self.index)}

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        index, rows = self.index, []
        for key, folder in self.folders.items():
            run = index.runs[folder]
            row = {
                "key": key,
                "id": run["id"],
                "name": run["name"],
                "status": run["status"],
                "error": run["error"],
            }
            rows.append(
                row | ({"label": run["name"]} if run["status"] == "unreadable" else self._details(run))
            )
        for home, sweep in index.sweeps.items():
            for run_id, member in sweep.members.items():
                if RunFolder(home / run_id) not in index.runs:
                    label = point_label(member["point"]) or home.name
                    rows.append(
                        {
                            "id": run_id,
                            "name": home.name,
                            "status": "pending",
                            "label": label,
                            "seed": member["seed"],
                        }
                    )
        return rows

    def _details(self, run: Summary) -> dict[str, Any]:
        metric = run["metric"]
        columns = {"val": metric, "test": f"test/{metric.partition('/')[2]}"} | _COLUMNS
        values = {column: score(run, name) for column, name in columns.items()}
        return {
            "label": self.labels.get(run["group"], run["name"]),
            **{key: run[key] for key in ("seed", "epochs", "planned_epochs", "metric")},
            "done": 1 if run["status"] == "finished" else run["epochs"] / max(1, run["planned_epochs"]),
            "warnings": [str(each) for each in run["warnings"]],
            "values": values,
            "texts": {column: formats.metric(columns[column], value) for column, value in values.items()},
        }


class Live:
    """Its methods are the dashboard's routes. A run's key is looked up, and never used as a path."""

    def __init__(self, root: Path, tensorboard_port: int | None = None) -> None:
        self.index, self.tensorboard_port, self.lock = Index(root), tensorboard_port, threading.Lock()
        self._snapshot = _Snapshot(self.index)

    def _current(self) -> _Snapshot:
        self.index.refresh()
        if self._snapshot.state != (self.index.runs, self.index.sweeps, self.index.sweep_problems):
            self._snapshot = _Snapshot(self.index)
        return self._snapshot

    def runs(self) -> dict[str, Any]:
        snapshot = self._current()
        rows = [self._with_progress(row) for row in snapshot.rows]
        addresses = (
            run.get("ray_dashboard") for run in self.index.runs.values() if run["status"] == "running"
        )
        return {
            "folder": str(self.index.root),
            "rows": rows,
            "ray": next((each for each in addresses if isinstance(each, str)), None),
            "tensorboard_port": self.tensorboard_port,
        }

    def _with_progress(self, row: dict[str, Any]) -> dict[str, Any]:
        if row["status"] != "running":
            return row
        with suppress(OSError, KeyError, TypeError, ZeroDivisionError):
            progress = (
                self.index.remembered(self._snapshot.folders[row["key"]].progress_file, read_json) or {}
            )
            done, left = progress["step"] / progress["steps"], progress.get("seconds_left")
            row = row | ({"done": done} if is_number(done) else {})
            if left is not None and is_number(left):
                row |= {
                    "values": row["values"] | {"left": left},
                    "texts": row["texts"] | {"left": formats.duration(left)},
                }
        return row

    def curves(self, keys: list[str], metric: str) -> dict[str, Any]:
        folders = self._snapshot.folders
        lines = {key: self.index.lines(folders[key]) for key in keys if key in folders}
        names = {name for own in lines.values() for line in own[-1:] for name in line}
        found = {key: charts.series(own, metric) for key, own in lines.items()}
        return {
            "metrics": sorted(names - {"epoch", "step"}),
            "colours": charts.COLOURS,
            "curves": {key: {"x": list(each), "y": list(each.values())} for key, each in found.items()},
        }

    def comparison(self, baseline: str | None) -> dict[str, Any]:
        self._current()
        sections = [section_data(self.index, each) for each in compare_groups(self.index, baseline)]
        return {"sections": sections, "unreadable": unreadable_runs(self.index)}

    def run(self, key: str) -> dict[str, Any]:
        snapshot = self._current()
        if (folder := snapshot.folders.get(key)) is None:
            raise NotFound(key)
        run, row = self.index.runs[folder], next(row for row in snapshot.rows if row.get("key") == key)
        shared_log = folder.path.with_name("ray.log")
        logs = [
            folder.error_file,
            folder.path / "ray.log",
            *([shared_log] if shared_log.is_relative_to(self.index.root) else []),
        ]
        log = next((file for file in logs if self.index.is_inside(file)), None)
        page = self._with_progress(row) | {
            "path": str(folder.path),
            "log": log and {"name": log.name, "text": _tail(log)},
        }
        if run["status"] == "unreadable":
            return page
        layers, machine = run.get("layers"), None
        with suppress(KeyError, TypeError, AttributeError):
            machine = describe_machine(run["provenance"]["hardware"])
        return page | {
            "notices": [str(each) for each in run["notices"]],
            "best_epoch": (run["best"] or {}).get("epoch"),
            "machine": machine,
            "labels": describe_labels(run),
            "settings": [
                [key, formats.setting(value)] for key, value in run["settings"].items() if value is not None
            ],
            "layers": [str(each) for each in layers] if isinstance(layers, list) else [],
            "bytes": [
                [title, formats.metric(name, value)]
                for name, title in _BYTE_COUNTS.items()
                if (value := score(run, name)) is not None
            ],
            "latency": _latency(run),
        }


def _latency(run: Summary) -> dict[str, str] | None:
    """It is no column of the table of runs, which would sort latencies from unlike machines together."""
    if (record := latency_record(run)) is None:
        return None
    conditions = f"Latency in {record['engine']}, at {conditions_of(run)}"
    return {"text": f"{formats.metric(LATENCY, record[LATENCY])} ms", "conditions": conditions}


def _tail(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            stream.seek(max(0, stream.seek(0, os.SEEK_END) - _TAIL_BYTES))
            lines = stream.read().decode(errors="replace").splitlines()
    except OSError as error:
        return f"It cannot be read: {error.strerror}."
    return _COLOUR_CODE.sub("", "\n".join(lines[-_TAIL_LINES:]))
