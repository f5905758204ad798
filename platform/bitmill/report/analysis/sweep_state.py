"""What has become of a sweep's members, including those that have no run folder."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from bitmill.report.analysis.index import Index
from bitmill.report.analysis.names import point_label


@dataclass(frozen=True)
class UnstartedPoint:
    label: str
    shortfall: str
    """Such as "3 not started"."""


def member_statuses(index: Index, home: Path) -> dict[str, str]:
    """By id, of those that have a folder."""
    members = index.sweeps[home].members
    return {
        folder.id: run["status"]
        for folder, run in index.runs.items()
        if folder.id in members and folder.path.parent == home
    }


def eliminated_runs(index: Index, home: Path) -> set[str]:
    """The ids of those that early stopping has ended for good."""
    sweep, statuses = index.sweeps[home], member_statuses(index, home)
    stopped = {run_id for run_id, status in statuses.items() if status == "stopped"}
    if sweep.eliminated is not None:
        return stopped & sweep.eliminated
    # The first release recorded no verdicts, so they are read from how the runs ended.
    firsts = {member["first"] for member in sweep.members.values()}
    ends = {statuses.get(each) for each in firsts}
    is_over = sweep.stops_early and "finished" in ends and ends <= {"finished", "stopped", "failed"}
    return stopped & firsts if is_over else set()


def absent_runs(index: Index, home: Path) -> dict[str, str]:
    """By id, the members without a readable run: `unreadable`, `not started`, or `skipped` for good."""
    sweep, statuses = index.sweeps[home], member_statuses(index, home)
    ended = eliminated_runs(index, home)
    if sweep.stops_early:
        ended |= {run_id for run_id, status in statuses.items() if status == "failed"}
    return {
        run_id: statuses.get(run_id) or ("skipped" if member["first"] in ended else "not started")
        for run_id, member in sweep.members.items()
        if statuses.get(run_id) in (None, "unreadable")
    }


def unstarted_points(index: Index, home: Path, started: set[str]) -> list[UnstartedPoint]:
    """Those of which no run is among the ids `started`."""
    members, states = index.sweeps[home].members, defaultdict[str, Counter[str]](Counter)
    begun = {member["first"] for run_id, member in members.items() if run_id in started}
    for run_id, state in absent_runs(index, home).items():
        if (first := members[run_id]["first"]) not in begun:
            states[first][state] += 1
    return [
        UnstartedPoint(
            point_label(members[first]["point"]) or home.name,
            ", ".join(f"{count} {state}" for state, count in counts.items()),
        )
        for first, counts in states.items()
    ]
