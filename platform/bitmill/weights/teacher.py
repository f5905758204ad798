"""`teacher`: opening its weights, and fitting it to a student's data."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from bitmill.config.errors import InputError, suggest
from bitmill.data.images import CPU, ImageData
from bitmill.recipes.distillation import Distillation, Teacher
from bitmill.runs.folder import run_id
from bitmill.weights.reader import Weights, read_named
from bitmill.weights.trained import Trained


@dataclass(frozen=True)
class TeacherFile:
    trained: Trained
    network: nn.Module
    fingerprint: str
    """Of all that its outputs depend on."""

    def for_student(self, data: ImageData, settings: Distillation, device: torch.device) -> Teacher:
        trained = self.trained
        check_fit(trained.about["data"], data)
        is_moved = device != CPU and trained.engine(None) == "torch"
        return Teacher(
            copy.deepcopy(self.network).to(device) if is_moved else self.network,
            settings,
            [trained.classes.index(name) for name in data.classes],
            trained.framing.shape[1:],
            trained.normalization,
            data.normalization,
        )


def check_fit(known: Mapping[str, Any], data: ImageData) -> None:
    """`known` describes the teacher's data."""
    classes = set(known["classes"])
    if unknown := [name for name in data.classes if name not in classes]:
        raise InputError(
            f"does not know the class '{unknown[0]}'. {suggest(unknown[0], known['classes'])}", "teacher"
        )
    if (theirs := known["shape"][0]) != data.image_shape[0]:
        raise InputError(
            f"takes images of {theirs} channels, and these have {data.image_shape[0]}.", "teacher"
        )
    if known["prepared"] != data.train.is_prepared:
        raise InputError("and this run differ in whether a plug-in Dataset prepares their images.", "teacher")


def require_classifier(gives_classes: bool, name: object) -> None:
    if not gives_classes:
        raise InputError(f"{name} gives features, not classes. Train a classifier from it first.", "teacher")


def read_teacher(place: Path | None) -> TeacherFile | None:
    return read_named(place, "teacher", _as_teacher) if place else None


def _as_teacher(weights: Weights) -> TeacherFile:
    trained = Trained.of(weights, remedy="Name a run folder of bitmill's.")
    require_classifier(trained.experiment.recipe.output == "classes", weights.file)
    learner = trained.cpu_learner()
    facts = weights.identity(learner) | {
        "model": trained.experiment.model.identity()
        | ({"groups": groups} if (groups := trained.experiment.group_norm) else {}),
        "data": {key: trained.about["data"][key] for key in ("classes", "shape", "mean", "std")},
    }
    return TeacherFile(trained, learner.network.requires_grad_(False), run_id(facts))
