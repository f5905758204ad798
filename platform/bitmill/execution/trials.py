"""The command's end of a Tuner: which run each trial trains, and what becomes of it."""

import logging
import pickle
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from bitmill.cluster.session import RaySession, TrialRequest, job_file
from bitmill.config.errors import InputError
from bitmill.execution.attempts import ActiveRun
from bitmill.execution.queue import RunQueue
from bitmill.runs.folder import Metrics
from bitmill.search.policy import Candidate
from bitmill.training.job import SCRATCH_PREFIX

if TYPE_CHECKING:
    from bitmill.cluster.tune.callbacks import CallbackSettings

log = logging.getLogger(__name__)


class TrialRound:
    """Trials of one shape, so that none holds CPUs that another's workers wait for."""

    def __init__(self, queue: RunQueue, ray: RaySession, first: Candidate) -> None:
        self._queue, self._ray, self._home = queue, ray, first.plan.folder.path.parent
        self._placement = first.plan.place(ray.capacity, first.at_once)
        self._trials: dict[str, tuple[Candidate, ActiveRun]] = {}
        self._restarting: list[tuple[Candidate, ActiveRun]] = []
        self._mistake: InputError | None = None

    def train(self, callbacks: "CallbackSettings | None") -> None:
        with tempfile.TemporaryDirectory(
            prefix=SCRATCH_PREFIX, dir=self._home, ignore_cleanup_errors=True
        ) as name:
            self._scratch = Path(name)
            self._scratch.chmod(self._home.stat().st_mode)  # A cluster's workers may run as another user.
            try:
                self._ray.tune(self, self._placement, self._scratch, callbacks)
            finally:
                if self._mistake:
                    raise self._mistake

    @contextmanager
    def _stopping_on_mistakes(self) -> Iterator[None]:
        """A searcher or scheduler that fails ends the command, once the trials have checkpointed."""
        try:
            yield
        except InputError as error:
            self._mistake = self._mistake or error
            self._queue.stop()

    def _fits(self, candidate: Candidate) -> bool:
        is_trial = candidate.config is not None
        return is_trial and candidate.plan.place(self._ray.capacity, candidate.at_once) == self._placement

    def _next_run(self) -> tuple[Candidate, ActiveRun] | None:
        if self._restarting:
            return self._restarting.pop(0)
        while candidate := self._queue.next(self._placement.concurrency, self._fits):
            if run := self._queue.start(candidate):
                return candidate, run
        return None

    def next_trial(self, trial_id: str) -> TrialRequest | None:
        with self._stopping_on_mistakes():
            while trial := self._next_run():
                self._trials[trial_id], (candidate, run) = trial, trial
                try:
                    job = run.begin(self._placement, self._ray.dashboard)
                    job_file(self._scratch, trial_id).write_bytes(
                        pickle.dumps((job, candidate.reports_epochs))
                    )
                except Exception as error:
                    self.end_trial(trial_id, error)
                    continue
                folder, config = candidate.plan.folder, candidate.config or {}
                return TrialRequest(folder.id, config, candidate.reports_epochs, candidate.is_prerequisite)
        return None

    def report(self, trial_id: str, line: Metrics) -> None:
        with self._stopping_on_mistakes():
            self._queue.report(self._trials[trial_id][0], line)

    def end_trial(self, trial_id: str, failure: Exception | None) -> None:
        job_file(self._scratch, trial_id).unlink(missing_ok=True)
        candidate, run = trial = self._trials.pop(trial_id)
        run.end(failure)
        if run.summary is None:
            log.warning(
                "%s (%s) goes on from its last checkpoint: %s", run.plan.folder.id, candidate.label, failure
            )
            self._restarting.append(trial)
        else:
            with self._stopping_on_mistakes():
                self._queue.end(candidate)

    def warn(self, text: str) -> None:
        log.warning("%s", text)
