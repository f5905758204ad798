"""From what the user typed to a run that is known to be able to start."""

import logging
import math
import os
import shlex
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from bitmill.cluster.capacity import Capacity, this_machine
from bitmill.cluster.session import check_address
from bitmill.compression.scheme import Shape
from bitmill.config.errors import InputError, Origin, located
from bitmill.config.sources import Assignment, Source
from bitmill.data.images import ImageData
from bitmill.data.loader import make_batch
from bitmill.data.seeding import borrowed_globals
from bitmill.runs.folder import FORMAT, RunFolder, Summary
from bitmill.runs.placement import Placement
from bitmill.runs.provenance import git_state
from bitmill.training.exchanges.exchange import Footprint
from bitmill.training.experiment import Experiment, read_experiment
from bitmill.training.learners import build_learner, model_errors
from bitmill.training.optimizers import trainable
from bitmill.training.partitions import Iid
from bitmill.training.starting_weights import StartingWeights, read_starting_weights
from bitmill.training.sync_batch_norm import unsynchronizable

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    experiment: Experiment
    origins: dict[str, Origin]
    data_fingerprint: str
    start_fingerprint: str | None
    validates_on_test: bool
    skipped_images: int
    folder: RunFolder
    git: dict[str, Any] | None
    command: str
    footprint: Footprint

    def validation(self) -> str:
        """Which images pick the best epoch."""
        if not self.experiment.validation.per_epoch:
            return "none"
        return "test" if self.validates_on_test else "held-out"

    def blank_summary(self) -> Summary:
        """The summary of this run before its first step."""
        return {
            "format": FORMAT,
            "id": self.folder.id,
            "name": self.experiment.name,
            "run_dir": str(self.folder.path),
            "status": "interrupted",
            "error": None,
            "epochs": 0,
            "steps": 0,
            "planned_epochs": self.experiment.epochs,
            "metric": self.experiment.recipe.metric,
            "validation": self.validation(),
            "skipped_images": self.skipped_images,
            "metrics": {},
            "best": None,
            "weights_sha256": None,
            "provenance": {"git": self.git, "data_fingerprint": self.data_fingerprint},
        }

    def place(self, capacity: Capacity, runs: int = 1, local: bool = False) -> Placement:
        """Without Ray, one process hosts every user, and runs take turns."""
        settings = self.experiment
        workers, users, each = 1 if local else settings.workers, settings.users.count, self.footprint
        per_worker = math.ceil(users / workers) * (each.residual + each.waiting * (workers > 1))
        with located(self.origins):
            alone = capacity.place(workers, settings.threads, settings.device)
            fitting = capacity.runs_that_fit(alone, per_worker, users * each.residual)
            at_once = 1 if local else max(1, int(min(runs, fitting)))
            return capacity.place(workers, settings.threads, settings.device, at_once)


class Planner:
    """Plans the runs of one command, without repeating the work that they share."""

    def __init__(self, source: Source, out: str | os.PathLike[str], local: bool = False) -> None:
        if "://" in os.fspath(out):
            raise InputError(f"'{out}' must be a local or shared folder, not a URL.", "--out")
        self._source, self._out = source, Path(os.path.realpath(os.path.expanduser(out)))  # noqa: PTH111
        self._git = cache(lambda: git_state(source.files[-1].origin.folder))
        self._local = local
        self._shapes: dict[str, tuple[Shape, ...]] = {}
        """Of the trainable parameters of each model that has been rehearsed."""
        self._footprints: dict[str, Footprint] = {}
        self._last_data: tuple[str, ImageData] | None = None

    def data(self, experiment: Experiment) -> ImageData:
        key = repr(experiment.data.resolved())
        if self._last_data is None or self._last_data[0] != key:
            self._last_data = key, experiment.data.load()
        return self._last_data[1]

    def plan(self, point: Iterable[Assignment] = ()) -> Plan:
        experiment, origins = read_experiment(self._source, point)
        experiment = self._with_attainable_sync(experiment)
        with located(origins):
            data, start = self.data(experiment), read_starting_weights(experiment.init_from)
            _check_steps(experiment, len(data.train))
            experiment.dealer(data.train)
            fingerprints = data.fingerprint, start.fingerprint if start else None
            images = 2 if experiment.sync_batch_norm else min(2, experiment.users.smallest_part)
            parts = [part.identity() for part in (experiment.recipe, experiment.model, experiment.data)]
            rest = (
                experiment.optimizer.no_decay,
                experiment.epochs,
                experiment.sync_batch_norm,
                experiment.init_partial,
            )
            if (key := repr((parts, rest, fingerprints, images))) not in self._shapes:
                self._shapes[key] = _rehearse(experiment, data, start, images)
            if (pair := repr((key, experiment.exchange.identity()))) not in self._footprints:
                self._footprints[pair] = experiment.exchange.rehearse(self._shapes[key])
        folder = RunFolder(self._out / experiment.name / experiment.id(*fingerprints))
        command = shlex.join([Path(sys.orig_argv[0]).name, *sys.orig_argv[1:]])
        return Plan(
            experiment,
            origins,
            *fingerprints,
            data.validates_on_test,
            data.skipped,
            folder,
            self._git(),
            command,
            self._footprints[pair],
        )

    def with_seed(self, plan: Plan, seed: int) -> Plan:
        experiment = plan.experiment.model_copy(update={"seed": seed})
        if experiment.exchange.partition != Iid():  # Another seed may leave a user without images.
            with located(plan.origins):
                experiment.dealer(self.data(experiment).train)
        name = experiment.id(plan.data_fingerprint, plan.start_fingerprint)
        return replace(plan, experiment=experiment, folder=RunFolder(plan.folder.path.with_name(name)))

    def _with_attainable_sync(self, experiment: Experiment) -> Experiment:
        """The setting, and with it the id, says what really happens."""
        users, workers = experiment.users.count, 1 if self._local else experiment.workers
        if not experiment.sync_batch_norm or 1 < users == workers:
            return experiment
        if users > 1:
            problem = f"sync_batch_norm needs one user per worker, and there are {users} on {workers}"
            log.warning("%s: batch-norm statistics stay per user.", problem)
        return experiment.model_copy(update={"sync_batch_norm": False})


def _check_steps(experiment: Experiment, images: int) -> None:
    if not (steps := experiment.steps_per_epoch(images)):
        problem = f"{experiment.batch_size:,} is more than the {images:,} training images."
        raise InputError(f"{problem} An epoch would have no step.", "batch_size")
    if experiment.validation.per_epoch > steps:
        raise InputError(f"is more than the {steps:,} steps of an epoch.", "validation.per_epoch")


def _rehearse(
    experiment: Experiment, data: ImageData, start: StartingWeights | None, images: int
) -> tuple[Shape, ...]:
    """One forward and backward pass, so that a model that cannot train is refused before Ray starts.

    Returns the shapes of its gradients.
    """
    with borrowed_globals(), model_errors(experiment, data):
        learner = build_learner(experiment, data, start)
        experiment.optimizer.parameter_groups(learner)
        if experiment.sync_batch_norm and (own := unsynchronizable(learner.network)):
            raise InputError(
                f"cannot apply to '{own[0]}', a batch-norm with its own forward.", "sync_batch_norm"
            )
        learner.start_epoch(0)
        batch = make_batch(data.train, np.arange(images), learner.sampling(0))
        try:
            learner(*learner.inputs(batch, 0)).backward()
        except ValueError as error:
            if images > 1 or "more than 1 value per channel" not in str(error):
                raise
            least = 2 * experiment.users.count * experiment.accumulate
            problem = (
                f"leaves a user a single image at a time, and batch-norm needs two. Use at least {least}."
            )
            raise InputError(problem, "batch_size") from None
    return tuple(tuple(each.shape) for each in trainable(learner))


def check_host(plans: Iterable[Plan], local: bool, address: str | None) -> None:
    """Refuse, before Ray starts, what can be seen not to work. A cluster's size is known only later."""
    if local and address:
        raise InputError("--local uses no Ray, so it cannot be given with --address.")
    if address:
        check_address(address)
    else:
        capacity = this_machine()
        for plan in plans:
            plan.place(capacity, local=local)
