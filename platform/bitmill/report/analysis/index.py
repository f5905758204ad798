"""The runs under a folder, kept up to date by rereading only what has changed."""

import copy
import math
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from bitmill.config.errors import InputError
from bitmill.costs import COSTS, MODEL_BYTES
from bitmill.report.analysis.search_result import SearchResult, read_search
from bitmill.report.analysis.search_runs import runs_near, search_of, settings_of_runs, without_test
from bitmill.runs.attempt import is_held
from bitmill.runs.files import read_json
from bitmill.runs.folder import Metrics, RunFolder, Summary, read_lines
from bitmill.runs.launch import Launch
from bitmill.runs.minimize_file import MINIMIZE_FILE, is_searching
from bitmill.runs.sweep_file import SWEEP_FILE, SweepRecord, is_sweeping

ValueT = TypeVar("ValueT")

_STATUSES = ("running", "interrupted", "stopped", "failed", "finished")
_KINDS: dict[str, Any] = {
    **dict.fromkeys(("id", "name", "metric", "group", "scored_on", "validation"), str),
    **dict.fromkeys(("epochs", "planned_epochs", "steps", "seed"), int),
    **dict.fromkeys(("settings", "provenance", "metrics"), dict),
    **dict.fromkeys(("warnings", "notices"), list),
    "best": dict | None,
    "error": str | None,
    MODEL_BYTES.name: int | None,
}


@dataclass(frozen=True)
class Sweep:
    """What a `sweep.json` says."""

    metric: str
    mode: str
    baseline: str | None
    members: dict[str, dict[str, Any]]
    """By id, each with its `point` and `seed`, all `points` that come to it, and its point's `first` run."""
    is_search: bool = False
    """Whether a searcher or early stopping chose which points to finish."""
    stops_early: bool = False
    eliminated: frozenset[str] | None = None
    undrawn_points: int = 0
    """Those that its searcher has yet to suggest."""
    sampled: tuple[str, ...] = ()
    deadline: float | None = None
    launch: Launch | None = None
    is_locked: bool = False
    """Whether its command is at work. That of the first release took no lock."""


def is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e100 and math.isfinite(value)


def _is_sound(summary: Summary) -> bool:
    if summary["status"] not in _STATUSES or not all(
        key in summary and isinstance(summary[key], kind) for key, kind in _KINDS.items()
    ):
        return False
    figures = (figure for cost in COSTS.values() if (figure := cost.of(summary)) is not None)
    return all(map(is_number, (*summary["metrics"].values(), *(summary["best"] or {}).values(), *figures)))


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
        lost = "Without it the baseline, variants and missing seeds are unknown, so the ranking may be wrong."
        return f"{error} {lost}"
    firsts: dict[str, str] = {}
    for each in record.members:
        point = each["point"]
        own = {"point": point, "seed": each["seed"], "first": firsts.setdefault(repr(point), each["id"])}
        members.setdefault(each["id"], own | {"points": []})["points"].append(point)
    is_search = bool(record.rungs or members.keys() & {*record.searched, *record.stopped})
    return Sweep(
        record.metric,
        record.mode,
        record.baseline,
        members,
        is_search,
        stops_early=bool(record.stops_early or record.rungs or members.keys() & record.stopped.keys()),
        eliminated=None if record.eliminated is None else frozenset(record.eliminated),
        undrawn_points=max(0, (record.planned_points or 0) - len({*firsts.values()})),
        sampled=tuple(record.sampled),
        deadline=record.deadline,
        launch=record.launch,
    )


class Index:
    """A damaged file spoils only its own run. Links that lead out of the folder are not followed."""

    def __init__(self, root: Path, may_be_absent: bool = False) -> None:
        is_awaited = may_be_absent and not os.path.lexists(root)
        if not (is_awaited or os.path.isdir(root)):  # noqa: PTH112 (Path's raises on a long name)
            raise InputError(f"there is no folder {root}.")
        self.root = root.resolve()
        self.runs: dict[RunFolder, Summary] = {}
        self.sweeps: dict[Path, Sweep] = {}
        self.searches: dict[Path, SearchResult] = {}
        """Those of `bitmill minimize`."""
        self.problems: list[str] = []
        """With the files of sweeps and searches."""
        self._known: dict[Path, tuple[object, Any]] = {}
        """What each file held, after the stamp that it had then."""
        self.refresh()

    @property
    def state(self) -> tuple[object, ...]:
        """Equal as long as no run, sweep or search has changed."""
        return self.runs, self.sweeps, self.searches, self.problems

    def part(self, folders: Iterable[RunFolder], sweep: Path | None = None) -> "Index":
        """Of only these runs, and at most one sweep. It is not to be refreshed."""
        part = copy.copy(self)
        part.runs, part.searches = {folder: self.runs[folder] for folder in folders}, {}
        part.sweeps = {sweep: self.sweeps[sweep]} if sweep else {}
        return part

    def hiding_tests(self, folders: Iterable[RunFolder]) -> "Index":
        """Without these runs' test scores, unless a sweep has shown them. It is not to be refreshed."""
        hiding = copy.copy(self)
        hiding.runs = self.runs | {
            each: without_test(self.runs[each]) for each in folders if not self.member(each)
        }
        return hiding

    def searched(self, home: Path) -> dict[RunFolder, str]:
        """The runs of the search in this folder, each with its setting."""
        return settings_of_runs(self.searches[home], runs_near(home, self.runs))

    def key(self, path: Path) -> str:
        """How the dashboard's addresses name one of its folders, or the parent of its root."""
        return "/".join(path.parts[len(self.root.parts) :]) or "."

    def refresh(self) -> None:
        self.runs, self.sweeps, self.searches, self.problems = {}, {}, {}, []
        for folder, is_run in self._folders(self.root):
            if is_run:
                self.runs[RunFolder(folder)] = self._summary(RunFolder(folder))
                continue
            sweep, search = self.remembered(folder / SWEEP_FILE, _read_sweep), self._search(folder)
            if isinstance(sweep, Sweep):
                self.sweeps[folder] = replace(sweep, is_locked=is_sweeping(folder))
            if isinstance(search, dict):
                self.searches[folder] = search
            self.problems += [each for each in (sweep, search) if isinstance(each, str)]
        self.runs = self.hiding_tests(self._of_unread_searches()).runs

    def _of_unread_searches(self) -> Iterator[RunFolder]:
        """A search whose file is damaged, has no result yet or lies above the root may be unfinished."""
        for home in {each.path.parent for each in self.runs} - self.searches.keys():
            if os.path.lexists(home / MINIMIZE_FILE):
                yield from (each for each, run in runs_near(home, self.runs).items() if search_of(run))

    def _search(self, home: Path) -> SearchResult | str | None:
        # The lock is asked first, so that a search which ends in between is not taken for dead.
        is_alive = os.path.lexists(file := home / MINIMIZE_FILE) and is_searching(home)
        found = self.remembered(file, read_search)
        if isinstance(found, dict) and found["status"] == "running" and not is_alive:
            found = found.copy()
            found["status"] = "died"
        return found

    def _folders(self, folder: Path) -> Iterator[tuple[Path, bool]]:
        """Each with whether it is a run's. Hidden ones, where `--fresh` puts old runs, are passed over."""
        is_run = all(os.path.lexists(f"{folder}/{name}") for name in ("summary.json", "experiment.yaml"))
        yield folder, is_run
        if not is_run:
            with suppress(OSError), os.scandir(folder) as entries:
                names = (each.name for each in entries if each.is_dir(follow_symlinks=False))
                for name in sorted(name for name in names if name[0] != "."):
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
        if file not in (known := self._known) or known[file][0] != stamp:
            known[file] = stamp, read(file) if self.is_inside(file) else None
        return known[file][1]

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
    """Their summaries, by name and then by age. Those of an unfinished search lack the test."""
    index = Index(root)
    homes = (home for home, search in index.searches.items() if search["status"] != "finished")
    runs = index.hiding_tests(each for home in homes for each in index.searched(home)).runs.values()
    return sorted(runs, key=lambda summary: (summary["name"], str(summary.get("updated"))))
