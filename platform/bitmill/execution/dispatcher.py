"""Training whatever a search policy proposes, on the one Ray of a command or in its own process."""

import logging
import signal
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Self

import torch

from bitmill.cluster.capacity import this_machine
from bitmill.cluster.environment import token_file
from bitmill.cluster.session import RaySession
from bitmill.exchanges.exchange import LocalServer
from bitmill.exchanges.group import WorkerGroup
from bitmill.execution.attempts import Host
from bitmill.execution.options import LaunchOptions
from bitmill.execution.progress import SweepProgress
from bitmill.execution.queue import RunQueue
from bitmill.execution.signals import StopRequest
from bitmill.execution.trials import TrialRound
from bitmill.log_once import each_message_once
from bitmill.planning.nodes import check_nodes
from bitmill.planning.plan import Plan
from bitmill.runs.errors import Interrupted, RayFailed, RunFailed
from bitmill.runs.files import writing_to
from bitmill.runs.folder import Metrics, Summary
from bitmill.runs.placement import Placement
from bitmill.search.policy import Candidate, FixedRuns, SearchPolicy
from bitmill.training.job import Job
from bitmill.training.loop import train_epochs

if TYPE_CHECKING:
    from bitmill.cluster.tune.callbacks import CallbackSettings, LocalCallbacks

InProcess = tuple[Host, Callable[[Plan], Placement]]
"""How runs train in turn in this process, and how each is placed."""

log = logging.getLogger(__name__)


def _train_locally(job: Job) -> Generator[Metrics, None, None]:
    return train_epochs(job, WorkerGroup(device=torch.device(job.placement.device)), LocalServer())


_LOCAL: InProcess = _train_locally, lambda plan: plan.place(this_machine(), local=True)


class Dispatcher:
    """Ray starts when the first run needs it, and ends with the dispatcher's `with` block.

    Within that block each message is logged once, however many runs are planned and trained.
    """

    def __init__(self, options: LaunchOptions, in_process: InProcess | None = None) -> None:
        self._options, self._in_process = options, _LOCAL if options.local else in_process
        self._queue = RunQueue(FixedRuns([]), SweepProgress(""), options)
        self.stop = StopRequest(lambda: self._queue.stop())
        self._signals, self._ray_exit, self._log_filter = ExitStack(), ExitStack(), ExitStack()
        self._has_signals = options.is_in_trial
        self._ray: RaySession | None = None
        self._checked: SearchPolicy | None = None

    def __enter__(self) -> Self:
        self._log_filter.enter_context(each_message_once())
        return self

    def __exit__(self, *error: object) -> None:
        with self._log_filter, self._signals:
            self._ray_exit.close()

    def end_ray(self) -> None:
        """The next run that needs one starts it again."""
        self._ray_exit.close()
        self._ray = None

    def train_prerequisites(self, plans: list[Plan]) -> None:
        """Those that can be trained before the plans are made again. Raises `RunFailed` or `Interrupted`."""
        needed = {
            each.plan.folder: Candidate(plan, "").of_prerequisite(each)
            for plan in plans
            for each in plan.unfinished_prerequisites()
        }
        if not needed:
            return
        for candidate in needed.values():
            log.info("The %s is trained first.", candidate.label)
        summaries = self.train(FixedRuns(needed.values()), SweepProgress(plans[0].experiment.recipe.metric))
        # The first that failed is the cause of any others.
        ended = [summary for _, summary in self._queue.progress.ended]
        if failed := next((each for each in (*ended, *summaries) if each["status"] == "failed"), None):
            raise RunFailed(failed)
        if self.stop.signal_number:
            raise Interrupted(summaries[0], self.stop.signal_number)

    def train(
        self,
        policy: SearchPolicy,
        progress: SweepProgress,
        max_minutes: float | None = None,
        callbacks: "CallbackSettings | None" = None,
    ) -> list[Summary]:
        """The policy's result, once it proposes nothing more. After a signal, `stop` has its number."""
        self._queue = queue = RunQueue(policy, progress, self._options)
        if not self._has_signals:  # Until now, Ctrl-C had nothing to save.
            self._has_signals = True
            self._signals.enter_context(self.stop.on_signals())
        if self.stop.is_requested:
            queue.stop()
        with closing(queue), self.stop.after(max_minutes):
            try:
                self._drain(callbacks)
            except KeyboardInterrupt:
                if not self.stop.is_requested:
                    self.stop.signal_number = signal.SIGINT
            except RayFailed as error:
                queue.ray_failure = error
            finally:
                if queue.active:  # Their workers must be gone before their locks are freed.
                    self._ray_exit.close()
        return policy.result(queue.outcome)

    def _drain(self, callbacks: "CallbackSettings | None") -> None:
        queue, display = self._queue, self._options.display
        while candidate := queue.next():
            if candidate.config is None:
                with display(candidate.plan.folder):
                    self._train_alone(candidate)
                continue
            with display(queue.progress), ExitStack() as stack:
                listener = None
                if callbacks and self._in_process:
                    from bitmill.cluster.tune.callbacks import LocalCallbacks

                    listener = stack.enter_context(closing(LocalCallbacks(callbacks, log.warning)))
                while trial := queue.next(fits=lambda each: each.config is not None):
                    if self._in_process:
                        self._train_alone(trial, None if trial.is_prerequisite else listener)
                    else:
                        TrialRound(queue, self._connect(trial), trial).train(callbacks)

    def _train_alone(self, candidate: Candidate, listener: "LocalCallbacks | None" = None) -> None:
        if (run := self._queue.start(candidate)) is None:
            return
        if self._in_process:
            host, place = self._in_process
            epochs = run.train(host, place(candidate.plan))
        else:
            ray = self._connect(candidate)
            epochs = run.train(ray.train, candidate.plan.place(ray.capacity), ray.dashboard)
        with closing(epochs):
            for line in (
                listener.follow(run.plan.folder, candidate.config or {}, epochs) if listener else epochs
            ):
                self._queue.report(candidate, line)
        self._queue.end(candidate)

    def _connect(self, candidate: Candidate) -> RaySession:
        """Its nodes are known to be able to train the policy's runs. Its output goes beside the candidate."""
        is_alone, folder = candidate.config is None, candidate.plan.folder.path
        with writing_to(log_folder := folder if is_alone else folder.parent):
            (log_folder / "ray.log").touch()
        if self._ray is None:
            session = RaySession(
                self._options.address,
                log_folder / "ray.log",
                abandon=lambda: self._queue.has_nothing_to_save,
            )
            self._ray = self._ray_exit.enter_context(session)
            if session.dashboard:
                token = f" (token in {token_file(session.folder)})" if session.folder else ""
                log.info("Ray's dashboard: http://%s%s", session.dashboard, token)
        self._ray.log_to(log_folder / "ray.log")
        if self._options.address and self._checked is not self._queue.policy:
            check_nodes(self._ray, self._queue.policy.plans, log_folder)
            self._checked = self._queue.policy
        return self._ray
