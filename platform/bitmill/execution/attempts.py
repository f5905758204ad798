"""The attempts at one run: the only place that prepares its folder, restarts it and records how it ended."""

import logging
import shlex
import shutil
import sys
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from bitmill.config.yaml_text import to_yaml
from bitmill.experiment.failures import brief, is_lost_contact, record_error
from bitmill.inference.onnx_import.model import OnnxModel
from bitmill.planning.plan import Plan
from bitmill.runs.attempt import Superseded, claim
from bitmill.runs.folder import Metrics, Summary
from bitmill.runs.launch import Launch, current_launch, launch_of
from bitmill.runs.placement import Placement
from bitmill.training.job import SCRATCH_PREFIX, Job, StopStatus
from bitmill.weights.pretrained import keep_published

Host = Callable[[Job], Iterable[Metrics]]
"""Trains a job. It may yield the run's epochs as it goes."""

log = logging.getLogger(__name__)


class ActiveRun:
    """A run whose lock this process holds, until `close`."""

    def __init__(
        self,
        plan: Plan,
        until_epoch: int | None = None,
        waits_for_lock: bool = False,
        launch: Launch | None = None,
    ) -> None:
        self._launch = launch or current_launch([])
        self.plan, self._until_epoch, self._lock = plan, until_epoch, ExitStack()
        self._attempt = self._lock.enter_context(claim(plan.folder, waits_for_lock))
        self.summary = plan.folder.finished_summary()
        """How it ended, once it has. Another command may have finished it before we had the lock."""
        self._job: Job | None = None
        self._stop: StopStatus | None = None
        self._restarts, self._furthest_step = 0, -1

    def request_stop(self, status: StopStatus) -> None:
        self._stop = status
        if job := self._job:
            job.request_stop(status)

    def train(
        self, host: Host, placement: Placement, dashboard: str | None = None
    ) -> Generator[Metrics, None, None]:
        """Attempt after attempt, until it has a `summary`."""
        while self.summary is None:
            try:
                yield from host(self.begin(placement, dashboard))
            except Exception as error:
                self.end(error)
            else:
                self.end(None)

    def begin(self, placement: Placement, dashboard: str | None) -> Job:
        """Each call, even one that raises, is to be followed by `end`."""
        attempt, folder, experiment = self._attempt, self.plan.folder, self.plan.experiment
        command = shlex.join([Path(sys.orig_argv[0]).name, *sys.orig_argv[1:]])
        self._job = job = Job(experiment, command, attempt, placement, self._until_epoch)
        folder.error_file.unlink(missing_ok=True)
        self._remove_scratch()
        job.scratch.mkdir()
        job.scratch.chmod(folder.path.stat().st_mode)  # A cluster's workers may run as another user.
        if self._stop:
            job.request_stop(self._stop)
        keep_published(experiment, folder.out)
        for plugin in experiment.plugins():
            for name, source in plugin.sources.items():
                attempt.write(folder.path / "plugins" / plugin.role / name, source)
        if isinstance(experiment.model, OnnxModel):
            attempt.write(folder.path / OnnxModel.copy_name, experiment.model.content().graph)
        attempt.write(folder.path / "experiment.yaml", to_yaml(experiment.for_run_folder()).encode())
        summary = self.plan.blank_summary() | (folder.summary() or {})
        if summary["steps"] and folder.checkpoint_file("last").exists() and not self._until_epoch:
            log.info("Resuming %s from step %s", summary["id"], f"{summary['steps']:,}")
        is_from_copy = folder.path in map(Path.resolve, {each.folder for each in self.plan.origins.values()})
        launch = self._launch.recorded(folder, launch_of(summary) if is_from_copy else None)
        summary["provenance"] = summary["provenance"] | {"launch": launch}
        attempt.update_summary(**summary | {"status": "running", "error": None, "ray_dashboard": dashboard})
        return job

    def end(self, failure: Exception | None) -> None:
        """Sets `summary`, unless the run has lost a process or a node, and is to begin again."""
        summary = self.plan.summary()
        # The workers record errors of the user's own, which would only happen again.
        is_lost = failure and is_lost_contact(failure) and not self.plan.folder.error_file.exists()
        if not is_lost or summary["status"] != "running":
            return self._conclude(failure)
        if self._stop:
            return self._conclude(None)
        self._restarts = self._restarts + 1 if summary["steps"] <= self._furthest_step else 1
        self._furthest_step, most = (
            max(self._furthest_step, summary["steps"]),
            self.plan.experiment.max_restarts,
        )
        if self._restarts > most:
            return self._conclude(failure)
        notice = f"Restart {self._restarts} of {most}, from step {summary['steps']:,}: {failure}"
        try:
            self._attempt = self._attempt.renewed()  # It shuts out any workers that have survived.
            self._attempt.update_summary(notices=[*summary["notices"], notice])
        except (OSError, Superseded) as error:
            self._conclude(error)

    def close(self, failure: Exception | None = None) -> Summary:
        """Frees the run. One that was cut short is recorded as such."""
        with self._lock:
            if self.summary is None and self._job:
                self._conclude(failure)
        return self.summary or self.plan.summary()

    def _conclude(self, failure: Exception | None) -> None:
        """The workers write how they ended, unless they never got that far."""
        folder, summary = self.plan.folder, self.plan.summary()
        if summary["status"] == "running" or (failure and summary["status"] not in ("finished", "stopped")):
            cause = None
            if failure:
                record_error(self._attempt, self.plan.experiment, failure)
                with suppress(OSError):
                    cause = folder.error_file.read_text(encoding="utf-8").partition("\n")[0]
                cause = cause or brief(failure, self.plan.experiment)
            summary |= {"status": "failed" if failure else self._stop or "interrupted", "error": cause}
            with suppress(OSError, Superseded):  # On a full disk, the command can still tell.
                summary = self._attempt.update_summary(**summary)
        folder.progress_file.unlink(missing_ok=True)
        self._remove_scratch()
        self.summary = summary

    def _remove_scratch(self) -> None:
        for scratch in self.plan.folder.path.glob(f"{SCRATCH_PREFIX}*"):
            shutil.rmtree(scratch, ignore_errors=True)
