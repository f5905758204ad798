"""From what the user typed to an experiment, with the defaults that follow from its other settings."""

from collections.abc import Iterable
from typing import Any

from bitmill.config.binding import bind
from bitmill.config.errors import InputError, Origin, located
from bitmill.config.nodes import Scalar, nest
from bitmill.config.sources import Assignment, ExperimentSource
from bitmill.experiment.conflicts import refuse_conflicts
from bitmill.experiment.schema import Experiment
from bitmill.recipes.unchanged import Unchanged


def read_experiment(
    source: ExperimentSource, point: Iterable[Assignment] = ()
) -> tuple[Experiment, dict[str, Origin]]:
    """The settings, at one point of a sweep if that is given, and where each was typed.

    No images or weights are read. What those decide is left to `planning.resolution`.
    """
    top = source.files[-1].origin
    default_name = nest(("name",), Scalar(source.default_name, top, quoted=True), top)
    layers = [default_name, *source.layers(point)]
    experiment, origins = bind(Experiment, layers, "", ["extends", "sweep", "minimize"])
    with located(origins):
        experiment = experiment if experiment.epochs else _without_training(experiment)
        refuse_conflicts(experiment)
    experiment = experiment.reset(experiment.recipe.ignored_keys)
    return experiment.changed(_defaults(experiment)), origins


def _without_training(experiment: Experiment) -> Experiment:
    """A recipe that has no epochs anyway, such as post-training, stays."""
    if experiment.uses("epochs"):
        if experiment.recipe.output != "classes":
            raise InputError(f"0 scores a classifier, and {experiment.recipe.name} gives features.", "epochs")
        if experiment.low_bit:
            remedy = "To round the weights without training, use recipe: post-training."
            raise InputError(f"0 trains nothing, and low-bit layers need training. {remedy}", "epochs")
        experiment = experiment.changed({"recipe": Unchanged()})
    return experiment.reset(experiment.recipe.ignored_keys)


def _defaults(experiment: Experiment) -> dict[str, Any]:
    recipe, optimizer, validation = experiment.recipe, experiment.optimizer, experiment.validation
    # Users are written out, since the result depends on them and must not on the workers.
    found: dict[str, Any] = {
        "exchange": experiment.exchange.with_defaults(experiment.users.count),
        "schedule": experiment.schedule.with_defaults(experiment.epochs),
    }
    for key, published in recipe.optimizer_defaults.get(optimizer.name, {}).items():
        if key not in optimizer.model_fields_set:
            found[f"optimizer.{key}"] = published
    if experiment.why_no_decay:
        found["optimizer.weight_decay"] = 0.0
    if not experiment.uses("epochs"):
        found |= {"epochs": 1, "validation.per_epoch": min(validation.per_epoch, 1)}
    elif experiment.data.label_budget and not (experiment.patience or "keep" in validation.model_fields_set):
        found["validation.keep"] = "last"  # Picking an epoch costs labels.
    # With users of their own choosing, the result must not depend on whether the workers happen to match.
    if recipe.syncs_batch_norm and "sync_batch_norm" not in experiment.model_fields_set:
        are_workers = experiment.exchange.users is None and not experiment.has_natural_users
        found["sync_batch_norm"] = are_workers and experiment.workers > 1
    return found
