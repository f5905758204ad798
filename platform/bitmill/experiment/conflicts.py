"""Refusals of an experiment's keys that are each valid alone."""

from bitmill.config.errors import InputError
from bitmill.experiment.schema import Experiment
from bitmill.inference.onnx_import.model import OnnxModel


def check_users(experiment: Experiment) -> None:
    if experiment.is_federated and not experiment.exchange.users:
        raise InputError("is required: how many users own the training images.", "exchange.users")
    users = experiment.users.count
    if users < experiment.workers:
        problem = f"is {users}, but each of the {experiment.workers} workers must host at least one user."
        raise InputError(problem, "exchange.users")
    if users > experiment.users.batch_size:
        key = "exchange.users" if experiment.exchange.users else "workers"
        raise InputError(f"a batch_size of {experiment.batch_size} cannot be cut into {users:,} shards.", key)
    if not experiment.users.smallest_part:
        images = experiment.users.batch_size // users
        problem = f"a user's {images} images cannot be cut into {experiment.accumulate:,} parts."
        raise InputError(problem, "accumulate")


def refuse_conflicts(experiment: Experiment) -> None:
    if experiment.exchange.users or not experiment.has_natural_users:
        check_users(experiment)
    if experiment.gpu_share < 1 < experiment.workers:
        raise InputError("needs workers: 1, since a run's workers cannot share a GPU.", "gpu_share")
    is_decayed = "weight_decay" in experiment.optimizer.model_fields_set and experiment.optimizer.weight_decay
    if is_decayed and experiment.why_no_decay:
        raise InputError(f"must be 0: {experiment.why_no_decay}.", "optimizer.weight_decay")
    if experiment.low_bit and (reason := experiment.recipe.why_no_low_bit):
        raise InputError(f"cannot go with the recipe {experiment.recipe.name}: {reason}.", "low_bit")
    if experiment.max_bytes and not experiment.uses("exchange"):
        raise InputError("limits the bytes sent. For the model's size, use recipe.max_bytes.", "max_bytes")
    if experiment.teacher and (reason := experiment.recipe.why_no_teacher):
        raise InputError(f"cannot go with the recipe {experiment.recipe.name}: {reason}.", "teacher")
    if experiment.data.label_budget and experiment.low_bit and experiment.low_bit.picks_by_validation:
        problem = "cannot go with an order by sensitivity, which the validation labels decide."
        raise InputError(f"{problem} List the layers, or use forward.", "data.label_budget")
    if experiment.group_norm and isinstance(experiment.model, OnnxModel):
        raise InputError("cannot replace the batch-norms of an ONNX file.", "group_norm")
    experiment.recipe.check_source(experiment.data)
    experiment.schedule.check(experiment.epochs)
    experiment.exchange.check_training(experiment.optimizer, experiment.precision)
    _refuse_ignored(experiment)


def _refuse_ignored(experiment: Experiment) -> None:
    if experiment.loss_scale and experiment.precision != "fp16":
        raise InputError("has no effect unless precision is fp16.", "loss_scale")
    if experiment.patience and not experiment.validation.per_epoch:
        raise InputError("needs validation.", "patience")
    if experiment.patience and experiment.validation.keep == "last":
        raise InputError("needs validation.keep: best.", "patience")
    if experiment.max_steps_per_epoch and experiment.steps_per_epoch:
        raise InputError("cannot be given beside steps_per_epoch. Keep one.", "max_steps_per_epoch")
    if experiment.stop_at_target and not experiment.target:
        raise InputError("needs a target.", "stop_at_target")
    if experiment.sync_batch_norm and experiment.is_federated:
        raise InputError("cannot join users who train alone.", "sync_batch_norm")
    if experiment.init_partial and not experiment.init_from:
        raise InputError("has no effect without init_from.", "init_partial")
    if not experiment.checkpoints.enabled and (
        experiment.stop_after_steps or experiment.stop_after_epochs or experiment.checkpoints.every_epochs
    ):
        raise InputError("must be true to stop and continue a run, or to keep epochs.", "checkpoints.enabled")
