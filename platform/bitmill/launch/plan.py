"""From what the user typed to a run that is known to be able to start."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bitmill.cluster.capacity import Capacity, this_machine
from bitmill.cluster.session import check_address
from bitmill.config.errors import InputError, Origin, located
from bitmill.config.sources import Assignment, Source
from bitmill.runs.folder import FORMAT, RunFolder, Summary
from bitmill.runs.placement import Placement
from bitmill.runs.provenance import git_state
from bitmill.training.experiment import Experiment, read_experiment
from bitmill.training.failures import brief
from bitmill.training.replica import build_learner
from bitmill.training.seeding import borrowed_globals


@dataclass(frozen=True)
class Plan:
    experiment: Experiment
    origins: dict[str, Origin]
    data_fingerprint: str
    validates_on_test: bool
    folder: RunFolder
    git: dict[str, Any] | None

    def blank_summary(self) -> Summary:
        """The summary of this run before its first step."""
        return {
            "format": FORMAT,
            "id": self.folder.path.name,
            "name": self.experiment.name,
            "run_dir": str(self.folder.path),
            "status": "interrupted",
            "error": None,
            "epochs": 0,
            "steps": 0,
            "planned_epochs": self.experiment.epochs,
            "metric": self.experiment.recipe.metric,
            "validation": "test" if self.validates_on_test else "held-out",
            "metrics": {},
            "best": None,
            "weights_sha256": None,
            "provenance": {"git": self.git, "data_fingerprint": self.data_fingerprint},
        }

    def place(self, capacity: Capacity, runs: int = 1, local: bool = False) -> Placement:
        """Without Ray, one process hosts every user, and runs take turns."""
        settings = self.experiment
        with located(self.origins):
            if local:
                return capacity.place(1, settings.threads, settings.device)
            return capacity.place(settings.workers, settings.threads, settings.device, runs)

    def with_seed(self, seed: int) -> "Plan":
        experiment = self.experiment.model_copy(update={"seed": seed})
        folder = RunFolder(self.folder.path.with_name(experiment.id(self.data_fingerprint)))
        return replace(self, experiment=experiment, folder=folder)


class Planner:
    """Plans the runs of one command, without repeating the work that they share."""

    def __init__(self, source: Source, out: str | os.PathLike[str]) -> None:
        if "://" in os.fspath(out):
            raise InputError(f"'{out}' must be a local or shared folder, not a URL.", "--out")
        self._source, self._out = source, Path(os.path.realpath(os.path.expanduser(out)))  # noqa: PTH111
        self._git = cache(lambda: git_state(source.files[-1].origin.folder))
        self._rehearsed: set[str] = set()

    def plan(self, point: Iterable[Assignment] = ()) -> Plan:
        experiment, origins = read_experiment(self._source, point)
        with located(origins):
            data = experiment.data.load()
            if experiment.batch_size > len(data.train):
                problem = f"{experiment.batch_size:,} is more than the {len(data.train):,} training images."
                raise InputError(f"{problem} An epoch would have no step.", "batch_size")
            folder = RunFolder(self._out / experiment.name / experiment.id(data.fingerprint))
            shard = min(2, experiment.batch_size // experiment.users.count)
            parts = [part.identity() for part in (experiment.recipe, experiment.model, experiment.data)]
            if (key := repr((parts, experiment.epochs, shard))) not in self._rehearsed:
                _rehearse(experiment, shard)
                self._rehearsed.add(key)
        return Plan(experiment, origins, data.fingerprint, data.validates_on_test, folder, self._git())


def _rehearse(experiment: Experiment, images: int) -> None:
    """One forward and backward pass, so that a model that cannot train is refused before Ray starts."""
    data = experiment.data.load()
    try:
        with borrowed_globals():
            learner = build_learner(experiment, data)
            learner.start_epoch(0)
            learner(*learner.inputs(data.train.batch(np.arange(images), torch.device("cpu")), 0)).backward()
    except InputError:
        raise
    except Exception as error:
        if images == 1 and "more than 1 value per channel" in str(error):
            users = experiment.users.count
            problem = f"leaves a user a single image, and batch-norm needs two. Use at least {2 * users}."
            raise InputError(problem, "batch_size") from None
        size = "x".join(map(str, data.image_shape))
        raise InputError(f"cannot train on {size} images: {brief(error, experiment)}", "model") from error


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
