"""Scoring trained weights on a split."""

import logging

import torch

from bitmill.cluster.capacity import this_machine
from bitmill.config.errors import located
from bitmill.data.images import ImageData
from bitmill.data.listings.class_names import are_numbers, by_value
from bitmill.data.seeding import borrowed_globals
from bitmill.data.source import DataSource
from bitmill.exchanges.group import WorkerGroup
from bitmill.recipes.recipe import Learner
from bitmill.runs.folder import Metrics
from bitmill.training.evaluation import Evaluator
from bitmill.training.replicas.replica import open_loader
from bitmill.weights.scored_images import data_for
from bitmill.weights.trained import Trained

log = logging.getLogger(__name__)


def score_split(
    trained: Trained, split: str, engine: str | None = None
) -> tuple[Metrics, Learner, ImageData]:
    """The learner then knows its answer for each image."""
    settings = trained.experiment
    with located(trained.origins):
        engine = trained.engine(engine)
        placement = this_machine().place(1, settings.threads, trained.device(engine))
        data = data_for(trained, split)
        if not trained.about:
            _mention_class_order(settings.data, data.classes)
        device = torch.device(placement.device)
        learner = trained.learner(data, device, engine)
        # The other engines have no half precision.
        precision = settings.precision if engine == "torch" else "fp32"
    with borrowed_globals(placement.threads), open_loader(settings, data, device) as loader:
        evaluator = Evaluator(settings, loader, WorkerGroup(device=device))
        scores, times = evaluator.score(learner, getattr(data, split), precision)
        scores |= evaluator.baselines(data, getattr(data, split))
    # In `bench` and in reports, a latency is by default one image's.
    times = {name.replace("latency_", "batch_latency_"): each for name, each in times.items()}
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
