"""The runs under a folder, kept up to date by rereading only what has changed."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from bitmill.config.errors import InputError
from bitmill.runs.attempt import is_held
from bitmill.runs.files import read_json
from bitmill.runs.folder import Metrics, RunFolder, Summary, read_lines
from bitmill.runs.sweep_file import SWEEP_FILE, SweepRecord

ValueT = TypeVar("ValueT")

_STATUSES = ("running", "interrupted", "stopped", "failed", "finished")
_KINDS: dict[str, Any] = {
    **dict.fromkeys(("id", "name", "metric", "group", "scored_on", "validation"), str),
    **dict.fromkeys(("epochs", "planned_epochs", "steps", "seed"), int),
    **dict.fromkeys(("settings", "provenance", "metrics"), dict),
    **dict.fromkeys(("warnings", "notices"), list),
    "best": dict | None,
    "error": str | None,
    "model_bytes": int | None,
}


@dataclass(frozen=True)
class Sweep:
    """What a `sweep.json` says."""

    metric: str
    mode: str
    baseline: str | None
    members: dict[str, dict[str, Any]]
    """By id, each with its `point`, `seed` and `variants`, and all the `points` that come to it."""
    is_search: bool = False
    """Whether a searcher or early stopping chose which points to finish."""


def is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e100 and math.isfinite(value)


def _is_sound(summary: Summary) -> bool:
    if summary["status"] not in _STATUSES or not all(
        key in summary and isinstance(summary[key], kind) for key, kind in _KINDS.items()
    ):
        return False
    return all(map(is_number, (*summary["metrics"].values(), *(summary["best"] or {}).values())))


def _read_summary(folder: RunFolder) -> Summary:
    try:
        summary, problem = folder.summary(), f"{folder.summary_file} is damaged."
    except (InputError, OSError) as error:
        summary, problem = None, str(error)
    return summary if summary and _is_sound(summary) else _unreadable(folder, problem)


def _unreadable(folder: RunFolder, problem: str) -> Summary:
    names = {"id": folder.id, "name": folder.path.parent.name, "run_dir": str(folder.path)}
    return names | {"status": "unreadable", "error": problem}


def _read_numbers(file: Path) -> list[Metrics]:
    lines = ({key: each for key, each in line.items() if is_number(each)} for line in read_lines(file))
    return [line for line in lines if "epoch" in line]


def _read_sweep(file: Path) -> Sweep | str:
    """Or what is wrong with it."""
    try:
        record, members = SweepRecord.parse(read_json(file), file), dict[str, dict[str, Any]]()
    except (InputError, OSError) as error:
        return str(error)
    for each in record.members:
        point = each["point"]
        member = members.setdefault(each["id"], {"point": point, "seed": each["seed"], "variants": []})
        member.setdefault("points", []).append(point)
        member["variants"] += [str(point["variant"])] if "variant" in point else []
    is_search = bool(record.rungs or members.keys() & {*record.searched, *record.stopped})
    return Sweep(record.metric, record.mode, record.baseline, members, is_search)


class Index:
    """A damaged file spoils only its own run. Links that lead out of the folder are not followed."""

    def __init__(self, root: Path) -> None:
        if not os.path.isdir(root):  # noqa: PTH112 (Path's raises on a long name)
            raise InputError(f"there is no folder {root}.")
        self.root = root.resolve()
        self.runs: dict[RunFolder, Summary] = {}
        self.sweeps: dict[Path, Sweep] = {}
        self.sweep_problems: list[str] = []
        self.reads = 0
        """How many files it has read."""
        self._known: dict[Path, tuple[object, Any]] = {}
        self.refresh()

    def refresh(self) -> None:
        runs, sweeps, problems = {}, {}, []
        for folder, is_run in self._folders(self.root):
            if is_run:
                runs[RunFolder(folder)] = self._summary(RunFolder(folder))
            elif isinstance(sweep := self.remembered(folder / SWEEP_FILE, _read_sweep), Sweep):
                sweeps[folder] = sweep
            elif sweep:
                problems.append(sweep)
        self.runs, self.sweeps, self.sweep_problems = runs, sweeps, problems

    def _folders(self, folder: Path) -> Iterator[tuple[Path, bool]]:
        """Each with whether it is a run's. Hidden ones, where `--fresh` puts old runs, are passed over."""
        is_run = all(os.path.lexists(f"{folder}/{name}") for name in ("summary.json", "experiment.yaml"))
        yield folder, is_run
        if not is_run:
            with suppress(OSError), os.scandir(folder) as entries:
                names = [
                    each.name
                    for each in entries
                    if each.is_dir(follow_symlinks=False) and each.name[0] != "."
                ]
                for name in sorted(names):
                    yield from self._folders(folder / name)

    def _summary(self, folder: RunFolder) -> Summary:
        def read() -> Summary:
            summary = self.remembered(folder.summary_file, lambda _: _read_summary(folder))
            return summary or _unreadable(folder, f"{folder.summary_file} is no file inside {self.root}.")

        if (summary := read())["status"] != "running" or is_held(folder):
            return summary
        summary = read()  # Again, since it may have ended in between. If not, its process was killed.
        return summary | {"status": "died"} if summary["status"] == "running" else summary

    def is_inside(self, file: Path) -> bool:
        """Of a file in one of its folders."""
        return os.path.isfile(file) and (not file.is_symlink() or file.resolve().is_relative_to(self.root))  # noqa: PTH113

    def remembered(self, file: Path, read: Callable[[Path], ValueT]) -> ValueT | None:
        try:
            status = file.stat()
        except OSError:
            return None
        stamp = status.st_ino, status.st_size, status.st_mtime_ns
        if file not in self._known or self._known[file][0] != stamp:
            self._known[file] = stamp, read(file) if self.is_inside(file) else None
            self.reads += 1
        return self._known[file][1]

    def lines(self, folder: RunFolder) -> list[Metrics]:
        return self.remembered(folder.metrics_file, _read_numbers) or []

    def validations(self, folder: RunFolder) -> list[Metrics]:
        """Its lines and those within epochs, in the order of their steps."""
        lines = [*(self.remembered(folder.mid_epoch_file, _read_numbers) or []), *self.lines(folder)]
        by_step = {line["step"]: line for line in lines if "step" in line}
        return [by_step[step] for step in sorted(by_step)]

    def member(self, folder: RunFolder) -> dict[str, Any] | None:
        """Its point and seed in the latest sweep of its name."""
        sweep = self.sweeps.get(folder.path.parent)
        return sweep.members.get(folder.id) if sweep else None


def list_runs(root: Path) -> list[Summary]:
    """Their summaries, by name and then by age."""
    return sorted(
        Index(root).runs.values(), key=lambda summary: (summary["name"], str(summary.get("updated")))
    )
