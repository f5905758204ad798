"""Noticing a run that has failed to learn or lost its source's accuracy, and naming the likely remedy."""

import math

import numpy as np

from bitmill.data.images import ImageData, Split
from bitmill.data.keyed import Indices
from bitmill.data.photos.source import PhotoSplit
from bitmill.experiment.schema import Experiment
from bitmill.runs.correctness import Packed, unpack
from bitmill.stats.clear_loss import is_clear_loss
from bitmill.training.source_answers import SourceAnswers
from bitmill.training.train_state import TrainState

_FEW_STEPS = 100
_WELL_FITTED = 90
_LITTLE_SEEN = 0.5


def learning_warnings(
    experiment: Experiment, data: ImageData, state: TrainState, source: SourceAnswers, tested: Packed | None
) -> list[str]:
    """Of a finished run. `tested` says which test images it got right."""
    blanks = data.train.blanks if isinstance(data.train, PhotoSplit) else ()
    if experiment.validation.per_epoch:
        loss = _against_source(experiment, "validation", data.val, state.best_correct, source.val)
    else:
        loss = _against_source(experiment, "test", data.test, tested, source.test)
    return [*blanks, *(loss or _from_scores(experiment, data, state))]


def _against_source(
    experiment: Experiment, name: str, split: Split, record: Packed | None, source: Indices | None
) -> list[str]:
    """A recipe that takes a whole classifier is meant to keep its accuracy."""
    if experiment.recipe.takes != "classifier" or source is None or not (found := unpack(record)):
        return []
    own, theirs = found[0], source == split.labels.numpy()
    if not is_clear_loss(own, theirs, split.groups):
        return []
    _, remedy = experiment.recipe.explain_guessing(None)
    return [
        f"It is clearly worse than its source: it scores {100 * own.mean():.1f}% on the {name} images, "
        f"and the source {100 * theirs.mean():.1f}%. {remedy}"
    ]


def _remedy_for_images(data: ImageData) -> str | None:
    if isinstance(data.train, PhotoSplit) and data.train.blanks:
        return "See first to the pictures that are blank."
    if not isinstance(split := data.val, PhotoSplit) or split.framing.view == "whole":
        return None
    sizes, framing = split.store.sizes[split.rows], split.framing
    seen = float(np.median(sizes.min(1) / sizes.max(1))) * framing.shape[1] / framing.resize  # Of its length.
    remedy = f"It is scored on the middle {seen:.0%} of these long pictures: try data.view=whole."
    return remedy if seen < _LITTLE_SEEN else None


def _from_scores(experiment: Experiment, data: ImageData, state: TrainState) -> list[str]:
    first, last, best = state.history[0], state.history[-1], state.best or {}
    start, fitted = max(state.first_loss or 0, 1), last.get("train/top1", 0)
    lower = f"optimizer.lr={experiment.optimizer.lr / 10:g}"
    remedy = f"Try {lower}{', or optimizer=adam' if experiment.optimizer.name == 'sgd' else ''}."
    if experiment.is_federated and not state.traffic["bytes/up"]:
        return ["No user ever answered, so the weights are untrained. See exchange.dropout."]
    if "train/top1" in last and first.get("train/loss", 0) > 2 * start and fitted < _WELL_FITTED:
        rise = f"the loss shot up from {state.first_loss:.3g} to {first['train/loss']:.3g} in the first epoch"
        return [
            f"The rate is probably too high: {rise}, and it fits only {fitted:.0f}% of its training "
            f"images. {remedy}"
        ]
    if (
        (accuracy := best.get(experiment.selection_metric)) is None
        or "val/top1" not in best
        or experiment.data.name == "synthetic"
    ):
        return []
    share = np.bincount(data.val.labels).max() / len(data.val)
    # The best of several epochs beats guessing by luck, by about two standard errors.
    if (
        accuracy > 100 * (share + 2 * math.sqrt(share * (1 - share) / data.val.group_count))
        or accuracy == 100
    ):
        return []
    if best.get("val/balanced_top1", 0) > 100 * (1 + 1 / len(data.classes)) / 2:
        return []
    verdict, own_remedy = experiment.recipe.explain_guessing(_remedy_for_images(data))
    if own_remedy:
        remedy = own_remedy
    elif fitted >= _WELL_FITTED > 100 * share:
        remedy = "It fits its training images, so check the labels, or add images or pretrained weights."
    elif state.step < _FEW_STEPS and "round" not in last:
        remedy = f"It took only {state.step} steps: try more epochs, or a smaller batch_size."
    else:
        remedy += " If the loss hardly moved, try a higher rate. Otherwise check the labels."
    return [
        f"{verdict}: {accuracy:.1f}% is about what guessing the commonest class scores, "
        f"{100 * share:.1f}%. {remedy}"
    ]
