"""What the dashboard's page of one run shows."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from bitmill import readable
from bitmill.costs import BYTES_DOWN, BYTES_UP, COSTS
from bitmill.report.analysis.index import Index
from bitmill.report.analysis.ranking import score
from bitmill.report.analysis.sweep_state import eliminated_runs
from bitmill.report.dashboard.run_command import advice_for
from bitmill.report.dashboard.run_pictures import run_pictures
from bitmill.report.dashboard.run_scores import run_scores
from bitmill.report.render.charts import run_traffic
from bitmill.report.render.cost_notes import describe_labels
from bitmill.report.render.source_scores import describe_source
from bitmill.runs.details_file import DETAILS_FILE, read_details
from bitmill.runs.folder import RunFolder, Summary, describe_machine, has_exchanged
from bitmill.runs.used_settings import used_settings

_TAIL_BYTES, _TAIL_LINES = 16_000, 40
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_BYTE_COUNTS = {
    BYTES_UP.name: "Sent by users",
    BYTES_DOWN.name: "Received by users",
    "bytes/dense": "Sent, as float32",
    "bytes/ratio": "Compression ratio",
}


def run_page(index: Index, folder: RunFolder, shows_test: bool) -> dict[str, Any]:
    run, shared_log = index.runs[folder], folder.path.with_name("ray.log")
    logs = [folder.error_file, folder.path / "ray.log"]
    logs += [shared_log] if shared_log.is_relative_to(index.root) else []
    log = next((file for file in logs if index.is_inside(file)), None)
    page = {"path": str(folder.path), "log": log and {"name": log.name, "text": _tail(log)}}
    if run["status"] == "unreadable":
        return page
    layers, machine = run.get("layers"), None
    with suppress(KeyError, TypeError, AttributeError):
        machine = describe_machine(run["provenance"]["hardware"])
    file = folder.path / DETAILS_FILE
    details = index.remembered(file, read_details) if run["status"] == "finished" else None
    advice = advice_for(folder, run, _is_eliminated(index, folder))
    return (
        page
        | run_scores(index, folder, shows_test)
        | {
            "advice": advice and advice.sentence,
            "command": advice and advice.command,
            "machine": machine,
            "source": describe_source(run, shows_test),
            "labels": describe_labels(run),
            "settings": [
                [key, readable.setting(each)]
                for key, each in used_settings(run).items()
                if each not in (None, {}, [])
            ],
            "layers": [str(each) for each in layers] if isinstance(layers, list) else [],
            "bytes": [
                [title, readable.metric(name, value)]
                for name, title in _BYTE_COUNTS.items()
                if has_exchanged(run) and (value := score(run, name)) is not None
            ],
            "measured": _measured(run, folder),
            "traffic": run_traffic(index, folder),
            "pictures": run_pictures(run, details or {}),
        }
    )


def _is_eliminated(index: Index, folder: RunFolder) -> bool:
    home = folder.path.parent
    return home in index.sweeps and folder.id in eliminated_runs(index, home)


def _measured(run: Summary, folder: RunFolder) -> list[dict[str, Any]]:
    """The costs that depend on the machine, which are no columns of the table of runs."""
    return [
        {"title": cost.title.lower(), "text": readable.amount(name, figure)}
        | {"notes": cost.notes([run], cost.conditions(run), folder.path)}
        for name, cost in COSTS.items()
        if cost.hardware and (figure := cost.of(run)) is not None
    ]


def _tail(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            stream.seek(max(0, stream.seek(0, os.SEEK_END) - _TAIL_BYTES))
            lines = stream.read().decode(errors="replace").splitlines()
    except OSError as error:
        return f"It cannot be read: {error.strerror}."
    return _COLOUR_CODE.sub("", "\n".join(lines[-_TAIL_LINES:]))
