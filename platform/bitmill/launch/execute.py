"""One attempt at one run, on whichever host."""

import logging
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

import torch

from bitmill.cluster.environment import token_file
from bitmill.cluster.session import RaySession
from bitmill.config.yaml_text import to_yaml
from bitmill.launch.plan import Plan
from bitmill.launch.stopping import SCRATCH_PREFIX, StopRequest
from bitmill.runs.attempt import Attempt
from bitmill.runs.folder import RunFolder, Summary
from bitmill.runs.placement import Placement
from bitmill.training.exchanges.exchange import LocalServer
from bitmill.training.failures import record_error
from bitmill.training.group import Group
from bitmill.training.job import Job
from bitmill.training.loop import train

Host = Callable[[Job], None]
Watch = Callable[[Sequence[RunFolder], bool], AbstractContextManager[object]]
"""Shows the progress of these runs for as long as it is entered: as trials, or else epoch by epoch."""

log = logging.getLogger(__name__)


def unwatched(folders: Sequence[RunFolder], as_trials: bool) -> AbstractContextManager[object]:
    return nullcontext()


def train_locally(job: Job) -> None:
    train(job, Group(device=torch.device(job.placement.device)), LocalServer())


@contextmanager
def ray_session(
    address: str | None, log_file: Path, stop: StopRequest, runs: list[RunFolder]
) -> Iterator[RaySession]:
    """A session that a stop request ends as soon as none of the runs has anything to save."""
    with RaySession(address, log_file, abandon=lambda: stop.leaves_nothing_to_save(runs)) as ray:
        if ray.dashboard:
            token = f" (token in {token_file(ray.folder)})" if ray.folder else ""
            log.info("Ray's dashboard: http://%s%s", ray.dashboard, token)
        yield ray


def execute(attempt: Attempt, plan: Plan, placement: Placement, stop_file: Path, host: Host) -> Summary:
    """Train as far as this attempt gets. The summary's status says how it ended."""
    folder = attempt.folder
    job = Job(plan.experiment, plan.command, attempt, placement, stop_file)
    _prepare(attempt, plan, stop_file.parent)
    try:
        host(job)
    except Exception as error:
        record_error(job, error)
    finally:
        # The workers write how they ended, unless they never got that far.
        summary = folder.summary() or {}
        if summary.get("status") == "running":
            failed = folder.error_file.exists()
            cause = folder.error_file.read_text(encoding="utf-8").partition("\n")[0] if failed else None
            summary = attempt.update_summary(status="failed" if failed else "interrupted", error=cause)
        folder.progress_file.unlink(missing_ok=True)
    return summary


def _prepare(attempt: Attempt, plan: Plan, scratch: Path) -> None:
    folder = attempt.folder
    folder.error_file.unlink(missing_ok=True)
    for stale in set(folder.path.glob(f"{SCRATCH_PREFIX}*")) - {scratch}:
        shutil.rmtree(stale, ignore_errors=True)
    for plugin in plan.experiment.plugins():
        for name, source in plugin.sources.items():
            attempt.write(folder.path / "plugins" / plugin.role / name, source)
    attempt.write(folder.path / "experiment.yaml", to_yaml(plan.experiment.for_run_folder()).encode())
    summary = plan.blank_summary() | (folder.summary() or {})
    if summary["steps"] and folder.checkpoint_file("last").exists():
        log.info("Resuming %s from step %s", summary["id"], f"{summary['steps']:,}")
    attempt.update_summary(**summary | {"status": "running", "error": None})
