"""The runs under a folder."""

import os
from pathlib import Path

from bitmill.config.errors import InputError
from bitmill.runs.attempt import is_held
from bitmill.runs.folder import RunFolder, Summary, find_runs


def list_runs(root: Path) -> list[Summary]:
    """Their summaries, by name and then by age. A damaged one spoils only its own entry."""
    if not os.path.isdir(root):  # noqa: PTH112 (Path's raises on a long name)
        raise InputError(f"there is no folder {root}.")
    summaries = map(_summary, find_runs(root.resolve()))
    return sorted(summaries, key=lambda summary: (summary["name"], summary.get("updated", "")))


def _summary(folder: RunFolder) -> Summary:
    try:
        summary, problem = folder.summary(), f"{folder.summary_file} is damaged."
    except (InputError, OSError) as error:
        summary, problem = None, str(error)
    if summary is None:
        names = {"id": folder.path.name, "name": folder.path.parent.name, "run_dir": str(folder.path)}
        return names | {"status": "unreadable", "error": problem}
    if summary["status"] == "running" and not is_held(folder):
        # Read again: it may have ended in between. If not, its process was killed.
        summary = folder.summary() or summary
        return summary | {"status": "interrupted"} if summary["status"] == "running" else summary
    return summary
