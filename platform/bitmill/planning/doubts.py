"""What is allowed, and probably not what the user meant."""

from collections.abc import Iterator

from bitmill import readable
from bitmill.data.images import ImageData
from bitmill.data.photos.imagenet import Imagenet, Imagenette, TinyImagenet
from bitmill.exchanges.federated import Federated
from bitmill.experiment.label_counts import label_counts
from bitmill.experiment.schema import Experiment
from bitmill.recipes.distillation import Distillation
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
    if data.train.owners and experiment.uses("exchange") and not experiment.has_natural_users:
        yield "The data's users have no effect without exchange.partition: natural."
    if experiment.data.label_choice != "balanced" and not experiment.data.label_budget:
        yield "data.label_choice has no effect without data.label_budget."
    if (tag := experiment.model.idle_tag) and not experiment.init_from:
        yield f"The model starts untrained: '{tag}' names weights, which only model.pretrained=true loads."
    yield from experiment.recipe.doubts(experiment.data, data)


def notices(experiment: Experiment, data: ImageData, start: StartingWeights | None) -> Iterator[str]:
    """Sentences that stay with the run, in its summary."""
    yield from (each.sentence() for each in data.left_out)
    yield from data.notices
    if data.test.groups is not None:
        images = f"The {len(data.test):,} test images are of {readable.count(data.test.group_count, 'group')}"
        yield f"{images}, which intervals and claims count in their place."
    yield from experiment.recipe.check_start(start, data)
    if experiment.data.label_budget and (inherited := label_counts(experiment, data).get("labels/inherited")):
        yield f"Its budget does not count the {inherited:,} labels of the run that it starts or learns from."
    if start and not start.is_published:
        for warning in (RunFolder(start.path.parent.parent).summary() or {}).get("warnings", []):
            yield f"Of the run that it starts from: {warning}"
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
