"""How far a run or a study has come, and the command that continues it."""

import statistics
import time
from collections import Counter
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from bitmill import readable
from bitmill.report.analysis.index import Index, is_number
from bitmill.report.analysis.search_result import is_about_file
from bitmill.report.analysis.search_runs import attempts_of, command_of
from bitmill.report.analysis.studies import Study
from bitmill.report.analysis.sweep_state import absent_runs, eliminated_runs, member_statuses
from bitmill.report.dashboard.run_command import Advice, study_command
from bitmill.runs.files import read_json
from bitmill.runs.folder import RunFolder, Summary

_ENDED = ("finished", "failed", "stopped early")


class Pace(NamedTuple):
    done: float
    """The share of its steps."""
    seconds_left: float | None


def pace_of(index: Index, folder: RunFolder) -> Pace:
    run, left = index.runs[folder], None
    done = 1 if run["status"] == "finished" else run.get("epochs", 0) / max(1, run.get("planned_epochs", 1))
    if run["status"] == "running":
        with suppress(OSError, KeyError, TypeError, ZeroDivisionError):
            progress = index.remembered(folder.progress_file, read_json) or {}
            share, left = progress["step"] / progress["steps"], progress.get("seconds_left")
            done = share if is_number(share) else done
    return Pace(done, left if is_number(left) else None)


def _advice(study: Study) -> Advice:
    """How to continue it."""
    if launch := study.search.get("launch") if study.search else study.sweep and study.sweep.launch:
        command, sentence = study_command(launch, study.home), "To continue it:"
    else:  # Earlier releases kept only each run's command line, and not where it was typed.
        attempts = [each for run in study.index.runs.values() for each in attempts_of(run)]
        latest = max(attempts, key=lambda each: str(each.get("started")), default={})
        command = command_of(latest, "minimize" if study.search else "sweep")
        sentence = "To continue it, repeat its command in the folder where it was started:"
    otherwise = "To continue it, repeat the command or the call that started it."
    return Advice(sentence if command else otherwise, command)


def member_states(study: Study) -> dict[str, str]:
    """By id, the status of each of a sweep's members, as its pages show it."""
    index, home = study.index, study.home
    if study.sweep is None:
        return {}
    states = member_statuses(index, home)
    is_live = study.sweep.is_locked or "running" in states.values()
    absent = absent_runs(index, home).items()
    states |= {each: "pending" if is_live and state == "not started" else state for each, state in absent}
    return states | dict.fromkeys(eliminated_runs(index, home), "stopped early")


def _wall_seconds(run: Summary) -> float | None:
    """With its start and its test, where one attempt did all."""
    with suppress(KeyError, TypeError, ValueError):
        [attempt] = attempts_of(run)
        lasted = datetime.fromisoformat(run["updated"]) - datetime.fromisoformat(attempt["started"])
        return max(lasted.total_seconds(), run["metrics"]["seconds"])
    return run["metrics"].get("seconds")


def _paces(study: Study) -> list[Pace]:
    running = (folder for folder, run in study.index.runs.items() if run["status"] == "running")
    return [pace_of(study.index, folder) for folder in running]


def _seconds_left(study: Study, waiting: int) -> float | None:
    """If the runs that wait take as long as those before them, with as many side by side as now."""
    runs = study.index.runs
    paces = _paces(study)
    lengths = [each for run in runs.values() if run["status"] == "finished" and (each := _wall_seconds(run))]
    lengths = lengths or [left / (1 - done) for done, left in paces if left and done < 1]
    if not lengths:
        return None
    usual = statistics.fmean(lengths)
    lefts = [usual * (1 - done) if left is None else left for done, left in paces]
    return max([(sum(lefts) + waiting * usual) / max(1, len(paces)), *lefts])


def study_progress(study: Study) -> dict[str, Any]:
    sweep, search = study.sweep, study.search
    runs = {each: study.index.runs[each] for each in study.ladder_runs} if search else study.index.runs
    in_all = search["estimated_seconds"] if search and is_about_file(search) else None
    counts = Counter(member_states(study).values() if sweep else (run["status"] for run in runs.values()))
    is_running, ended = "running" in counts, sum(counts[each] for each in _ENDED)
    total = counts.total() - counts["skipped"]
    if search:
        status: str = search["status"]
        total = max(total, search.get("usual_runs", 0)) if status != "finished" else total
    else:
        if sweep:
            is_running |= sweep.is_locked
            points = len({member["first"] for member in sweep.members.values()})
            total += sweep.undrawn_points * max(1, len(sweep.members) // max(1, points))
        status = "running" if is_running else "finished" if ended == total else "unfinished"
        status = "failed" if total and counts["failed"] == total else status
    waiting = total - ended - counts["running"] if sweep or search else 0
    # A rounded copy takes seconds and a student minutes, so the runs so far say nothing of the rest.
    left = _seconds_left(study, waiting) if status == "running" and in_all is None else None
    if left is not None and sweep and sweep.deadline:
        left = min(left, max(0, sweep.deadline - time.time()))
    how = "up to about" if sweep and sweep.stops_early else "about"
    advice = _advice(study) if study.kind != "runs" and status not in ("running", "finished") else Advice("")
    return {
        "key": study.key,
        "name": study.name,
        "kind": study.kind,
        "status": status,
        "counts": dict(counts),
        "ended": ended,
        "total": total,
        "done": (ended + sum(each.done for each in _paces(study))) / max(1, total),
        "left": f"{how} {readable.duration(left)}" if left else None,
        "in_all": readable.duration(in_all) if in_all and status == "running" else None,
        "baseline": sweep and sweep.baseline,
        "updated": max((str(run.get("updated", "")) for run in study.index.runs.values()), default=""),
        "advice": advice.sentence,
        "command": advice.command,
    }
