"""What a model card says of the data: the file's own scores on the test images, and their doubts."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from bitmill.config.errors import InputError, located
from bitmill.data.images import CPU, ImageData, Split, source_fingerprints
from bitmill.data.loader import make_batch
from bitmill.data.seeding import borrowed_globals
from bitmill.exchanges.group import WorkerGroup
from bitmill.recipes.supervised import Classifier
from bitmill.training.evaluation import Evaluator
from bitmill.training.replicas.replica import open_loader
from bitmill.weights.scored_images import data_for, training_images
from bitmill.weights.seen_images import recorded_here
from bitmill.weights.trained import Trained


@dataclass(frozen=True)
class Scores:
    images: Split
    counts: list[int]
    """By class, its test images. So are the next two."""
    hits: list[int]
    named: list[int]
    """How many images the file gave that class."""
    sizes: dict[str, int]
    """Of the run's training and validation split. Empty if these are not its images."""
    also_validated: bool
    doubts: list[str]

    @classmethod
    def of(
        cls,
        data: ImageData,
        answers: np.ndarray,
        sizes: dict[str, int],
        also_validated: bool,
        doubts: list[str],
    ) -> Self:
        truth = data.test.labels.numpy()
        counted = (truth, truth[truth == answers], answers)
        total, hits, named = (np.bincount(each, minlength=len(data.classes)).tolist() for each in counted)
        return cls(data.test, total, hits, named, sizes, also_validated, doubts)

    @property
    def accuracy(self) -> float:
        return 100 * sum(self.hits) / len(self.images)


def score_file(shipped: Trained, source: Trained) -> Scores:
    """An exported file names no folders, so the images are found by the weights that it was made from."""
    with located(source.origins):
        data, validation = data_for(source, "test"), None
        with suppress(InputError):
            validation = data_for(source, "val").val
        is_own = data.fingerprint == source_fingerprints(source.about["data"]["fingerprint"])[0]
        sizes = {"training": len(training_images(source))} if is_own else {}
    doubts = [replace(each, example=None).sentence() for each in data.left_out] + list(data.notices)
    if not (is_own or _are_its_test_images(source, data.test)):
        doubts.append("These are not just the test images that the model's run had.")
    if also_validated := bool(validation and _overlap(validation, data.test)):
        doubts.append(
            "These test images are also the validation images. If those chose the epoch or the settings, "
            "the scores are too high."
        )
    elif validation and is_own:
        sizes["validation"] = len(validation)
    return Scores.of(data, _answers(shipped, source, data), sizes, also_validated, doubts)


def _are_its_test_images(source: Trained, test: Split) -> bool:
    """Where they were named anew, only the run's record can tell."""
    record = recorded_here(source.weights.file, source.about)
    known = set(record.test["content"]) if record else set()
    return bool(known) and known == set(test.content_hashes)


def _overlap(first: Split, second: Split) -> bool:
    if first.marks is not None and second.marks is not None:
        return bool(np.isin(first.content_hashes, second.content_hashes).mean() > 0.5)
    some = np.arange(min(len(first), len(second), 8))
    return torch.equal(make_batch(first, some).images, make_batch(second, some).images)


def _answers(shipped: Trained, source: Trained, data: ImageData) -> np.ndarray:
    """The file's classes, as `eval` finds them."""
    learner, settings = shipped.learner(data, CPU, shipped.engine(None)), source.experiment
    with borrowed_globals(), open_loader(settings, data, CPU) as loader:
        Evaluator(settings, loader, WorkerGroup(device=CPU)).score(learner, data.test, "fp32")
    assert isinstance(learner, Classifier)
    return np.asarray(learner.answers[1])
