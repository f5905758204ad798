"""`bitmill eval`."""

import logging
import os
from typing import Any

import numpy as np
import torch

from bitmill.cluster.capacity import this_machine
from bitmill.config.errors import InputError, located
from bitmill.config.sources import Overrides
from bitmill.data.images import ImageData
from bitmill.data.photos.class_names import are_numbers, by_value
from bitmill.data.seeding import borrowed_globals
from bitmill.data.source import DataSource
from bitmill.exchanges.group import WorkerGroup
from bitmill.recipes.recipe import Learner
from bitmill.recipes.supervised import Classifier
from bitmill.runs.folder import Metrics
from bitmill.runs.left_out import as_json
from bitmill.training.evaluation import Evaluator, prefixed
from bitmill.training.replicas.replica import open_loader
from bitmill.weights.scored_images import data_for
from bitmill.weights.trained import Trained, open_trained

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
        The metrics under names such as `test/top1` and `test/loss`. Images that the weights have met are
        not scored, and `left_out` then counts them by reason. Any `notices` are doubts about the score.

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
    said = {"left_out": as_json(data.left_out), "notices": list(data.notices)}
    return prefixed(split, scores) | details | {key: each for key, each in said.items() if each}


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
