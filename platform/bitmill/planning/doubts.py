"""What is allowed, and probably not what the user meant."""

from collections.abc import Iterator

from bitmill.config.errors import InputError
from bitmill.data.augmentation.strong_views import StrongViews
from bitmill.data.images import ImageData
from bitmill.data.photos.imagenet import Imagenet, Imagenette, TinyImagenet
from bitmill.exchanges.federated import Federated
from bitmill.experiment.schema import Experiment
from bitmill.recipes.distillation import Distillation
from bitmill.recipes.feature_probes import FeatureProbe
from bitmill.recipes.linear_probe import LinearProbe
from bitmill.runs.folder import RunFolder
from bitmill.weights.starting import StartingWeights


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


def doubts_about_scores(
    experiment: Experiment, data: ImageData, start: StartingWeights | None
) -> Iterator[str]:
    """Where nobody can tell which images the weights were trained on."""
    unknown = "Nothing records which images its starting weights or teacher were trained on."
    if "test" in data.may_be_seen:
        too_high = "If those include this data, its validation and test scores are too high."
        yield f"{unknown} {too_high} Name new images with data.test."
    elif data.may_be_seen:
        yield f"{unknown} Its validation images are held-out training images, so that score may be too high."
    source = experiment.data
    is_from_training = isinstance(source, Imagenette | TinyImagenet) or (
        isinstance(source, Imagenet) and source.val_size
    )
    if start and start.is_published and is_from_training:
        yield "It is scored on ImageNet's training photos, on which most published weights are trained."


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
