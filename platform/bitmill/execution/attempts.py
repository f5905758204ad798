"""One attempt at one run, on whichever host."""

import logging
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import torch

from bitmill.config.yaml_text import to_yaml
from bitmill.execution.signals import SCRATCH_PREFIX
from bitmill.planning.plan import Plan
from bitmill.runs.attempt import Attempt, Superseded
from bitmill.runs.folder import Summary
from bitmill.runs.placement import Placement
from bitmill.training.exchanges.exchange import LocalServer
from bitmill.training.failures import brief, is_lost_contact, record_error
from bitmill.training.group import WorkerGroup
from bitmill.training.job import Job
from bitmill.training.loop import train

Host = Callable[[Job], None]

log = logging.getLogger(__name__)


def train_locally(job: Job) -> None:
    train(job, WorkerGroup(device=torch.device(job.placement.device)), LocalServer())


def execute(
    attempt: Attempt,
    plan: Plan,
    placement: Placement,
    stop_file: Path,
    host: Host,
    dashboard: str | None = None,
) -> Summary:
    """Train as far as this launch gets. The summary's status says how it ended.

    After a lost process or node it starts again, under a new attempt that shuts out any survivors.
    """
    folder, restarts, furthest = attempt.folder, 0, -1
    while True:
        job = Job(plan.experiment, plan.command, attempt, placement, stop_file, plan.until_epoch)
        failure: Exception | None = None
        try:
            _prepare(attempt, plan, stop_file.parent, dashboard)
            host(job)
        except Exception as error:
            failure = error
        except BaseException:
            _conclude(job, plan, None)
            raise
        summary = folder.summary() or plan.blank_summary()
        # The workers record errors of the user's own, which would only happen again.
        is_lost = failure and is_lost_contact(failure) and not folder.error_file.exists()
        if not (failure and is_lost and summary["status"] == "running"):
            return _conclude(job, plan, failure)
        if stop_file.exists():
            return _conclude(job, plan, None)
        restarts, furthest = (
            restarts + 1 if summary["steps"] <= furthest else 1,
            max(furthest, summary["steps"]),
        )
        if restarts > plan.experiment.max_restarts:
            return _conclude(job, plan, failure)
        notice = (
            f"Restart {restarts} of {plan.experiment.max_restarts}, from step {summary['steps']:,}: {failure}"
        )
        try:
            attempt = attempt.renewed()
            attempt.update_summary(notices=[*summary["notices"], notice])
        except (OSError, Superseded) as error:
            return _conclude(replace(job, attempt=attempt), plan, error)


def _conclude(job: Job, plan: Plan, failure: Exception | None) -> Summary:
    """The workers write how they ended, unless they never got that far."""
    folder = job.attempt.folder
    summary = folder.summary() or plan.blank_summary()
    if summary["status"] == "running" or (failure and summary["status"] not in ("finished", "stopped")):
        cause = None
        if failure:
            record_error(job, failure)
            with suppress(OSError):
                cause = folder.error_file.read_text(encoding="utf-8").partition("\n")[0]
            cause = cause or brief(failure, job.experiment)
        summary |= {"status": "failed" if failure else "interrupted", "error": cause}
        with suppress(OSError, Superseded):  # On a full disk, the command can still tell.
            summary = job.attempt.update_summary(**summary)
    folder.progress_file.unlink(missing_ok=True)
    return summary


def _prepare(attempt: Attempt, plan: Plan, scratch: Path, dashboard: str | None) -> None:
    folder = attempt.folder
    folder.error_file.unlink(missing_ok=True)
    for stale in set(folder.path.glob(f"{SCRATCH_PREFIX}*")) - {scratch}:
        shutil.rmtree(stale, ignore_errors=True)
    for plugin in plan.experiment.plugins():
        for name, source in plugin.sources.items():
            attempt.write(folder.path / "plugins" / plugin.role / name, source)
    attempt.write(folder.path / "experiment.yaml", to_yaml(plan.experiment.for_run_folder()).encode())
    summary = plan.blank_summary() | (folder.summary() or {})
    if summary["steps"] and folder.checkpoint_file("last").exists() and not plan.until_epoch:
        log.info("Resuming %s from step %s", summary["id"], f"{summary['steps']:,}")
    attempt.update_summary(**summary | {"status": "running", "error": None, "ray_dashboard": dashboard})
