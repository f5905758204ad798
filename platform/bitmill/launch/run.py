"""`bitmill run`."""

import logging
import os
import signal

from bitmill.cluster.capacity import this_machine
from bitmill.cluster.session import RayFailed
from bitmill.config.sources import ExperimentLike, Overrides, read_source
from bitmill.launch.batch import Batch
from bitmill.launch.execute import Watch, execute, ray_session, train_locally, unwatched
from bitmill.launch.outcomes import Interrupted, RunFailed
from bitmill.launch.plan import Plan, Planner, check_host
from bitmill.launch.probes import after_probes
from bitmill.launch.stopping import stop_on_signals
from bitmill.runs.attempt import Attempt, claim, set_aside
from bitmill.runs.folder import Summary

log = logging.getLogger(__name__)


def run(
    experiment: ExperimentLike,
    overrides: Overrides = (),
    *,
    out: str | os.PathLike[str] = "runs",
    local: bool = False,
    address: str | None = None,
    fresh: bool = False,
    watch: Watch = unwatched,
) -> Summary:
    """Train an experiment, or carry on with it, and return its summary.

    `experiment` is a path, a shipped experiment's name, or a dictionary of settings. `overrides`
    are `key=value` strings or a dictionary with dotted keys.
    Raises `InputError`, `RunFailed` or `Interrupted`.
    """
    source = read_source(experiment, overrides)
    plan = Planner(source, out, local).plan()
    if plan.waits_for:
        pretrain([plan], out, local, address, watch)
        plan = Planner(source, out, local).plan()
    folder = plan.folder
    if not fresh and (summary := folder.finished_summary()):
        log.info("This run is already finished. --fresh trains it again.")
        return summary
    check_host([plan], local, address)
    if fresh and (old := set_aside(folder)):
        log.info("Moved the earlier run to %s", old)

    with claim(folder) as attempt, stop_on_signals(folder.path) as stop:
        try:
            # Another launch may have finished it while we waited for the lock.
            summary = folder.finished_summary() or _train(attempt, plan, Batch(stop, local, address, watch))
        except KeyboardInterrupt:
            summary = folder.summary() or plan.blank_summary()
            raise Interrupted(summary, stop.signal_number or signal.SIGINT) from None
        except RayFailed as error:
            summary = (folder.summary() or plan.blank_summary()) | {"status": "failed", "error": str(error)}
    if summary["status"] == "failed":
        raise RunFailed(summary)
    if stop.signal_number:
        raise Interrupted(summary, stop.signal_number)
    if watch is unwatched:  # Nothing else would show them.
        for warning in summary["warnings"]:
            log.warning("%s", warning)
    return summary


def pretrain(
    plans: list[Plan], out: str | os.PathLike[str], local: bool, address: str | None, watch: Watch
) -> None:
    """Finish the runs that these start from."""
    check_host(plans, local, address)
    for file in dict.fromkeys(plan.waits_for.file for plan in plans if plan.waits_for):
        log.info("%s is trained first, for init_from.", file.name)
        while (summary := run(file, out=out, local=local, address=address, watch=watch))[
            "status"
        ] == "stopped":
            log.info("It has stopped, and goes on, since its weights are needed.")
        if summary["status"] != "finished":
            raise RunFailed(summary | {"error": f"{file.name} did not finish."})
        for warning in summary["warnings"]:
            log.warning("%s: %s", file.name, warning)


def _train(attempt: Attempt, plan: Plan, batch: Batch) -> Summary:
    if not (ready := after_probes([plan], batch)):
        return plan.blank_summary() | {"status": "failed", "error": batch.errors[plan.folder]}
    [plan], stop = ready, batch.stop
    with batch.watch([plan.folder], False):
        if batch.local:
            return execute(attempt, plan, plan.place(this_machine(), local=True), stop.file, train_locally)
        with ray_session(batch.address, plan.folder.path / "ray.log", stop, [plan.folder]) as ray:
            return execute(attempt, plan, plan.place(ray.capacity), stop.file, ray.train)
