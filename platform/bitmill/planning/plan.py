"""A run that is known to be able to start."""

import hashlib
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from bitmill.cluster.capacity import Capacity
from bitmill.config.errors import Origin, located
from bitmill.data.images import ImageData, source_fingerprints
from bitmill.exchanges.exchange import Footprint
from bitmill.experiment.schema import Experiment
from bitmill.optim.schedules import Constant
from bitmill.planning.dry_run import DryRun
from bitmill.recipes.low_bit import ProbeRun
from bitmill.runs.folder import FORMAT, PROBES_ENDING, RunFolder, Summary
from bitmill.runs.left_out import LEAKS, LeftOut, as_json
from bitmill.runs.placement import Placement


@dataclass(frozen=True, kw_only=True)
class DataFacts:
    fingerprint: str
    classes: int
    learned_labels: int
    """How many labels the loss reads."""
    validates_on_test: bool
    skipped_images: int
    scored_on: str
    """A hash of the validation and test images."""
    tested_on: str
    """A hash of the test images alone."""
    test_images: int
    test_groups: int
    """How many of them are independent: the patients or objects that they show, or else all."""
    test_hashes: tuple[int, ...]
    """Of each one's content, or none if the source does not hash its images."""
    test_copies: dict[str, int]
    """How many test images were trained on, and validated on. Only `data.copies: keep` leaves any."""
    left_out: tuple[LeftOut, ...]
    may_be_seen: tuple[str, ...]
    """The splits that weights of unknown origin may have been trained on."""


def data_facts(experiment: Experiment, data: ImageData) -> DataFacts:
    generated = experiment.recipe.scored_source(experiment.data).scored_settings()
    source = source_fingerprints(data.fingerprint)[-1], generated
    # Scores are comparable where this is equal. Resizing or normalising the images leaves it so.
    scored = hashlib.sha256(repr(source).encode())
    for split in (data.val, data.test):
        scored.update(split.labels.numpy().astype("<i8").tobytes() + b"|")
    # Photos are known by their content, so that more training photos leave this as it is.
    tested = np.sort(data.test.content_hashes).tolist() or (*source, data.test.labels.tolist())
    kept = [each for each in data.left_out if each.is_kept and each.split != "val"]
    return DataFacts(
        fingerprint=data.fingerprint,
        classes=len(data.classes),
        learned_labels=int(experiment.recipe.label_counts(data, []).get("labels/training", 0)),
        validates_on_test=data.validates_on_test,
        skipped_images=data.skipped,
        scored_on=scored.hexdigest()[:12],
        tested_on=hashlib.sha256(repr(tested).encode()).hexdigest()[:12],
        test_images=len(data.test),
        test_groups=data.test.group_count,
        test_hashes=tuple(data.test.content_hashes.tolist()),
        test_copies={
            name: sum(each.images for each in kept if each.reason in reasons)
            for name, reasons in LEAKS.items()
        },
        left_out=data.left_out,
        may_be_seen=data.may_be_seen,
    )


@dataclass(frozen=True)
class Prerequisite:
    """An ordinary run that must be finished before another can start."""

    label: str
    plan: "Plan"
    shares_cores: bool
    """Whether it is one of several small runs that may train side by side."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    experiment: Experiment
    origins: dict[str, Origin]
    out: Path
    data: DataFacts
    dry_run: DryRun
    footprint: Footprint
    git: dict[str, Any] | None
    notices: tuple[str, ...]
    start_fingerprint: str | None
    teacher_fingerprint: str | None
    pretraining: "Plan | None"
    """The unfinished run that `init_from` stands for, or else that `teacher` does."""
    waits_for: Path | None
    """That run's experiment file."""
    probe_results: dict[str, Any] | None = None
    """By label, each probe run's `id` and `best` metrics, once they are known."""
    shared_group: str | None = None
    """For runs that belong together although each seed starts from other weights."""

    @property
    def _fingerprints(self) -> tuple[str, str | None, str | None]:
        return self.data.fingerprint, self.start_fingerprint, self.teacher_fingerprint

    @cached_property
    def folder(self) -> RunFolder:
        name = self.experiment.id(*self._fingerprints)
        return RunFolder(self.out / self.experiment.name / name)

    @property
    def is_provisional(self) -> bool:
        """Whether its id depends on weights that are yet to be trained. It is then planned again."""
        return self.pretraining is not None

    @cached_property
    def probe_plans(self) -> dict[str, "Plan"]:
        alone = replace(self.dry_run, probes={})
        return {
            label: replace(
                self, experiment=_for_probe(self.experiment, probe), dry_run=alone, probe_results=None
            )
            for label, probe in self.dry_run.probes.items()
        }

    @property
    def prerequisites(self) -> list[Prerequisite]:
        if self.pretraining and self.waits_for:
            return [Prerequisite(f"run of {self.waits_for.name}", self.pretraining, shares_cores=False)]
        return [
            Prerequisite(f"probe run for {label}", plan, True) for label, plan in self.probe_plans.items()
        ]

    def unfinished_prerequisites(self) -> list[Prerequisite]:
        if self.probe_plans and self._recorded_probe_results():
            return []
        return [each for each in self.prerequisites if not each.plan.folder.finished_summary()]

    def _recorded_probe_results(self) -> dict[str, Any] | None:
        """A run that has started keeps those that it started with."""
        return (self.folder.summary() or {}).get("probes")

    def with_choices(self) -> Self:
        """With its probe runs' ranking, or the bits that it started with. Its prerequisites are finished."""
        if self.experiment.chosen_bits and (bits := (self.folder.summary() or {}).get("chosen_bits")):
            return replace(self, experiment=self.experiment.with_chosen_bits(bits))
        if not self.probe_plans:
            return self
        results = self._recorded_probe_results() or {
            label: {"id": plan.folder.id, "best": (plan.folder.summary() or {})["best"]}
            for label, plan in self.probe_plans.items()
        }
        experiment = self.experiment.with_probe_results(
            {label: each["best"] for label, each in results.items()}
        )
        return replace(self, experiment=experiment, probe_results=results)

    def validation(self) -> str:
        """Which images pick the best epoch."""
        if not self.experiment.validation.per_epoch:
            return "none"
        return "test" if self.data.validates_on_test else "held-out"

    def summary(self) -> Summary:
        """As it stands in the folder, or as it is before the first step."""
        return self.folder.summary() or self.blank_summary()

    def blank_summary(self) -> Summary:
        start = self.start_fingerprint and f"weights {self.start_fingerprint[:8]}"
        teacher = self.teacher_fingerprint and f"weights {self.teacher_fingerprint[:8]}"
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
            "group": self.shared_group or self.experiment.group(*self._fingerprints),
            "settings": self.experiment.counted()
            | {"init_from": start, "teacher": teacher, "data.fingerprint": self.data.fingerprint},
            "unused_settings": self.experiment.unused_keys(),
            "scored_on": self.data.scored_on,
            "metric": self.experiment.recipe.metric,
            "validation": self.validation(),
            "skipped_images": self.data.skipped_images,
            "left_out": as_json(self.data.left_out),
            "metrics": {},
            "best": None,
            "weights_sha256": None,
            "model_bytes": None,
            "probes": self.probe_results,
            "chosen_bits": self.experiment.chosen_bits,
            "provenance": {"git": self.git, "data_fingerprint": self.data.fingerprint},
        }

    def place(self, capacity: Capacity, runs: int = 1, local: bool = False) -> Placement:
        """Without Ray, one process hosts every user, and runs take turns."""
        settings = self.experiment
        workers, users, each = 1 if local else settings.workers, settings.users.count, self.footprint
        per_worker = math.ceil(users / workers) * (each.residual + (each.waiting if workers > 1 else 0))
        with located(self.origins):
            alone = capacity.place(workers, settings.threads, settings.device, 1, settings.gpu_share)
            fitting = capacity.runs_that_fit(alone, per_worker, users * each.residual)
            at_once = 1 if local else max(1, int(min(runs, fitting)))
            return capacity.place(workers, settings.threads, settings.device, at_once, settings.gpu_share)


def _for_probe(experiment: Experiment, probe: ProbeRun) -> Experiment:
    """At a constant rate, so that runs which differ in their length or schedule share their probes."""
    ends = ("target", "stop_at_target", "max_bytes", "patience", "stop_after_steps", "stop_after_epochs")
    return experiment.reset((*ends, "ema", "profile_steps", "checkpoints.every_epochs")).changed(
        {
            "name": f"{experiment.name[:45]}{PROBES_ENDING}",
            "low_bit": probe.low_bit,
            "epochs": probe.epochs,
            "schedule": Constant(),
            "validation.per_epoch": 1,
        }
    )


def with_pretraining(plans: Iterable[Plan]) -> Iterator[Plan]:
    """These, and the unfinished runs that they start from. Probe runs need what their own run needs."""
    for plan in plans:
        yield plan
        if plan.pretraining:
            yield from with_pretraining([plan.pretraining])
