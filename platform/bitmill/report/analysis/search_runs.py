"""Which runs belong to a search, and which of their test scores may be shown."""

import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from bitmill.report.analysis.search_result import SearchResult, settings_by_run
from bitmill.runs.folder import PROBES_ENDING, RunFolder, Summary
from bitmill.runs.launch import launch_of

OFF_THE_LADDER, PROBE = "not on this ladder", "probe run"
"""In place of a setting's name: for a run that an earlier search has left, and one that a setting needed."""

Runs = Mapping[RunFolder, Summary]


def attempts_of(run: Summary) -> list[dict[str, Any]]:
    attempts = run.get("provenance", {}).get("attempts")
    return [each for each in attempts if isinstance(each, dict)] if isinstance(attempts, list) else []


def command_of(attempt: dict[str, Any], verb: str) -> str | None:
    """None unless it was `bitmill VERB`."""
    with suppress(ValueError):
        words = shlex.split(str(attempt.get("command")))
        if (place := words.index(verb)) and PurePath(words[place - 1]).name == "bitmill":
            return shlex.join(["bitmill", *words[place:]])
    return None


def search_of(run: Summary) -> str:
    """The name of the search that started it, if any. Earlier releases kept only the command."""
    if "provenance" not in run:
        return ""
    was_typed = any(command_of(attempt, "minimize") for attempt in attempts_of(run))
    return launch_of(run).search or run["name"].removesuffix(PROBES_ENDING) * was_typed


def _is_probe(folder: RunFolder) -> bool:
    return folder.path.parent.name.endswith(PROBES_ENDING)


def runs_near(home: Path, runs: Runs) -> Runs:
    """Those in a search's folder, and its probe runs, which lie beside that."""
    return {
        folder: run
        for folder, run in runs.items()
        if folder.path.parent == home or (_is_probe(folder) and folder.out / search_of(run) == home)
    }


def settings_of_runs(search: SearchResult, runs: Runs) -> dict[RunFolder, str]:
    """Of those that are its own. A setting's other seeds count, since some train ahead of their step."""
    by_id, names = settings_by_run(search), {}
    by_group = {run.get("group"): by_id[folder.id] for folder, run in runs.items() if folder.id in by_id}
    by_group.pop(None, None)
    for folder, run in runs.items():
        if name := by_id.get(folder.id) or by_group.get(run.get("group")):
            names[folder] = name
        elif search_of(run):
            names[folder] = PROBE if _is_probe(folder) else OFF_THE_LADDER
    return names


def without_test(run: Summary) -> Summary:
    metrics = {name: each for name, each in run.get("metrics", {}).items() if not name.startswith("test/")}
    return run | {"metrics": metrics} if "metrics" in run else run
