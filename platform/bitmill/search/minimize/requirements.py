"""Refusals of experiments on which a search could give no sound answer."""

import math

from bitmill import readable
from bitmill.config.errors import InputError
from bitmill.config.minimize_settings import MinimizeSettings
from bitmill.planning.plan import Plan
from bitmill.search.minimize.ladder import Ladder
from bitmill.stats.paired import Groups
from bitmill.stats.power import ASSUMED_DISAGREEMENT, images_needed, least_tolerance, usual_tolerance


def require_sound_run(plan: Plan, ladder: Ladder) -> None:
    experiment = plan.experiment
    if not plan.data.classes:
        raise InputError("has no labels to measure accuracy on. See recipe.knn_data.", "data")
    if plan.data.validates_on_test:
        raise InputError(
            "the test images also serve for validation, so they cannot confirm what they helped to choose. "
            "Hold out training images for validation, as in data.val_size=1000.",
            "data.val_size",
        )
    for split, role in (("train", "training"), ("val", "validation")):
        if copies := plan.data.test_copies[split]:
            problem = f"{copies:,} of the {plan.data.test_images:,} test images are {role} images too"
            remedy = "Remove data.copies: keep, so that they are left out of the test."
            raise InputError(f"{problem}, so they cannot confirm what they helped to shape. {remedy}", "data")
    if "test" in plan.data.may_be_seen:
        raise InputError(
            "the test images are held out of this data, on which the starting weights or the teacher may "
            "have been trained. They cannot confirm anything. Name images that those have never seen.",
            "data.test",
        )
    if not experiment.validation.per_epoch:
        raise InputError(
            "must be at least 1, since the search compares validation scores.", "validation.per_epoch"
        )
    for key in ("stop_after_steps", "stop_after_epochs"):
        if getattr(experiment, key):
            raise InputError(
                "would leave the runs unfinished. To pause a search, set minimize.max_minutes.", key
            )
    if ladder.exports and not experiment.checkpoints.enabled:
        raise InputError("must be true, since the answer is an exported model.", "checkpoints.enabled")


def require_enough_images(plan: Plan, groups: Groups | None, goal: MinimizeSettings) -> None:
    """Where copies or groups leave fewer than the user gave. A split that is just small gets a warning."""
    images, independent = plan.data.test_images, plan.data.test_groups
    is_fewer = independent < images or any(each.split == "test" for each in plan.data.left_out)
    if (least := least_tolerance(images, groups, goal.alpha)) < goal.tolerance or (
        images > 1 and not is_fewer
    ):
        return
    shown = readable.points(min(math.ceil(10 * least) / 10, 100))
    raise InputError(
        f"{readable.images_of_groups(images, independent, 'test')} cannot show a loss under "
        f"{readable.points(goal.tolerance)}. Even a model that answered exactly as the baseline does could "
        f"lose {shown} on others. {tolerance_advice(images, groups, goal)}",
        "minimize.within",
    )


def require_same_scores(plan: Plan, baseline: Plan) -> None:
    if plan.data.scored_on != baseline.data.scored_on:
        raise InputError(
            "is scored on other images than the baseline, so the two cannot be compared.", "data"
        )
    if plan.experiment.recipe.metric != baseline.experiment.recipe.metric:
        problem = f"is scored by {plan.experiment.recipe.metric}, and the baseline by another metric."
        raise InputError(problem, "recipe")


def tolerance_advice(images: int, groups: Groups | None, goal: MinimizeSettings) -> str:
    unit = "test images" if groups is None else "groups of test photos"
    needed = (
        f"Showing a loss under {readable.points(goal.tolerance)} takes about "
        f"{images_needed(goal.tolerance, goal.alpha):,} {unit}, if the models disagree on "
        f"{ASSUMED_DISAGREEMENT:.0%} of them."
    )
    usual = math.ceil(10 * usual_tolerance(images, groups, goal.alpha)) / 10
    return f"{needed} These are enough for about --within {usual:g}." if usual < 100 else needed
