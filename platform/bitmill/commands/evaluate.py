"""`bitmill eval`."""

import os
from typing import Any

import numpy as np

from bitmill.config.errors import InputError
from bitmill.config.sources import Overrides
from bitmill.deployment.scoring import score_split
from bitmill.recipes.supervised import Classifier
from bitmill.runs.left_out import as_json
from bitmill.training.evaluation import prefixed
from bitmill.weights.reader import Checkpoint, read_weights
from bitmill.weights.trained import Trained

_MOST_CLASSES = 5000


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
        Times such as `test/batch_latency_mean_ms` are those of `validation.batch_size` images at once.

    Raises:
        InputError: The weights or the images cannot be read, or do not fit each other.

    Example:
        >>> run = bitmill.run("quickstart", {"epochs": 1}, local=True)["run_dir"]
        >>> bitmill.evaluate(run)["test/count"]
        360
    """
    if split not in ("val", "test"):
        raise InputError(f"cannot be '{split}'. Valid: val, test.", "--split")
    trained = Trained.of(read_weights(run_or_file), overrides, needs_data=True, with_recipe_plugin=True)
    if per_class and trained.experiment.recipe.output != "classes":
        raise InputError("needs a classifier, and this model gives features.", "--per-class")
    scores, learner, data = score_split(trained, split, engine)
    if not isinstance(trained.weights, Checkpoint):
        # SimSiam's projector, on which these are measured, is not known.
        scores = {name: each for name, each in scores.items() if name not in ("spread", "effective_rank")}
    details = _per_class(learner, data.classes) if per_class and isinstance(learner, Classifier) else {}
    said = {"left_out": as_json(data.left_out), "notices": list(data.notices)}
    return prefixed(split, scores) | details | {key: each for key, each in said.items() if each}


def _per_class(learner: Classifier, classes: tuple[str, ...]) -> dict[str, Any]:
    if len(classes) > _MOST_CLASSES:
        raise InputError(f"is for at most {_MOST_CLASSES:,} classes.", "--per-class")
    confusion = np.zeros((len(classes), len(classes)), np.int64)
    np.add.at(confusion, tuple(learner.answers), 1)
    counts = (each.tolist() for each in (confusion.diagonal(), confusion.sum(1), confusion.sum(0)))
    return {
        "per_class": [
            {
                "class": name,
                "count": count,
                "recall": 100 * hits / count if count else None,
                "precision": 100 * hits / named if named else None,
            }
            for name, hits, count, named in zip(classes, *counts, strict=True)
        ],
        "confusion": confusion.tolist(),
    }
