"""Which labels a run may use, and counting those that it does."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from bitmill.config.errors import InputError
from bitmill.data.images import ImageData
from bitmill.data.keyed import Indices
from bitmill.labels.choice import balanced_order, uniform_order
from bitmill.runs.folder import Metrics, RunFolder

if TYPE_CHECKING:
    from bitmill.experiment.schema import Experiment

_KEY = "data.label_budget"


def training_budget(experiment: "Experiment", data: ImageData) -> int:
    """What the budget leaves after any labels that pick the epoch. `data` still has all of its labels."""
    budget, picking = (
        experiment.data.label_budget or 0,
        len(data.val) if experiment.picks_by_validation else 0,
    )
    if budget - picking < 2:
        raise InputError(
            f"is {budget:,}, and the {picking:,} validation labels count, since they decide where the run "
            "ends or which epoch it keeps. Lower data.val_size, or do without patience, stop_at_target and "
            "validation.keep: best.",
            _KEY,
        )
    if budget - picking > len(data.train):
        most = len(data.train) + picking
        raise InputError(f"is {budget:,}, and only {most:,} labels are there to use.", _KEY)
    return budget - picking


def within_budget(experiment: "Experiment", data: ImageData, chosen: Indices | None = None) -> ImageData:
    """`chosen` are the typical images. Only a run finds those, and for planning a uniform draw stands in."""
    if not experiment.data.label_budget or experiment.recipe.converts_classifier:
        return data
    labelled = data if experiment.recipe.uses_labels else replace(data, train=data.bank or data.train)
    if not data.classes:
        raise InputError("needs labels, and the data has none.", _KEY)
    count, seed = training_budget(experiment, labelled), experiment.seed
    if chosen is None and experiment.data.label_choice == "balanced":
        chosen = balanced_order(labelled.train.labels.numpy(), seed)
    elif chosen is None:
        chosen = uniform_order(len(labelled.train), seed)
    rows = np.sort(chosen[:count])
    train = labelled.train.subset(rows)
    if not experiment.recipe.uses_labels:
        return replace(data, bank=train)
    before, after = (len(each.owners.names) if each.owners else 0 for each in (data.train, train))
    if experiment.has_natural_users and after < before:
        raise InputError(f"leaves {before - after:,} users without a label at seed {seed}. Raise it.", _KEY)
    return replace(data, train=train, pool=data.all_images, labelled=data.labelled_rows[rows])


def label_counts(experiment: "Experiment", data: ImageData) -> Metrics:
    """`labels` are all that shape its weights. The test split's only score them, once."""
    inherited = [each for each in map(_labels_behind, (experiment.init_from, experiment.teacher)) if each]
    training = len(data.train) if experiment.recipe.uses_labels else 0
    if experiment.recipe.converts_classifier:  # It is the same model, with other numbers.
        if not inherited:
            return {}  # Unknown must not pass for none.
        training, inherited = sum(inherited), []
    scoring = len(data.val) + len(data.bank or ()) if data.classes and experiment.validation.per_epoch else 0
    picking = scoring if experiment.picks_by_validation else 0
    counts: Metrics = {
        "labels": training + picking,
        "labels/training": training,
        "labels/picking": picking,
        "labels/monitoring": scoring - picking,
    }
    return counts | ({"labels/inherited": max(inherited)} if inherited else {})


def _labels_behind(place: Path | None) -> int | None:
    """Known only of a run folder, or a checkpoint in one."""
    if place is None or not (place.is_dir() or place.parent.name == "checkpoints"):
        return None
    metrics = (RunFolder(place if place.is_dir() else place.parent.parent).summary() or {}).get("metrics", {})
    return int(metrics["labels"] + metrics.get("labels/inherited", 0)) if "labels" in metrics else None
