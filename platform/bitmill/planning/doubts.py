"""What is allowed, and probably not what the user meant."""

from collections.abc import Iterator

import numpy as np

from bitmill.config.errors import InputError
from bitmill.data.images import ImageData, source_fingerprints
from bitmill.data.strong_views import StrongViews
from bitmill.recipes.distillation import Distillation
from bitmill.recipes.feature_probes import FeatureProbe
from bitmill.recipes.linear_probe import LinearProbe
from bitmill.runs.folder import RunFolder
from bitmill.training.exchanges.federated import Federated
from bitmill.training.experiment import Experiment
from bitmill.training.starting_weights import StartingWeights, own_weights
from bitmill.training.teacher import TeacherFile


def idle_settings(experiment: Experiment, data: ImageData) -> Iterator[str]:
    """Sentences on settings without effect. They are no errors, since a sweep may meet them at a point."""
    epochs, every = experiment.epochs, experiment.checkpoints.every_epochs
    yield from experiment.schedule.doubts(experiment.base_rate, epochs)
    if experiment.patience and experiment.patience >= epochs:
        yield f"patience has no effect: the run has only {epochs} epochs."
    if every and every > epochs:
        yield f"checkpoints.every_epochs has no effect: the run has only {epochs} epochs."
    if (experiment.max_steps_per_epoch or 0) > (steps := experiment.epoch_steps(data)):
        yield f"max_steps_per_epoch has no effect: an epoch has only {steps:,} steps."
    if (
        experiment.optimizer.weight_decay == 0
        and "no_decay" in experiment.optimizer.model_fields_set
        and experiment.optimizer.no_decay not in ((), ("batch-norm",))
    ):
        yield "optimizer.no_decay has no effect without optimizer.weight_decay."
    if experiment.distillation != Distillation() and not experiment.teacher:
        yield "distillation has no effect without a teacher."
    if isinstance(exchange := experiment.exchange, Federated):
        each = exchange.participation_for(0).per_round
        if abs(each - exchange.participation * experiment.users.count) > 0.25 * each:
            yield f"exchange.participation comes to {each:,} of the {experiment.users.count:,} users a round."
    yield from _idle_label_settings(experiment, data)
    if (tag := experiment.model.idle_tag) and not experiment.init_from:
        yield f"The model starts untrained: '{tag}' names weights, which only model.pretrained=true loads."
    if isinstance(experiment.recipe, LinearProbe | FeatureProbe) and not (
        experiment.init_from or experiment.model.published_name
    ):
        yield "Without init_from, the probe scores the features of an untrained network."


def _idle_label_settings(experiment: Experiment, data: ImageData) -> Iterator[str]:
    source, recipe = experiment.data, experiment.recipe
    if source.label_choice != "balanced" and not source.label_budget:
        yield "data.label_choice has no effect without data.label_budget."
    if source.label_budget and recipe.converts_classifier:
        yield f"data.label_budget has no effect: {recipe.name} reads no labels."
    if recipe.learns_unlabelled and len(data.all_images) == len(data.train):
        yield f"All images have labels, so {recipe.name} has little to add. See data.label_budget."
    if data.pool and not (source.label_budget or recipe.learns_unlabelled or recipe.converts_classifier):
        idle = (
            f"{recipe.name} does not learn from the {len(data.pool) - len(data.train):,} unlabelled images."
        )
        yield f"{idle} fixmatch and label-propagation do."
    if source.augment.strong_views != StrongViews() and not (
        source.augment.strong_share or recipe.learns_unlabelled
    ):
        yield "data.augment.strong_views has no effect without data.augment.strong_share."


def doubts_about_start(experiment: Experiment, data: ImageData, start: StartingWeights) -> Iterator[str]:
    if start.is_low_bit and isinstance(experiment.recipe, LinearProbe):
        problem = f"{start.path} is a low-bit network's, and frozen as a float one it gives other features."
        raise InputError(f"{problem} Use logistic-probe, or fine-tune it with its own recipe.", "init_from")
    if start.is_published:
        return
    if experiment.recipe.converts_classifier and start.image_shape not in (None, data.image_shape):
        before, now = ("x".join(map(str, each or ())) for each in (start.image_shape, data.image_shape))
        yield f"The starting weights were trained on {before} images, not {now}. That can lower the scores."
    for warning in (RunFolder(start.path.parent.parent).summary() or {}).get("warnings", []):
        yield f"Of the run that it starts from: {warning}"
    yield from _doubts_about_scored_images(experiment, data, start, "starting weights")


def doubts_about_teacher(experiment: Experiment, data: ImageData, teacher: TeacherFile) -> Iterator[str]:
    weights = own_weights(teacher.trained.file, {}, teacher.trained.checkpoint or {})
    return _doubts_about_scored_images(experiment, data, weights, "teacher's weights")


def _doubts_about_scored_images(
    experiment: Experiment, data: ImageData, weights: StartingWeights, role: str
) -> Iterator[str]:
    marks = np.array([int(mark, 16) for mark in weights.training_marks], np.uint64)
    if seen := _trained_on_before(experiment, data, weights):
        remedy = "Keep the data.val_size that they were trained with."
        images = f"{seen:,} of this run's {len(data.val):,} validation images"
        yield f"The {role} were trained on {images}. {remedy}"
    elif seen := int(
        np.isin(marks, np.concatenate([data.val.content_hashes, data.test.content_hashes])).sum()
    ):
        yield f"Of {len(marks)} sampled images that its {role} trained on, {seen} are scored here."


def require_trained_classifier(data: ImageData, start: StartingWeights | None) -> None:
    """For a recipe that trains nothing."""
    if start is None:
        raise InputError("is required: post-training quantizes a trained model.", "init_from")
    if start.is_low_bit or start.is_rounded:
        problem = f"{start.path} has low-bit layers already."
        raise InputError(f"{problem} Start from the float run.", "init_from")
    if start.heads or start.classes not in (None, data.classes):
        problem = f"{start.path} has no classifier for this data's classes, and post-training trains none."
        raise InputError(f"{problem} Fine-tune it first.", "init_from")


def _trained_on_before(experiment: Experiment, data: ImageData, start: StartingWeights) -> int:
    """Every source holds out the start of one fixed order, and trains on what follows."""
    own, earlier = experiment.data, start.data_settings
    if (
        not data.held_out
        or source_fingerprints(data.fingerprint)[-1] != source_fingerprints(start.data_fingerprint)[0]
        or "val_size" not in earlier
    ):
        return 0
    if earlier["val_size"] == own.val_size:
        return 0
    source = own.model_copy(
        update={key: earlier[key] for key in ("val_size", "train_size", "train_fraction")}
    )
    before = source.divide_any(source.read())
    return min(max(0, data.held_out - before.held_out), len(before.train))
