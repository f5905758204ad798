"""Training a queue's runs: as Ray Tune's trials, or in turn."""

import pickle
from functools import partial
from pathlib import Path
from typing import Any

from bitmill.cluster.capacity import this_machine
from bitmill.cluster.session import RaySession, TrialEnd
from bitmill.config.errors import InputError
from bitmill.execution.attempts import Host, execute, train_locally
from bitmill.execution.options import LaunchOptions
from bitmill.execution.queue import Queue
from bitmill.execution.signals import StopRequest
from bitmill.planning.plan import Plan
from bitmill.runs.attempt import claim
from bitmill.runs.placement import Placement
from bitmill.training.job import Job


def train_queue(
    queue: Queue, plans: list[Plan], at_once: int, venue: LaunchOptions, stop: StopRequest
) -> None:
    """`plans` are like those to come. `at_once` counts finished runs too, so that threads, and bits, stay."""
    if stop.is_requested or (first := queue.ready()) is None:
        return
    with venue.watch(queue.board):
        if venue.local:
            return _train_in_turn(queue, venue, stop)
        log_file = first[0].folder.path.with_name("ray.log")
        with venue.ray(
            plans, log_file, stop.file.parent, lambda: stop.leaves_nothing_to_save(queue.board.running)
        ) as ray:
            # One shape at a time, so that no trial holds CPUs that another's workers wait for.
            while not stop.is_requested and (first := queue.ready()):
                _Round(queue, ray, first[0].place(ray.capacity, at_once), at_once, venue, stop).train()


def _train_in_turn(queue: Queue, venue: LaunchOptions, stop: StopRequest) -> None:
    capacity = this_machine()
    while not stop.is_requested and (ready := queue.ready()):
        plan, error = ready[0], None
        queue.start(*ready)
        venue.follow(plan.folder)
        try:
            run_trial(plan, plan.place(capacity, local=True), stop.file, train_locally, None)
        except InputError as refusal:
            error = str(refusal)
        queue.end(plan, error)


class _Round:
    """Answers Tune, which asks for one trial at a time."""

    def __init__(
        self,
        queue: Queue,
        ray: RaySession,
        placement: Placement,
        at_once: int,
        venue: LaunchOptions,
        stop: StopRequest,
    ) -> None:
        self._queue, self._ray, self._placement = queue, ray, placement
        self._at_once, self._venue, self._stop = at_once, venue, stop
        self._running: dict[str, Plan] = {}

    def train(self) -> None:
        self._ray.tune(self._next, self._end, self._placement, self._stop.file.parent)

    def _fits(self, plan: Plan) -> bool:
        return plan.place(self._ray.capacity, self._at_once) == self._placement

    def _next(self, name: str) -> bytes | None:
        if self._stop.is_requested or (ready := self._queue.ready(self._fits)) is None:
            return None
        plan = self._running[name] = ready[0]
        self._queue.start(*ready)
        self._venue.follow(plan.folder)
        arguments = plan, self._placement, self._stop.file, train_under_tune, self._ray.dashboard
        return pickle.dumps(partial(run_trial, *arguments))

    def _end(self, name: str, end: TrialEnd) -> None:
        self._queue.end(self._running.pop(name), end.error, end.is_lost)


def run_trial(
    plan: Plan, placement: Placement, stop_file: Path, host: Host, dashboard: str | None
) -> dict[str, Any]:
    """Returns what Tune is told. A failure in training is written to the run folder, not raised."""
    if stop_file.exists():
        return {"status": "interrupted"}
    with claim(plan.folder, plan.was_lost) as attempt:
        summary = plan.folder.finished_summary() or execute(
            attempt, plan, placement, stop_file, host, dashboard
        )
    return {"status": summary["status"]} | summary["metrics"]


def train_under_tune(job: Job) -> None:
    from bitmill.cluster import train  # Only a trial's process needs Ray Train.

    (train.train_in_trial if job.placement.workers == 1 else train.fit)(job)
