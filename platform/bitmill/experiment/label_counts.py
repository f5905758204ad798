"""Counting the labels that a run uses."""

from pathlib import Path

from bitmill.data.images import ImageData
from bitmill.experiment.schema import Experiment
from bitmill.runs.folder import Metrics, RunFolder


def label_counts(experiment: Experiment, data: ImageData) -> Metrics:
    """`labels` are all that shape its weights. The test split's only score them, once."""
    inherited = [each for each in map(_labels_behind, (experiment.init_from, experiment.teacher)) if each]
    if not (own := experiment.recipe.label_counts(data, inherited)):
        return {}
    scoring = len(data.val) + len(data.bank or ()) if data.classes and experiment.validation.per_epoch else 0
    training, picking = own["labels/training"], scoring if experiment.picks_by_validation else 0
    return {
        "labels": training + picking,
        "labels/training": training,
        "labels/picking": picking,
        "labels/monitoring": scoring - picking,
    } | own


def _labels_behind(place: Path | None) -> int | None:
    """Known only of a run folder, or a checkpoint in one."""
    if place is None or not (place.is_dir() or place.parent.name == "checkpoints"):
        return None
    metrics = (RunFolder(place if place.is_dir() else place.parent.parent).summary() or {}).get("metrics", {})
    return int(metrics["labels"] + metrics.get("labels/inherited", 0)) if "labels" in metrics else None
