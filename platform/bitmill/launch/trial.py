"""One run of a sweep, in the process that hosts it."""

from pathlib import Path
from typing import Any

from bitmill.launch.execute import Host, execute
from bitmill.launch.plan import Plan
from bitmill.runs.attempt import claim
from bitmill.runs.placement import Placement
from bitmill.training.job import Job


def run_trial(plan: Plan, placement: Placement, stop_file: Path, host: Host) -> dict[str, Any]:
    """Returns what Tune is told. A failure in training is written to the run folder, not raised."""
    if stop_file.exists():
        return {"status": "interrupted"}
    with claim(plan.folder) as attempt:
        summary = plan.folder.finished_summary() or execute(attempt, plan, placement, stop_file, host)
    return {"status": summary["status"]} | summary["metrics"]


def train_under_tune(job: Job) -> None:
    from bitmill.cluster import train  # Only a trial's process needs Ray Train.

    (train.train_in_trial if job.placement.workers == 1 else train.fit)(job)
