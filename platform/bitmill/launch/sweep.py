"""`bitmill sweep`."""

import logging
import os
import pickle
import signal
from contextlib import suppress
from functools import partial

from bitmill.cluster.capacity import Capacity, this_machine
from bitmill.cluster.session import RayFailed
from bitmill.config.errors import InputError
from bitmill.config.grid import require_grid
from bitmill.config.sources import ExperimentLike, Overrides, read_source
from bitmill.launch.execute import Watch, ray_session, train_locally, unwatched
from bitmill.launch.members import SweepPlan, plan_sweep
from bitmill.launch.outcomes import Interrupted
from bitmill.launch.plan import Plan, Planner, check_host
from bitmill.launch.stopping import StopRequest, stop_on_signals
from bitmill.launch.trial import run_trial, train_under_tune
from bitmill.report.ranking import rank
from bitmill.runs.attempt import claim
from bitmill.runs.files import json_bytes, replacing
from bitmill.runs.folder import RunFolder, Summary
from bitmill.runs.placement import Placement

log = logging.getLogger(__name__)


def sweep(
    experiment: ExperimentLike,
    overrides: Overrides = (),
    *,
    out: str | os.PathLike[str] = "runs",
    local: bool = False,
    address: str | None = None,
    watch: Watch = unwatched,
) -> list[Summary]:
    """Train every unfinished run of the experiment's grid. Arguments are as for `run`.

    Returns a summary for each point and seed, the best point first, with that run's place under
    `sweep`. A failed trial does not raise: its status is `failed`.
    """
    source = read_source(experiment, overrides)
    planned = plan_sweep(Planner(source, out, local), require_grid(source))
    plans = planned.plans
    pending = [plan for plan in plans if not plan.folder.finished_summary()]
    if pending:
        check_host(pending, local, address)
    if len(pending) < len(plans):
        log.info("%d of %d runs are already finished.", len(plans) - len(pending), len(plans))

    home, errors = plans[0].folder.path.parent, dict[RunFolder, str]()
    with stop_on_signals(home) as stop:
        with replacing(home / "sweep.json") as file:
            file.write(json_bytes(planned.record()))
        try:
            if pending:
                with watch([plan.folder for plan in pending]):
                    if local:
                        _train_in_turn(pending, stop, errors)
                    else:
                        _train_on_ray(plans, pending, stop, errors, address)
        except KeyboardInterrupt:
            stop.signal_number = stop.signal_number or signal.SIGINT
        except RayFailed as error:
            errors = {plan.folder: str(error) for plan in pending} | errors
    summaries = _ranked_summaries(planned, errors)
    if stop.signal_number:
        raise Interrupted(summaries, stop.signal_number)
    return summaries


def _train_in_turn(pending: list[Plan], stop: StopRequest, errors: dict[RunFolder, str]) -> None:
    capacity = this_machine()
    for plan in pending:
        try:
            run_trial(plan, plan.place(capacity, local=True), stop.file, train_locally)
        except InputError as error:
            errors[plan.folder] = str(error)


def _train_on_ray(
    plans: list[Plan],
    pending: list[Plan],
    stop: StopRequest,
    errors: dict[RunFolder, str],
    address: str | None,
) -> None:
    log_file = plans[0].folder.path.with_name("ray.log")
    with ray_session(address, log_file, stop, [plan.folder for plan in pending]) as ray:
        # One shape at a time, so that no trial holds CPUs that another's workers wait for.
        for placement, group in group_by_placement(pending, ray.capacity, len(plans)).items():
            calls = (partial(run_trial, plan, placement, stop.file, train_under_tune) for plan in group)
            causes = ray.tune([pickle.dumps(call) for call in calls], placement, stop.file.parent)
            errors.update({plan.folder: cause for plan, cause in zip(group, causes, strict=True) if cause})


def group_by_placement(plans: list[Plan], capacity: Capacity, runs: int) -> dict[Placement, list[Plan]]:
    """`runs` is the size of the whole sweep, so that a resumed one keeps its threads, and so its bits."""
    groups: dict[Placement, list[Plan]] = {}
    for plan in plans:
        groups.setdefault(plan.place(capacity, runs), []).append(plan)
    return groups


def _ranked_summaries(planned: SweepPlan, errors: dict[RunFolder, str]) -> list[Summary]:
    outcomes = {plan.folder: _outcome(plan, errors.get(plan.folder)) for plan in planned.plans}
    common = {"metric": planned.metric, "mode": planned.mode}
    summaries = [
        outcomes[each.plan.folder]
        | {"sweep": {"point": each.point, "seed": each.plan.experiment.seed} | common}
        for each in planned.members
    ]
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
        with suppress(InputError), claim(plan.folder) as attempt:  # Unless another launch has it.
            return plan.folder.finished_summary() or attempt.update_summary(**ending)
    return summary | ending
