"""`bitmill eval`."""

import logging
import os
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from bitmill.cluster.capacity import this_machine
from bitmill.config.errors import InputError, located, suggest
from bitmill.config.sources import Overrides
from bitmill.data.images import UNCHANGED, ImageData, Split, Splits, source_fingerprints
from bitmill.data.photos.class_names import are_numbers, by_value
from bitmill.data.photos.source import PhotoSource
from bitmill.data.seeding import borrowed_globals
from bitmill.data.source import DataSource
from bitmill.recipes.recipe import Learner
from bitmill.recipes.supervised import Classifier
from bitmill.runs.folder import Metrics
from bitmill.training.evaluation import Evaluator, prefixed
from bitmill.training.group import WorkerGroup
from bitmill.training.label_budget import within_budget
from bitmill.training.replica import open_loader
from bitmill.training.trained import Trained, open_trained

_MOST_CLASSES = 5000

log = logging.getLogger(__name__)


def evaluate(
    run_or_file: str | os.PathLike[str],
    overrides: Overrides = (),
    *,
    split: str = "test",
    per_class: bool = False,
    engine: str | None = None,
) -> dict[str, Any]:
    """Score a trained model on its own validation or test images, or on other data. It starts no Ray.

    Args:
        run_or_file: A run folder, which stands for its best weights, a checkpoint, or an exported file.
        overrides: Settings such as `data.root=...`, to score on other images.
        split: The images to score: `val` or `test`.
        per_class: Add `per_class`, with each class's `count`, `recall` and `precision`, and `confusion`,
            whose rows are the true classes and whose columns the predicted ones, in that same order.
        engine: `xnor` computes on packed bits. The default is `torch`, or `onnxruntime` for ONNX.

    Returns:
        The metrics under names such as `test/top1` and `test/loss`.

    Raises:
        InputError: The weights or the images cannot be read, or do not fit each other.

    Example:
        >>> run = bitmill.run("quickstart", {"epochs": 1}, local=True)["run_dir"]
        >>> bitmill.evaluate(run)["test/count"]
        360
    """
    if split not in ("val", "test"):
        raise InputError(f"cannot be '{split}'. Valid: val, test.", "--split")
    trained = open_trained(run_or_file, overrides, needs_data=True, with_recipe_plugin=True)
    if per_class and not trained.experiment.recipe.uses_labels:
        raise InputError("needs a classifier, and this model gives features.", "--per-class")
    scores, learner, data = score_split(trained, split, engine)
    if trained.is_exported or not trained.checkpoint:
        # SimSiam's projector, on which these are measured, is not known.
        scores = {name: each for name, each in scores.items() if name not in ("spread", "effective_rank")}
    details = _per_class(learner, data.classes) if per_class and isinstance(learner, Classifier) else {}
    return prefixed(split, scores) | details


def score_split(
    trained: Trained, split: str, engine: str | None = None
) -> tuple[Metrics, Learner, ImageData]:
    """The learner then knows its answer for each image."""
    settings = trained.experiment
    with located(trained.origins):
        engine = trained.engine(engine)
        placement = this_machine().place(1, settings.threads, trained.device(engine))
        data = data_for(trained, split)
        if not trained.checkpoint:
            _mention_class_order(settings.data, data.classes)
        device = torch.device(placement.device)
        learner = trained.placed_learner(data, device, engine)
        # The other engines have no half precision.
        precision = settings.precision if engine == "torch" else "fp32"
    with borrowed_globals(placement.threads), open_loader(settings, data, device) as loader:
        evaluator = Evaluator(settings, loader, WorkerGroup(device=device))
        scores, times = evaluator.score(learner, getattr(data, split), precision)
        scores |= evaluator.baselines(data, getattr(data, split))
    return scores | times, learner, data


def _mention_class_order(source: DataSource, classes: tuple[str, ...]) -> None:
    """Another program's weights do not say which output is which class."""
    if (
        getattr(source, "class_order", "fixed") is None
        and are_numbers(classes)
        and by_value(classes) != sorted(classes)
    ):
        other = "text" if list(classes) == by_value(classes) else "number"
        order = f"The outputs are taken for the classes {', '.join(classes[:4])} and so on."
        log.warning("%s If the weights have them in the other order, set data.class_order=%s.", order, other)


def _per_class(learner: Classifier, classes: tuple[str, ...]) -> dict[str, Any]:
    if len(classes) > _MOST_CLASSES:
        raise InputError(f"is for at most {_MOST_CLASSES:,} classes.", "--per-class")
    confusion = np.zeros((len(classes), len(classes)), np.int64)
    np.add.at(confusion, tuple(learner.answers), 1)
    rows = zip(
        classes,
        confusion.diagonal().tolist(),
        confusion.sum(1).tolist(),
        confusion.sum(0).tolist(),
        strict=True,
    )
    return {
        "per_class": [
            {
                "class": name,
                "count": count,
                "recall": 100 * hits / count if count else None,
                "precision": 100 * hits / named if named else None,
            }
            for name, hits, count, named in rows
        ],
        "confusion": confusion.tolist(),
    }


def data_for(trained: Trained, split: str) -> ImageData:
    """Prepared and labelled as the weights expect, whatever data the overrides name."""
    source, known = _framed_source(trained), trained.checkpoint and trained.checkpoint["data"]
    if trained.experiment.recipe.uses_labels:
        splits = _scored_images(trained, source, split)
        classes = trained.classes if known else splits.classes
        scored = _relabelled(splits.train, splits.classes, classes)
        data = ImageData(scored, scored, scored, classes, UNCHANGED, splits.fingerprint)
    else:
        data = _data_with_neighbours(trained, source)
    marks = np.array([int(mark, 16) for mark in known["training_marks"]] if known else [], np.uint64)
    if seen := int(np.isin(marks, getattr(data, split).content_hashes).sum()):
        log.warning(
            "Of %d sampled training images, %d are among those scored, so the score is too high.",
            len(marks),
            seen,
        )
    if known and known["prepared"] != data.train.is_prepared:
        kinds = ["pixels", "floats that a plug-in Dataset prepared"]
        problem = (
            f"gives {kinds[data.train.is_prepared]}, and the model was trained on {kinds[known['prepared']]}."
        )
        raise InputError(problem, "data")
    return replace(data, normalization=UNCHANGED if data.train.is_prepared else trained.normalization)


def training_images(trained: Trained) -> Split:
    """Those that its data settings give today, whatever their labels."""
    return trained.experiment.recipe.load_data(_framed_source(trained)).all_images


def _data_with_neighbours(trained: Trained, source: DataSource) -> ImageData:
    """For features, whose kNN score needs labelled training images too."""
    recipe, is_other = trained.experiment.recipe, _names_other_data(trained)
    names_labelled = any(each.target[1:2] == ("knn_data",) for each in trained.source.overrides)
    if is_other:
        source = source.model_copy(update={"train_size": None, "train_fraction": 1.0, "val_size": None})
        if not names_labelled:
            recipe = recipe.model_copy(update={"knn_data": None})  # Else the named data would not be scored.
    data = recipe.load_data(source)
    if not (is_other or names_labelled):
        data = within_budget(trained.experiment, data)
    if is_other or names_labelled:
        log.info(
            "The kNN score takes its neighbours from %s of this data's images, and scores the others.",
            f"{len(data.bank or ()):,}",
        )
    elif trained.checkpoint and data.fingerprint != trained.checkpoint["data"]["fingerprint"]:
        problem = "has changed since the run, so the images that it held out are no longer known."
        raise InputError(f"{problem} Name the images with data.root or recipe.knn_data.", "data")
    return data


def _names_other_data(trained: Trained) -> bool:
    places = (("data",), *(("data", key) for key in ("root", "train", "val", "test")))
    return any(trained.is_overridden(*place) for place in places)


def _scored_images(trained: Trained, source: DataSource, split: str) -> Splits:
    """As their `train`."""
    is_other = _names_other_data(trained)
    was_held_out = split == "val" and bool(source.val_size)
    if is_other and not was_held_out and (own := source.read_own_split(split)):
        return own
    splits = source.read()
    if (
        trained.checkpoint
        and splits.fingerprint == source_fingerprints(trained.checkpoint["data"]["fingerprint"])[0]
    ):
        return replace(splits, train=getattr(source.divide(splits), split))
    scored = getattr(splits, split) or splits.val
    if not is_other:
        if scored is None or was_held_out:
            problem = (
                f"has changed since the run, so the images that it held out for {split} are no longer known."
            )
            raise InputError(f"{problem} Name other images with data.root.", "data")
        log.warning("The data has changed since the run.")
    elif scored is None:
        if splits.test:
            raise InputError("has no validation split of its own. Use --split test.", "data")
        log.info("This data has no splits, so all of its %s images are scored.", f"{len(splits.train):,}")
    return replace(splits, train=scored or splits.train)


def _framed_source(trained: Trained) -> DataSource:
    """Any source prepares its images as the run's did."""
    source = trained.experiment.data
    folder = getattr(source, "unlabelled", None)
    if folder and not folder.is_dir() and trained.experiment.recipe.uses_labels:  # No score depends on it.
        source = source.model_copy(update={"unlabelled": None})
    if trained.checkpoint and isinstance(source, PhotoSource):
        source = source.framed_as(trained.framing)
    if not (trained.checkpoint and trained.is_overridden("data")):
        return source
    framing = trained.framing
    channels, height, width = framing.shape
    inherited: dict[str, Any] = {"channels": channels, "interpolation": framing.interpolation}
    if not trained.is_overridden("data", "image_size") and height == width:
        inherited |= {"image_size": height, "val_resize": framing.resize}
    keys = inherited.keys() & type(source).model_fields.keys()
    return source.model_copy(
        update={key: inherited[key] for key in keys if not trained.is_overridden("data", key)}
    )


def _relabelled(split: Split, names: tuple[str, ...], known: tuple[str, ...]) -> Split:
    """Classes are matched by name, so that data with fewer of them shifts no label."""
    places = {name: place for place, name in enumerate(known)}
    for label in split.labels.unique().tolist():
        if names[label] not in places:
            raise InputError(
                f"has the class '{names[label]}', and the model has not. {suggest(names[label], known)}",
                "data",
            )
    return replace(split, labels=torch.tensor([places.get(name, -1) for name in names])[split.labels])
