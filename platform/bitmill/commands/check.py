"""`bitmill check`: all that a run would do, short of training."""

import itertools
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bitmill.cluster.capacity import Capacity, this_machine
from bitmill.cluster.session import RaySession
from bitmill.config.errors import InputError
from bitmill.config.grid import read_grid
from bitmill.config.minimize_settings import has_goal, with_goal
from bitmill.config.sources import ExperimentLike, Overrides, expand_path, read_source
from bitmill.data.images import ImageData
from bitmill.data.keyed import Indices
from bitmill.data.seeding import borrowed_globals
from bitmill.exchanges.federated import Federated
from bitmill.exchanges.partitions import Natural
from bitmill.experiment.label_counts import label_counts
from bitmill.experiment.schema import Experiment
from bitmill.log_once import each_message_once
from bitmill.optim.optimizers import trainable
from bitmill.planning.estimates import RunEstimate, estimate_run
from bitmill.planning.nodes import check_host, check_nodes
from bitmill.planning.plan import Plan
from bitmill.planning.planner import Planner
from bitmill.planning.preview import write_preview
from bitmill.runs.left_out import as_json
from bitmill.runs.placement import Placement
from bitmill.search.minimize.claims import plan_search
from bitmill.search.sweep_plan import plan_sweep
from bitmill.search.sweep_policy import SweepPolicy


@each_message_once()
def check(
    experiment: ExperimentLike,
    overrides: Overrides = (),
    *,
    out: str | os.PathLike[str] = "runs",
    local: bool = False,
    address: str | None = None,
    preview: str | os.PathLike[str] | None = None,
    cost: str | None = None,
    within: float | None = None,
    under: str | Iterable[str] | None = None,
) -> dict[str, Any]:
    """Validate an experiment with its whole sweep or ladder, and describe it. Nothing is written to `out`.

    Args:
        experiment: A YAML file, a run folder, a shipped experiment's name, or a dictionary of settings.
        overrides: Settings that win over the file's, as `["optimizer.lr=0.01"]` or `{"optimizer.lr": 0.01}`.
        out: Where runs are kept. It is read to tell which of them are finished.
        local: Plan for training in this process, without Ray.
        address: A running Ray, as `HOST:PORT` or `auto`, whose nodes are checked too.
        preview: A PNG file to write, with some training images after augmentation.
        cost: Also plan `bitmill minimize` for this cost, as a `minimize` block in the file does.
        within: The points of accuracy that `bitmill minimize` may lose.
        under: The limits that its answer must fit, such as `500kB` or `2ms`.

    Returns:
        The run's `id`, its `settings` with defaults filled in, and `data`, `layers`, `model_bytes`,
        `bytes_per_step`, `estimated_seconds` and the `origin` of pretrained weights, among others.
        A `sweep` or a `minimize` has its own key.

    Raises:
        InputError: The experiment, or a point of its sweep, could not be trained as it is written.

    Example:
        >>> bitmill.check("quickstart")["sweep"]["trials"]
        6
    """
    picture = None if preview is None else expand_path(os.fspath(preview), Path()).absolute()
    if picture and picture.suffix.lower() != ".png":
        raise InputError(f"'{picture.name}' must end in .png.", "--preview")
    source = with_goal(read_source(experiment, overrides), cost, within, under)
    grid, planner = read_grid(source), Planner(source, out, local)
    swept = plan_sweep(planner, grid) if grid else None
    policy = SweepPolicy(swept) if swept else None
    try:
        plan = planner.plan()
    except InputError:
        if swept is None:
            raise
        plan = swept.plans[0]  # The file may leave a required key to its sweep.
    trials = swept.plans if swept else []
    check_host([plan, *trials], local, address)
    capacity = _cluster_capacity(address, [plan, *trials]) if address else this_machine()
    at_once = (
        [trial.place(capacity, swept.most_at_once, local).concurrency for trial in trials] if swept else []
    )

    placement = plan.place(capacity, local=local)
    device = torch.device("cpu" if address else placement.device)
    found = estimate_run(plan, planner.data(plan.experiment), placement, device)
    if picture:
        with borrowed_globals():
            write_preview(found.replica, picture)
    description = _describe(plan, found, placement) | {
        "preview": picture and str(picture),
        "estimated_seconds": None if address else found.seconds,
    }
    if swept and policy:
        rule = swept.grid.settings.early_stopping
        description["sweep"] = policy.record().content() | {
            "early_stopping": rule.resolved()["name"] if rule and swept.stops_early else None,
            "first_fair_epoch": swept.first_fair_epoch,
            "trials": swept.most_trials,
            "finished": len(policy.finished),
            "concurrency": max(at_once),
        }
    if has_goal(source):
        timed = None if address else (found, placement)
        description["minimize"] = plan_search(source, out, local, timed).describe_plan()
    return description


def _cluster_capacity(address: str, plans: list[Plan]) -> Capacity:
    with tempfile.NamedTemporaryFile(prefix="bitmill-ray-", suffix=".log", delete=False) as log:
        with RaySession(address, Path(log.name)) as ray:
            capacity = ray.capacity
            # The nearest folder that exists, since a check leaves nothing behind.
            check_nodes(
                ray, plans, next(each for each in (plans[0].out, *plans[0].out.parents) if each.is_dir())
            )
        Path(log.name).unlink()  # Kept only if an error points to it.
    return capacity


def _describe(plan: Plan, found: RunEstimate, placement: Placement) -> dict[str, Any]:
    settings, replica, data = found.experiment, found.replica, found.replica.data
    rates = itertools.groupby(range(settings.epochs if settings.uses("schedule") else 0), settings.rate)
    summary, owned, exchange = plan.folder.summary(), settings.owned_images(data.train), settings.exchange
    return {
        "id": None if plan.is_provisional else plan.folder.id,
        "run_dir": None if plan.is_provisional else str(plan.folder.path),
        "waits_for": str(plan.waits_for) if plan.is_provisional else None,
        "status": summary["status"] if summary else "new",
        "notices": list(plan.notices),
        "settings": settings.resolved(),
        "data": {
            "train": len(data.train),
            "unlabelled": len(data.all_images) - len(data.train),
            "val": len(data.val),
            "test": len(data.test),
            "knn_bank": None if settings.recipe.output == "classes" else len(data.bank or ()),
            "validation": plan.validation(),
            "skipped": data.skipped,
            "left_out": as_json(data.left_out),
            "mean": list(data.normalization.mean),
            "std": list(data.normalization.std),
            "classes": list(data.classes),
            "image_shape": list(data.image_shape),
            "fingerprint": data.fingerprint,
        },
        "labels": label_counts(settings, data),
        "origin": settings.weights_origin,
        "parameters": sum(parameter.numel() for parameter in trainable(replica.learner)),
        "placement": vars(placement),
        "users": settings.users.count,
        "images_per_user": owned and [len(each) for each in owned],
        "holdings": owned and _holdings(settings, data, owned),
        "users_per_round": exchange.participation_for(settings.seed).per_round
        if isinstance(exchange, Federated)
        else None,
        "stored_bytes_per_user": plan.footprint.stored,
        "residual_bytes": settings.users.count * plan.footprint.residual,
        "per_user_buffers": not settings.sync_batch_norm and any(True for _ in replica.learner.buffers()),
        "steps_per_epoch": replica.steps_per_epoch,
        "steps": replica.steps_per_epoch * settings.epochs,
        "rates": [{"epoch": next(epochs) + 1, "lr": rate} for rate, epochs in rates],
        "timeline": replica.learner.low_bit.timeline(),
        "probes": [
            {
                "label": label,
                "id": each.folder.id,
                "epochs": each.experiment.epochs,
                "finished": bool(each.folder.finished_summary()),
            }
            for label, each in plan.probe_plans.items()
        ],
        "layers": found.layers,
        "chosen_bits": settings.chosen_bits,
        "model_bytes": found.model_bytes,
        "bytes_per_step": found.bytes_per_step,
    }


def _holdings(settings: Experiment, data: ImageData, owned: list[Indices]) -> list[dict[str, Any]]:
    """For each user, its images of each class that it has."""
    partition, labels, rows = settings.exchange.partition, data.train.labels.numpy(), []
    names = (
        partition.owners(data.train).names if isinstance(partition, Natural) else map(str, range(len(owned)))
    )
    for name, samples in zip(names, owned, strict=True):
        found = zip(*np.unique(labels[samples], return_counts=True), strict=True) if data.classes else ()
        classes = {data.classes[label]: int(count) for label, count in found}
        rows.append({"user": name, "images": len(samples), "classes": classes})
    return rows
