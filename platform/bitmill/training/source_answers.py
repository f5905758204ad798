"""The classes that a low-bit run's source gives the scored images, computed once and kept on disk."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import cast

import numpy as np

from bitmill.data.cache import kept
from bitmill.data.images import ImageData, Split
from bitmill.data.keyed import Indices
from bitmill.data.seeding import borrowed_globals
from bitmill.exchanges.group import WorkerGroup
from bitmill.experiment.schema import Experiment
from bitmill.recipes.recipe import Learner, Predictions
from bitmill.runs.folder import Metrics
from bitmill.training.evaluation import Evaluator
from bitmill.training.image_key import image_key
from bitmill.weights.source_model import may_classify, source_identity, source_learner
from bitmill.weights.starting import StartingWeights

_REVISION = 1
"""Raise it when what is cached changes."""
_STORED_AS = "<i4"


class _NoClassifier(Exception):
    """The starting weights are none."""


@dataclass(frozen=True)
class SourceAnswers:
    """For each image of the split."""

    val: Indices | None = None
    test: Indices | None = None


def beside_source(scores: Metrics, own: Predictions | None, source: Indices | None) -> Metrics:
    """The scores, with the source's accuracy and the two's agreement after the run's own accuracy."""
    if own is None or source is None:
        return scores
    shares = {
        name: 100 * int(np.count_nonzero(source == other)) / len(source)
        for name, other in (("source_top1", own.labels), ("agreement", own.predicted))
    }
    # A recipe plug-in may mean something else by one of these names.
    return scores if shares.keys() & scores else {"top1": scores["top1"]} | shares | scores


def may_have_source(experiment: Experiment, data: ImageData, start: StartingWeights) -> bool:
    return bool(experiment.low_bit) and experiment.recipe.output == "classes" and may_classify(start, data)


def source_answers(evaluator: Evaluator, data: ImageData, start: StartingWeights) -> SourceAnswers:
    """All workers call it. The test's are taken now too, since the file may be gone by the run's end."""
    experiment, group = evaluator.experiment, evaluator.group

    @cache
    def source() -> Learner:
        learner = source_learner(experiment, data, start, group.device)
        if not all(group.gather(learner is not None)) or learner is None:
            raise _NoClassifier
        return learner

    def predict(split: Split) -> bytes:
        evaluator.score(source(), split, "fp32")
        return cast(Predictions, source().predictions).predicted.astype(_STORED_AS).tobytes()

    def answers(name: str) -> Indices:
        images, state = image_key(experiment, data, split := getattr(data, name))
        subject = "source's answers", _REVISION, source_identity(experiment, start), images, name
        content = _kept_by_leader(group, subject, state, partial(predict, split))
        return np.frombuffer(content, _STORED_AS).astype(np.int64)

    try:
        with borrowed_globals():
            test = answers("test")
            if not experiment.validation.per_epoch:
                return SourceAnswers(None, test)
            return SourceAnswers(test if data.validates_on_test else answers("val"), test)
    except _NoClassifier:
        return SourceAnswers()


def _kept_by_leader(group: WorkerGroup, subject: object, state: str, make: Callable[[], bytes]) -> bytes:
    """Each node has a cache of its own, so only the leader's counts. If that lacks it, all workers `make`."""

    def make_with_all() -> bytes:
        group.from_leader(None)
        return make()

    if group.leads:
        return group.from_leader(kept(subject, state, ".classes", make_with_all))
    while (content := group.from_leader(None)) is None:
        make()
    return content
