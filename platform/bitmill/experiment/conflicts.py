"""Refusals of an experiment's keys that are each valid alone."""

from typing import TYPE_CHECKING

from bitmill.config.errors import InputError
from bitmill.exchanges.partitions import Natural
from bitmill.recipes.low_bit import LowBit

if TYPE_CHECKING:
    from bitmill.experiment.schema import Experiment


def refuse_impossible(experiment: "Experiment") -> None:
    if experiment.exchange.users or not isinstance(experiment.exchange.partition, Natural):
        experiment.check_users()
    if experiment.gpu_share < 1 < experiment.workers:
        raise InputError("needs workers: 1, since a run's workers cannot share a GPU.", "gpu_share")
    is_decayed = "weight_decay" in experiment.optimizer.model_fields_set and experiment.optimizer.weight_decay
    if is_decayed and experiment.why_no_decay:
        raise InputError(f"must be 0: {experiment.why_no_decay}.", "optimizer.weight_decay")
    if experiment.low_bit and isinstance(experiment.recipe, LowBit):
        problem = f"cannot go with the recipe {experiment.recipe.name}, which has low-bit layers of its own."
        raise InputError(f"{problem} Use recipe: supervised.", "low_bit")
    if experiment.low_bit and (reason := experiment.recipe.why_no_low_bit):
        raise InputError(f"cannot go with the recipe {experiment.recipe.name}: {reason}.", "low_bit")
    if experiment.max_bytes and not experiment.recipe.trains:
        raise InputError("limits the bytes sent. For the model's size, use recipe.max_bytes.", "max_bytes")
    if experiment.teacher and (reason := experiment.recipe.why_no_teacher):
        raise InputError(f"cannot go with the recipe {experiment.recipe.name}: {reason}.", "teacher")
    if experiment.data.label_budget and getattr(experiment.low_bit_method, "is_by_sensitivity", False):
        problem = "cannot go with an order by sensitivity, which the validation labels decide."
        raise InputError(f"{problem} List the layers, or use forward.", "data.label_budget")
    if experiment.has_typical_labels and not experiment.recipe.uses_labels:
        problem = f"cannot be typical under {experiment.recipe.name}, which has yet to learn its features."
        raise InputError(f"{problem} Use balanced or uniform.", "data.label_choice")
    experiment.schedule.check(experiment.epochs)
    experiment.exchange.check_training(experiment.optimizer, experiment.precision)


def refuse_ignored(experiment: "Experiment") -> None:
    own_augment = experiment.data.augment != type(experiment.data).model_fields["augment"].default
    for key, is_ignored, problem in (
        (
            "data.augment",
            own_augment and not experiment.recipe.uses_labels,
            f"has no effect on {experiment.recipe.name}. See recipe.views.",
        ),
        (
            "loss_scale",
            experiment.loss_scale and experiment.precision != "fp16",
            "has no effect unless precision is fp16.",
        ),
        ("patience", experiment.patience and not experiment.validation.per_epoch, "needs validation."),
        (
            "patience",
            experiment.patience and experiment.validation.keep == "last",
            "needs validation.keep: best.",
        ),
        (
            "max_steps_per_epoch",
            experiment.max_steps_per_epoch and experiment.steps_per_epoch,
            "cannot be given beside steps_per_epoch. Keep one.",
        ),
        ("stop_at_target", experiment.stop_at_target and not experiment.target, "needs a target."),
        (
            "sync_batch_norm",
            experiment.sync_batch_norm and experiment.is_federated,
            "cannot join users who train alone.",
        ),
        (
            "init_partial",
            experiment.init_partial and not experiment.init_from,
            "has no effect without init_from.",
        ),
    ):
        if is_ignored:
            raise InputError(problem, key)
    if experiment.recipe.uses_labels and (keys := experiment.data.pair_settings()):
        raise InputError(f"shapes pairs of views, and {experiment.recipe.name} has none.", f"data.{keys[0]}")
    if not experiment.checkpoints.enabled and (
        experiment.stop_after_steps or experiment.stop_after_epochs or experiment.checkpoints.every_epochs
    ):
        raise InputError("must be true to stop and continue a run, or to keep epochs.", "checkpoints.enabled")
