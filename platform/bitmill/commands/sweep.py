"""`bitmill sweep`."""

import logging
import os
import signal
from contextlib import suppress

from bitmill.cluster.session import RayFailed
from bitmill.commands.run import pretrain
from bitmill.config.errors import InputError
from bitmill.config.grid import require_grid
from bitmill.config.sources import ExperimentLike, ExperimentSource, Overrides, read_source
from bitmill.config.yaml_text import to_yaml
from bitmill.execution.dispatcher import train_queue
from bitmill.execution.options import LaunchOptions
from bitmill.execution.progress import ProgressDisplay, SweepProgress, unwatched
from bitmill.execution.queue import Queue
from bitmill.execution.signals import stop_on_signals
from bitmill.planning.plan import Plan, check_host
from bitmill.planning.planner import Planner
from bitmill.report.ranking import rank
from bitmill.runs.attempt import claim
from bitmill.runs.errors import Interrupted
from bitmill.runs.files import replacing
from bitmill.runs.folder import BEST_FILE, RunFolder, Summary
from bitmill.runs.mirror import mirroring
from bitmill.search.sweep_plan import SweepPlan, plan_sweep
from bitmill.search.sweep_policy import SweepCourse

log = logging.getLogger(__name__)


def sweep(
    experiment: ExperimentLike,
    overrides: Overrides = (),
    *,
    out: str | os.PathLike[str] = "runs",
    local: bool = False,
    address: str | None = None,
    mirror: str | None = None,
    watch: ProgressDisplay = unwatched,
) -> list[Summary]:
    """Train every unfinished run of the experiment's sweep. Arguments are as for `run`.

    Returns a summary for each point and seed, the best point first, with that run's place under
    `sweep`. A failed trial does not raise: its status is `failed`.
    """
    source = read_source(experiment, overrides)
    with mirroring(mirror) as copy:
        venue = LaunchOptions(out, local, address, copy, watch)
        planned = _plan(source, venue)
        if copy:
            copy.restore_all(planned.home)
            venue.mirror_prerequisites(planned.plans)
        return _sweep(planned, venue)


def _plan(source: ExperimentSource, venue: LaunchOptions) -> SweepPlan:
    planned = plan_sweep(Planner(source, venue.out, venue.local), require_grid(source))
    if not any(plan.waits_for for plan in planned.plans):
        return planned
    try:
        pretrain(planned.plans, venue)
    except Interrupted as error:
        raise Interrupted([], error.signal_number) from None
    return _plan(source, venue)


def _sweep(planned: SweepPlan, venue: LaunchOptions) -> list[Summary]:
    course, settings = SweepCourse(planned), planned.grid.settings
    left = planned.most_trials - course.finished_count
    if course.finished_count:
        log.info("Runs that are already finished: %d.", course.finished_count)
    queue = Queue(course, SweepProgress(planned.metric, planned.mode, None if planned.rungs else left))
    if left:
        check_host(planned.plans, venue.local, venue.address)
    with stop_on_signals(planned.home) as stop, stop.after(settings.max_minutes):
        course.write_record()
        try:
            train_queue(queue, planned.plans, planned.most_at_once, venue, stop)
        except KeyboardInterrupt:
            if not stop.is_requested:
                stop.signal_number = signal.SIGINT
        except RayFailed as error:
            for plan in course.plans:
                queue.errors.setdefault(plan.folder, str(error))
    summaries = _ranked_summaries(course, queue.errors)
    _write_best(course, summaries)
    if stop.signal_number:
        raise Interrupted(summaries, stop.signal_number)
    return summaries


def _ranked_summaries(course: SweepCourse, errors: dict[RunFolder, str]) -> list[Summary]:
    planned, eliminated, summaries = course.planned, course.eliminated(), []
    for entry in course.entries:
        is_eliminated = entry.plans[0].folder in eliminated
        for plan in entry.plans if course.runs_every_seed(entry) else entry.plans[:1]:
            summary = _outcome(plan, errors.get(plan.folder))
            place = {"point": entry.point, "seed": plan.experiment.seed, "eliminated": is_eliminated}
            summaries.append(summary | {"sweep": place | {"metric": planned.metric, "mode": planned.mode}})
    return [
        summary | {"sweep": summary["sweep"] | {"rank": row.rank}}
        for row in rank(summaries)
        for summary in row.runs
    ]


def _outcome(plan: Plan, error: str | None) -> Summary:
    """The run's summary, corrected if its process was killed before it could say so."""
    summary = plan.folder.summary() or plan.blank_summary()
    if summary["status"] == "finished" or not (error or summary["status"] == "running"):
        return summary
    ending = {"status": "failed" if error else "interrupted", "error": error}
    if summary["status"] == "running":
        with suppress(InputError, OSError), claim(plan.folder) as attempt:  # Unless another launch has it.
            return plan.folder.finished_summary() or attempt.update_summary(**ending)
    return summary | ending


def _write_best(course: SweepCourse, summaries: list[Summary]) -> None:
    file = course.planned.home / BEST_FILE
    if not summaries or summaries[0]["sweep"]["rank"] != 1:
        file.unlink(missing_ok=True)  # An earlier sweep's winner is not this one's.
        return
    best = next(plan for plan in course.plans if plan.folder.id == summaries[0]["id"])
    heading = f"# The sweep's best point by {course.planned.metric}, with its first seed.\n"
    with replacing(file) as stream:
        stream.write((heading + to_yaml(best.experiment.for_run_folder(f"{best.folder.id}/"))).encode())
