"""`bitmill sweep`."""

import logging
import os
from pathlib import Path

from bitmill.config.errors import InputError, located
from bitmill.config.grid import require_grid
from bitmill.config.sources import ExperimentLike, Overrides, read_source
from bitmill.config.yaml_text import to_yaml
from bitmill.costs import COSTS, Cost, smaller_is_better
from bitmill.data.tables.page_saves import saves_taken_once
from bitmill.deployment.measuring import measure
from bitmill.execution.dispatcher import Dispatcher
from bitmill.execution.options import LaunchOptions
from bitmill.execution.progress import ProgressDisplay, SweepProgress, no_display
from bitmill.execution.queue import fetch_prerequisites
from bitmill.planning.nodes import check_host
from bitmill.planning.planner import Planner
from bitmill.report.analysis.ranking import with_ranks
from bitmill.runs.checkpoints import restore_best
from bitmill.runs.errors import Interrupted
from bitmill.runs.folder import RunFolder, Summary
from bitmill.runs.mirror import Mirror, mirroring
from bitmill.runs.provenance import hardware_name
from bitmill.runs.replaced import replacing_files
from bitmill.runs.sweep_file import BEST_FILE, sweeping
from bitmill.search.sweep_plan import SweepPlan, plan_sweep
from bitmill.search.sweep_policy import SweepPolicy

log = logging.getLogger(__name__)


@saves_taken_once()
def sweep(
    experiment: ExperimentLike,
    overrides: Overrides = (),
    *,
    out: str | os.PathLike[str] = "runs",
    local: bool = False,
    address: str | None = None,
    mirror: str | None = None,
    watch: ProgressDisplay = no_display,
) -> list[Summary]:
    """Train every unfinished run of an experiment's sweep, as trials of Ray Tune.

    Args:
        experiment: A YAML file, a shipped experiment's name, or a dictionary of settings with `sweep`.
        overrides: `key=value` strings, or a dictionary with dotted keys. A swept key is then held fixed.
        out: The folder for run folders.
        local: Train the runs in turn in this process, without Ray.
        address: A running Ray, as `HOST:PORT` or `auto`. The default starts a private one.
        mirror: A URL such as `s3://bucket/runs`, to keep a copy at and to restore from.
        watch: Shows progress. The command line passes its own.

    Returns:
        A summary for each point and seed, the best point first, with its `point`, `seed`, `rank` and
        `eliminated` under `sweep`. A failed trial does not raise: its status is `failed`.
        With `sweep.latency`, each finished run also has a `latency`.

    Raises:
        InputError: The input is wrong at some point of the sweep.
        RunFailed: The run that `init_from` names failed.
        MirrorFailed: The last upload failed.
        Interrupted: A signal stopped the sweep, and the same call continues it.

    Example:
        >>> block = {"space": {"optimizer.lr": [1e-5, 0.05]}}
        >>> ranked = bitmill.sweep({"data": "digits", "model": "fcn", "sweep": block}, local=True)
        >>> ranked[0]["sweep"]["point"]
        {'optimizer.lr': 0.05}
    """
    source = read_source(experiment, overrides)
    with mirroring(mirror) as copy:
        options = LaunchOptions(local=local, address=address, mirror=copy, display=watch)
        with Dispatcher(options) as dispatcher:
            while True:
                policy = _policy(plan_sweep(Planner(source, out, local), require_grid(source)), options)
                if not (provisional := [plan for plan in policy.plans if plan.is_provisional]):
                    break
                try:
                    dispatcher.train_prerequisites(provisional)
                except Interrupted as error:
                    raise Interrupted([], error.signal_number) from None
            summaries = _sweep(policy, dispatcher, options)
        try:
            for cost in () if dispatcher.stop.is_requested else policy.planned.measured:
                summaries = _with_figures(cost, summaries, copy)  # Only now, since Ray has ended.
        except KeyboardInterrupt:
            raise Interrupted(summaries) from None
        finally:
            _write_best(policy, summaries)
        if dispatcher.stop.signal_number:
            raise Interrupted(summaries, dispatcher.stop.signal_number)
    return summaries


def _policy(planned: SweepPlan, options: LaunchOptions) -> SweepPolicy:
    if options.mirror:
        options.mirror.restore_all(planned.home)
    policy = SweepPolicy(planned)
    for point in (*planned.points, *policy.points):
        for plan in point.plans:
            fetch_prerequisites(options, plan)
    if len(policy.finished) < planned.most_trials:
        check_host(planned.plans, options.local, options.address)
    return policy


def _sweep(policy: SweepPolicy, dispatcher: Dispatcher, options: LaunchOptions) -> list[Summary]:
    planned = policy.planned
    if policy.finished:
        log.info("Runs that are already finished: %d.", len(policy.finished))
    for folder in policy.finished:
        restore_best(folder, is_thorough=False)
    policy.start(options.launch())
    left = None if planned.stops_early else planned.most_trials - len(policy.finished)
    progress = SweepProgress(planned.metric, planned.mode, left)
    if COSTS.get(planned.metric) in planned.measured:  # No trial has one yet.
        shown = planned.plans[0].experiment.recipe.metric
        progress = SweepProgress(shown, "min" if smaller_is_better(shown) else "max", left)
    with sweeping(planned.home), located(planned.grid.origins):
        return dispatcher.train(policy, progress, planned.grid.settings.max_minutes, planned.callbacks)


def _with_figures(cost: Cost, summaries: list[Summary], mirror: Mirror | None) -> list[Summary]:
    """Ranked again. All finished runs are measured side by side, unless all were measured alike here."""
    finished = {RunFolder(Path(each["run_dir"])): each for each in summaries if each["status"] == "finished"}
    conditions = cost.usual_conditions(finished.values())
    measured = [
        run
        for run, each in finished.items()
        if cost.under(each, conditions) is not None
        and (not cost.hardware or cost.hardware(each) == hardware_name())
    ]
    if len(measured) == len(finished):
        return summaries
    try:
        measure(cost, [run for run in finished if run not in measured], measured)
    except InputError as error:  # The trials' results are still worth showing.
        log.warning("%s is not measured: %s", cost.title, error)
    fresh = {str(run.path): run.summary() or {} for run in finished}
    if mirror:
        for run in finished:
            mirror.follow(run)
    return with_ranks([each | fresh.get(each["run_dir"], {}) for each in summaries])


def _write_best(policy: SweepPolicy, summaries: list[Summary]) -> None:
    """Without a winner, an earlier sweep's is only set aside, since it is not this one's."""
    with replacing_files(policy.planned.home, [BEST_FILE]) as staged:
        if summaries and summaries[0]["sweep"]["rank"] == 1:
            best = next(point.first for point in policy.points if point.first.folder.id == summaries[0]["id"])
            heading = f"# The sweep's best point by {policy.planned.metric}, with its first seed.\n"
            settings = best.experiment.for_run_folder(f"{best.folder.id}/")
            (staged / BEST_FILE).write_bytes((heading + to_yaml(settings)).encode())
