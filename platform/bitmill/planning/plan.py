"""A run that is known to be able to start."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from bitmill.cluster.capacity import Capacity, this_machine
from bitmill.cluster.session import check_address
from bitmill.config.errors import InputError, Origin, located
from bitmill.recipes.low_bit import ProbeRun
from bitmill.runs.folder import FORMAT, RunFolder, Summary
from bitmill.runs.placement import Placement
from bitmill.training.exchanges.exchange import Footprint
from bitmill.training.experiment import Experiment


@dataclass(frozen=True)
class Pretraining:
    """An experiment file that `init_from` names."""

    file: Path
    plan: "Plan"


@dataclass(frozen=True)
class Plan:
    experiment: Experiment
    origins: dict[str, Origin]
    data_fingerprint: str
    start_fingerprint: str | None
    validates_on_test: bool
    skipped_images: int
    out: Path
    git: dict[str, Any] | None
    command: str
    footprint: Footprint
    scored_on: str
    """Names the validation and test images."""
    first_whole_epoch: int
    probes: dict[str, ProbeRun] = field(default_factory=dict)
    classes: int = 0
    waits_for: "Pretraining | None" = None
    """An unfinished run whose weights it starts from. Until that is done, its own id is provisional."""
    notices: tuple[str, ...] = ()
    findings: dict[str, Any] | None = None
    """By label, each probe's `id` and `best` metrics, once they are known."""
    until_epoch: int | None = None
    """Where early stopping wants to judge it."""
    was_lost: bool = False
    """Whether its process has died in this launch."""

    @cached_property
    def folder(self) -> RunFolder:
        name = self.experiment.id(self.data_fingerprint, self.start_fingerprint)
        return RunFolder(self.out / self.experiment.name / name)

    def probe_plans(self) -> dict[str, "Plan"]:
        return {
            label: replace(self, experiment=self.experiment.for_probe(probe), probes={}, until_epoch=None)
            for label, probe in self.probes.items()
        }

    def validation(self) -> str:
        """Which images pick the best epoch."""
        if not self.experiment.validation.per_epoch:
            return "none"
        return "test" if self.validates_on_test else "held-out"

    def blank_summary(self) -> Summary:
        """The summary of this run before its first step."""
        start = self.start_fingerprint and f"weights {self.start_fingerprint[:8]}"
        return {
            "format": FORMAT,
            "id": self.folder.id,
            "name": self.experiment.name,
            "run_dir": str(self.folder.path),
            "status": "interrupted",
            "error": None,
            "warnings": [],
            "notices": list(self.notices),
            "epochs": 0,
            "steps": 0,
            "planned_epochs": self.experiment.epochs,
            "seed": self.experiment.seed,
            "group": self.experiment.group(self.data_fingerprint, self.start_fingerprint),
            "settings": self.experiment.counted()
            | {"init_from": start, "data.fingerprint": self.data_fingerprint},
            "scored_on": self.scored_on,
            "metric": self.experiment.recipe.metric,
            "validation": self.validation(),
            "skipped_images": self.skipped_images,
            "metrics": {},
            "best": None,
            "weights_sha256": None,
            "model_bytes": None,
            "probes": self.findings,
            "provenance": {"git": self.git, "data_fingerprint": self.data_fingerprint},
        }

    def place(self, capacity: Capacity, runs: int = 1, local: bool = False) -> Placement:
        """Without Ray, one process hosts every user, and runs take turns."""
        settings = self.experiment
        workers, users, each = 1 if local else settings.workers, settings.users.count, self.footprint
        per_worker = math.ceil(users / workers) * (each.residual + each.waiting * (workers > 1))
        with located(self.origins):
            alone = capacity.place(workers, settings.threads, settings.device, 1, settings.gpu_share)
            fitting = capacity.runs_that_fit(alone, per_worker, users * each.residual)
            at_once = 1 if local else max(1, int(min(runs, fitting)))
            return capacity.place(workers, settings.threads, settings.device, at_once, settings.gpu_share)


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
