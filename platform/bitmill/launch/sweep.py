"""`bitmill sweep`."""

import logging
import os
import signal
from contextlib import suppress

from bitmill.cluster.session import RayFailed
from bitmill.config.errors import InputError
from bitmill.config.grid import require_grid
from bitmill.config.sources import ExperimentLike, Overrides, read_source
from bitmill.launch.batch import Batch
from bitmill.launch.execute import Watch, unwatched
from bitmill.launch.members import SweepPlan, plan_sweep
from bitmill.launch.outcomes import Interrupted
from bitmill.launch.plan import Plan, Planner, check_host
from bitmill.launch.probes import after_probes
from bitmill.launch.run import pretrain
from bitmill.launch.stopping import stop_on_signals
from bitmill.report.ranking import rank
from bitmill.runs.attempt import claim
from bitmill.runs.files import json_bytes, replacing
from bitmill.runs.folder import RunFolder, Summary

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
    if any(plan.waits_for for plan in planned.plans):
        try:
            pretrain(planned.plans, out, local, address, watch)
        except Interrupted as error:
            raise Interrupted([], error.signal_number) from None
        planned = plan_sweep(Planner(source, out, local), require_grid(source))
    plans = planned.plans
    pending = [plan for plan in plans if not plan.folder.finished_summary()]
    if pending:
        check_host(pending, local, address)
    if len(pending) < len(plans):
        log.info("%d of %d runs are already finished.", len(plans) - len(pending), len(plans))

    home = plans[0].folder.path.parent
    with stop_on_signals(home) as stop:
        with replacing(home / "sweep.json") as file:
            file.write(json_bytes(planned.record()))
        batch = Batch(stop, local, address, watch)
        try:
            batch.train(after_probes(pending, batch), len(plans))
        except KeyboardInterrupt:
            stop.signal_number = stop.signal_number or signal.SIGINT
        except RayFailed as error:
            for plan in pending:
                batch.errors.setdefault(plan.folder, str(error))
    summaries = _ranked_summaries(planned, batch.errors)
    if stop.signal_number:
        raise Interrupted(summaries, stop.signal_number)
    return summaries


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
