"""Refusals of experiments on which a search could give no sound answer."""

from bitmill.config.errors import InputError
from bitmill.inference.onnx_session import require_packages
from bitmill.planning.plan import Plan
from bitmill.runs.folder import LABELS, LATENCY

_STRAY_COPIES = 0.02
"""Real collections have a few duplicates. Up to this share they only get a note."""


def require_held_out_scores(plan: Plan) -> None:
    experiment = plan.experiment
    if not plan.data.classes:
        raise InputError("has no labels to measure accuracy on. See recipe.knn_data.", "data")
    if plan.data.validates_on_test:
        raise InputError(
            "the test images also serve for validation, so they cannot confirm what they helped to choose. "
            "Hold out training images for validation, as in data.val_size=1000.",
            "data.val_size",
        )
    if (copies := plan.data.test_copies["val"]) > _STRAY_COPIES * plan.data.test_images:
        problem = f"{copies:,} of the {plan.data.test_images:,} test images are validation images too"
        remedy = "Give validation its own images, or drop that split and set data.val_size."
        raise InputError(f"{problem}, so they cannot confirm what they helped to choose. {remedy}", "data")
    if not experiment.validation.per_epoch:
        raise InputError(
            "must be at least 1, since the search compares validation scores.", "validation.per_epoch"
        )
    for key in ("stop_after_steps", "stop_after_epochs"):
        if getattr(experiment, key):
            raise InputError(
                "would leave the runs unfinished. To pause a search, set minimize.max_minutes.", key
            )


def require_same_scores(plan: Plan, baseline: Plan) -> None:
    if plan.data.scored_on != baseline.data.scored_on:
        raise InputError(
            "is scored on other images than the baseline, so the two cannot be compared.", "data"
        )
    if plan.experiment.recipe.metric != baseline.experiment.recipe.metric:
        problem = f"is scored by {plan.experiment.recipe.metric}, and the baseline by another metric."
        raise InputError(problem, "recipe")


def require_weights(plan: Plan) -> None:
    if not plan.experiment.checkpoints.enabled:
        raise InputError("must be true, since the answer is an exported model.", "checkpoints.enabled")


def require_cost(baseline: Plan, cost: str) -> None:
    experiment = baseline.experiment
    if cost in ("model_bytes", LATENCY):
        require_weights(baseline)
    if cost == LATENCY:
        require_packages("onnx", "onnxscript", "onnxruntime", key="minimize.cost")
    is_alone = experiment.exchange.name == "allreduce" and experiment.users.count == 1
    if cost == "bytes/up" and (is_alone or not experiment.recipe.trains):
        problem = "is bytes/up, and this experiment sends nothing."
        raise InputError(f"{problem} Train it with several users, as in exchange.users=8.", "minimize.cost")
    if cost == LABELS and (experiment.recipe.converts_classifier or not experiment.recipe.uses_labels):
        problem = f"is labels, and {experiment.recipe.name} learns from none."
        raise InputError(f"{problem} Minimize the experiment that does.", "minimize.cost")
