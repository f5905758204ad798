"""`bitmill run`."""

import logging
import os
import signal
from collections.abc import Iterator
from dataclasses import replace

from bitmill.cluster.capacity import this_machine
from bitmill.cluster.session import RayFailed
from bitmill.config.sources import ExperimentLike, ExperimentSource, Overrides, read_source
from bitmill.execution.attempts import execute, train_locally
from bitmill.execution.dispatcher import train_queue
from bitmill.execution.options import LaunchOptions
from bitmill.execution.progress import ProgressDisplay, SweepProgress, unwatched
from bitmill.execution.queue import Course, Queue
from bitmill.execution.signals import StopRequest, stop_on_signals
from bitmill.planning.plan import Plan, check_host
from bitmill.planning.planner import Planner
from bitmill.planning.probes import informed
from bitmill.runs.attempt import Attempt, claim, set_aside
from bitmill.runs.errors import Interrupted, RunFailed
from bitmill.runs.folder import Summary
from bitmill.runs.mirror import mirroring

_MOST_USERS_LOOKED_FOR = 64

log = logging.getLogger(__name__)


def run(
    experiment: ExperimentLike,
    overrides: Overrides = (),
    *,
    out: str | os.PathLike[str] = "runs",
    local: bool = False,
    address: str | None = None,
    mirror: str | None = None,
    fresh: bool = False,
    watch: ProgressDisplay = unwatched,
) -> Summary:
    """Train an experiment, or carry on with it, and return its summary.

    `experiment` is a path, a shipped experiment's name, or a dictionary of settings. `overrides`
    are `key=value` strings or a dictionary with dotted keys.
    Raises `InputError`, `RunFailed`, `MirrorFailed` or `Interrupted`.
    """
    source = read_source(experiment, overrides)
    with mirroring(mirror) as copy:
        summary = _run(source, LaunchOptions(out, local, address, copy, watch), fresh)
    if watch is unwatched:  # Nothing else would show them.
        for sentence in (*summary["notices"], *summary["warnings"]):
            log.warning("%s", sentence)
    return summary


def _run(source: ExperimentSource, venue: LaunchOptions, fresh: bool = False) -> Summary:
    plan = Planner(source, venue.out, venue.local).plan()
    if plan.waits_for:
        pretrain([plan], venue)
        plan = Planner(source, venue.out, venue.local).plan()
    folder = plan.folder
    if fresh:
        check_host([plan], venue.local, venue.address)
        if old := set_aside(folder):
            log.info("Moved the earlier run to %s", old)
    if venue.mirror:
        (venue.mirror.set_aside if fresh else venue.mirror.restore)(folder)
        venue.mirror_prerequisites([plan])
    if summary := folder.finished_summary():
        venue.follow(folder)
        log.info("This run is already finished. --fresh trains it again.")
        return summary
    check_host([plan], venue.local, venue.address)
    _mention_run_with_other_users(plan)

    with claim(folder) as attempt, stop_on_signals(folder.path) as stop:
        venue.follow(folder)
        try:
            # Another launch may have finished it while we waited for the lock.
            summary = folder.finished_summary() or _train(attempt, plan, venue, stop)
        except KeyboardInterrupt:
            summary = folder.summary() or plan.blank_summary()
            raise Interrupted(summary, stop.signal_number or signal.SIGINT) from None
        except RayFailed as error:
            summary = (folder.summary() or plan.blank_summary()) | {"status": "failed", "error": str(error)}
    if summary["status"] == "failed":
        raise RunFailed(summary)
    if stop.signal_number:
        raise Interrupted(summary, stop.signal_number)
    return summary


def _mention_run_with_other_users(plan: Plan) -> None:
    """Users default to workers, so changing only `workers` starts a new run, which may be a surprise."""
    if plan.folder.path.exists() or "exchange.users" in plan.origins:
        return
    for users in range(1, _MOST_USERS_LOOKED_FOR + 1):
        other = replace(
            plan,
            experiment=plan.experiment.model_copy(
                update={"exchange": plan.experiment.exchange.with_defaults(users)}
            ),
        )
        if (summary := other.folder.summary()) and summary["status"] != "finished":
            log.warning(
                "This is a new run. To continue %s on these workers, add exchange.users=%d.",
                summary["id"],
                users,
            )


def pretrain(plans: list[Plan], venue: LaunchOptions) -> None:
    """Finish the runs that these start from."""
    check_host(plans, venue.local, venue.address)
    for file in dict.fromkeys(plan.waits_for.file for plan in plans if plan.waits_for):
        log.info("%s is trained first, for init_from.", file.name)
        while (summary := _run(read_source(file), venue))["status"] == "stopped":
            log.info("It has stopped, and goes on, since its weights are needed.")
        if summary["status"] != "finished":
            raise RunFailed(summary | {"error": f"{file.name} did not finish."})


class _OneRun(Course):
    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def wanted(self) -> Iterator[Plan]:
        yield self._plan

    def label(self, plan: Plan) -> str:
        return plan.experiment.name

    def ended(self, plan: Plan, has_failed: bool) -> None:
        """The queue's errors say all."""


def _train(attempt: Attempt, plan: Plan, venue: LaunchOptions, stop: StopRequest) -> Summary:
    queue = Queue(_OneRun(plan), SweepProgress(plan.experiment.recipe.metric), probes_only=True)
    if informed(plan) is None:
        log.info("%d probe runs come first.", len(plan.probes))
        train_queue(queue, [plan], len(plan.probes), venue, stop)
        if stop.is_requested:
            raise KeyboardInterrupt
    if (ready := informed(plan)) is None:
        cause = queue.errors.get(plan.folder, "its probe runs did not finish.")
        return plan.blank_summary() | {"status": "failed", "error": cause}
    folder = plan.folder
    with venue.watch(folder):
        if venue.local:
            return execute(attempt, ready, plan.place(this_machine(), local=True), stop.file, train_locally)
        with venue.ray(
            [plan],
            folder.path / "ray.log",
            stop.file.parent,
            lambda: stop.leaves_nothing_to_save([folder]),
            will_train=True,
        ) as ray:
            return execute(attempt, ready, plan.place(ray.capacity), stop.file, ray.train, ray.dashboard)
