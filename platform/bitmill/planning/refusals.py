"""What an experiment cannot do with its images, its starting weights or its teacher."""

from bitmill.config.errors import InputError, suggest
from bitmill.data.images import ImageData
from bitmill.experiment.schema import Experiment
from bitmill.planning.dry_run import DryRun
from bitmill.planning.resolution import Resolved
from bitmill.recipes.fixmatch import require_pixels
from bitmill.weights.teacher import check_fit, require_classifier


def refuse_misfits(run: Resolved) -> None:
    experiment, data = run.experiment, run.data
    if experiment.is_trained:
        experiment.model.require_torch(data.image_shape, experiment.recipe.output_count(data))
    if experiment.data.augment.strong_share:
        require_pixels(data)
    for key, needs_score in (
        ("patience", experiment.patience),
        ("low_bit.order", experiment.low_bit and experiment.low_bit.picks_by_validation),
    ):
        if needs_score and not data.classes:
            raise InputError("needs a score, and the data has no labels. See recipe.knn_data.", key)
    if not (steps := experiment.epoch_steps(data)):
        images = experiment.recipe.epoch_images(data)
        problem = f"{experiment.batch_size:,} is more than the {images:,} training images of an epoch."
        raise InputError(f"{problem} It would have no step. Lower it, or set steps_per_epoch.", "batch_size")
    if experiment.validation.per_epoch > steps:
        raise InputError(f"is more than the {steps:,} steps of an epoch.", "validation.per_epoch")
    check_partition(experiment, data)
    if teacher := run.coming.get("teacher"):
        require_classifier(teacher.plan.experiment.recipe.output == "classes", teacher.file)
        check_fit(teacher.data, data)


def check_partition(experiment: Experiment, data: ImageData) -> None:
    if (owned := experiment.owned_images(data.train)) and experiment.recipe.draws_unlabelled:
        experiment.exchange.partition.with_unlabelled(data, owned, experiment.seed)


def check_target(experiment: Experiment, data: ImageData, tried: DryRun) -> None:
    valid = [
        name
        for name in tried.ranking_metrics
        if (experiment.validation.per_epoch or not name.startswith("val/"))
        and len(data.classes) >= (5 if "top5" in name else 2 if "top1" in name else 0)
    ]
    for name, goal in experiment.target.items():
        if name not in valid:
            reason = " The test split is scored only once, at the end." if name.startswith("test/") else ""
            raise InputError(f"cannot be on '{name}'.{reason} {suggest(name, valid)}", "target")
        if "top" in name and not 1 < goal <= 100:
            raise InputError(f"{name} is in per cent, so {goal:g} makes no target.", "target")
