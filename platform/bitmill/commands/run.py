"""`bitmill run`."""

import logging
import os
from dataclasses import replace

from bitmill.config.sources import ExperimentLike, Overrides, read_source
from bitmill.data.tables.page_saves import saves_taken_once
from bitmill.execution.dispatcher import Dispatcher
from bitmill.execution.options import LaunchOptions
from bitmill.execution.progress import ProgressDisplay, SweepProgress, no_display
from bitmill.execution.queue import fetch_prerequisites
from bitmill.log_once import each_message_once
from bitmill.planning.nodes import check_host
from bitmill.planning.plan import Plan
from bitmill.planning.planner import Planner
from bitmill.runs.attempt import set_aside
from bitmill.runs.checkpoints import restore_best
from bitmill.runs.errors import Interrupted, RunFailed
from bitmill.runs.folder import RunFolder, Summary
from bitmill.runs.mirror import mirroring
from bitmill.search.policy import Candidate, FixedRuns

_MOST_USERS_LOOKED_FOR = 64

log = logging.getLogger(__name__)


@each_message_once()
@saves_taken_once()
def run(
    experiment: ExperimentLike,
    overrides: Overrides = (),
    *,
    out: str | os.PathLike[str] = "runs",
    local: bool = False,
    address: str | None = None,
    mirror: str | None = None,
    fresh: bool = False,
    watch: ProgressDisplay = no_display,
) -> Summary:
    """Train one experiment. If its run was stopped it resumes, and if it is finished nothing is trained.

    Args:
        experiment: A YAML file, a run folder, a shipped experiment's name, or a dictionary of settings.
        overrides: Settings that win over the file's, as `["optimizer.lr=0.01"]` or `{"optimizer.lr": 0.01}`.
        out: Where runs are kept. This one goes to `<out>/<name>/<id>/`.
        local: Train in this process, without Ray.
        address: A running Ray, as `HOST:PORT` or `auto`. The default starts a private one.
        mirror: A URL such as `s3://bucket/runs`, where the run is backed up and restored from.
        fresh: Start again. An earlier run with the same settings is moved to `<out>/<name>/.replaced/`.
        watch: Shows progress. The command line passes its own.

    Returns:
        The run's summary, as in its `summary.json`.

    Raises:
        InputError: A setting, a file or the data is wrong, and nothing was trained.
        RunFailed: Training failed. The error's `summary` is the run's.
        MirrorFailed: The last upload to the mirror failed.
        Interrupted: A signal stopped the run, and the same call continues it.

    Example:
        >>> summary = bitmill.run("quickstart", {"optimizer.lr": 3e-3, "epochs": 1}, local=True)
        >>> summary["status"]
        'finished'
    """
    source = read_source(experiment, overrides)
    with mirroring(mirror) as copy:
        options = LaunchOptions(local=local, address=address, mirror=copy, display=watch)
        with Dispatcher(options) as dispatcher:
            while (found := (planner := Planner(source, out, local)).resolve()).coming:
                check_host([plan := planner.try_out(found)], local, address)
                fetch_prerequisites(options, plan)
                dispatcher.train_prerequisites([plan])
            # A mirror also keeps a run's prerequisites, which only its plan names.
            finished = None if fresh or copy else _finished(found.folder)
            summary = finished or _run(planner.try_out(found), dispatcher, options, fresh)
        if summary["status"] == "failed":
            raise RunFailed(summary)
        if dispatcher.stop.signal_number:
            raise Interrupted(summary, dispatcher.stop.signal_number)
    if watch is no_display:  # Nothing else would show them.
        for sentence in (*summary["notices"], *summary["warnings"]):
            log.warning("%s", sentence)
    return summary


def _finished(folder: RunFolder) -> Summary | None:
    if summary := folder.finished_summary():
        restore_best(folder)
        log.info("This run is already finished. --fresh trains it again.")
    return summary


def _run(plan: Plan, dispatcher: Dispatcher, options: LaunchOptions, fresh: bool) -> Summary:
    folder, mirror = plan.folder, options.mirror
    if fresh:
        check_host([plan], options.local, options.address)
        if old := set_aside(folder):
            log.info("Moved the earlier run to %s", old)
    if mirror:
        (mirror.set_aside if fresh else mirror.restore)(folder)
        fetch_prerequisites(options, plan)
        if summary := _finished(folder):
            mirror.follow(folder)
            return summary
    check_host([plan], options.local, options.address)
    _mention_run_with_other_users(plan)
    if probes := plan.unfinished_prerequisites():
        log.info("%d probe runs come first, to measure each layer's sensitivity.", len(probes))
    policy = FixedRuns([Candidate(plan, plan.experiment.name)])
    return dispatcher.train(policy, SweepProgress(plan.experiment.recipe.metric))[0]


def _mention_run_with_other_users(plan: Plan) -> None:
    """Users default to workers, so changing only `workers` starts a new run, which may be a surprise."""
    if plan.folder.path.exists() or "exchange.users" in plan.origins:
        return
    for users in range(1, _MOST_USERS_LOOKED_FOR + 1):
        exchange = plan.experiment.exchange.with_defaults(users)
        other = replace(plan, experiment=plan.experiment.model_copy(update={"exchange": exchange}))
        if (summary := other.folder.summary()) and summary["status"] != "finished":
            remedy = f"To continue {summary['id']} on these workers, add exchange.users={users}."
            log.warning("This is a new run. %s", remedy)
