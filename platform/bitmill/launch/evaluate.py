"""`bitmill eval`."""

import logging
import os
from dataclasses import replace
from typing import Any

import torch

from bitmill.cluster.capacity import this_machine
from bitmill.config.errors import InputError, located, suggest
from bitmill.config.sources import Overrides
from bitmill.data.images import ImageData, Split
from bitmill.data.seeding import borrowed_globals
from bitmill.data.source import Source
from bitmill.launch.trained import Trained, open_trained
from bitmill.recipes.supervised import Supervised
from bitmill.runs.folder import Metrics
from bitmill.training.evaluation import Evaluator, prefixed
from bitmill.training.group import Group
from bitmill.training.learners import place_learner
from bitmill.training.replica import open_loader

log = logging.getLogger(__name__)


def evaluate(
    run_or_file: str | os.PathLike[str], overrides: Overrides = (), *, split: str = "test"
) -> Metrics:
    """Score a run's best weights, or a weights file, in this process. Nothing is written."""
    if split not in ("val", "test"):
        raise InputError(f"cannot be '{split}'. Valid: val, test.", "--split")
    trained = open_trained(run_or_file, overrides, needs_data=True)
    settings = trained.experiment
    with located(trained.origins):
        placement = this_machine().place(1, settings.threads, settings.device)
        data = _data_for(trained, split) if trained.checkpoint else settings.data.load()
        device = torch.device(placement.device)
        learner = place_learner(trained.learner(data), settings, device)
    with borrowed_globals(placement.threads), open_loader(settings, data, device) as loader:
        evaluator = Evaluator(settings, loader, Group(device=device))
        scores, times = evaluator.score(learner, getattr(data, split), settings.precision)
    return prefixed(split, scores | times)


def _data_for(trained: Trained, split: str) -> ImageData:
    """Prepared and labelled as the weights expect, whatever data the overrides name."""
    checkpoint = trained.checkpoint or {}
    source, classes = _framed_source(trained), checkpoint["data"]["classes"]
    splits = source.read()
    is_same = splits.fingerprint == checkpoint["data"]["fingerprint"]
    stored, now = checkpoint["experiment"]["data"], source.resolved()
    is_elsewhere = any(now.get(key) != stored.get(key) for key in ("root", "train", "val", "test"))
    was_named = is_elsewhere or ("data",) in {override.target for override in trained.source.overrides}
    has_no_splits = splits.val is None and splits.test is None
    if not (is_same or was_named):
        if has_no_splits or (split == "val" and splits.val is None):
            problem = (
                f"has changed since the run, so the images that it held out for {split} are no longer known."
            )
            raise InputError(f"{problem} Name other images with data.root.", "data")
        log.warning("The data has changed since the run.")
    if not isinstance(trained.experiment.recipe, Supervised):  # Its neighbours' labels are the data's own.
        return replace(source.divide(splits), normalization=trained.normalization)
    if has_no_splits and not is_same:
        log.info("This data has no splits, so all of its %s images are scored.", f"{len(splits.train):,}")
        scored = splits.train
    else:
        scored = getattr(source.divide(splits), split)
    scored = _relabelled(scored, splits.classes, classes)
    return ImageData(scored, scored, scored, classes, trained.normalization, splits.fingerprint)


def _framed_source(trained: Trained) -> Source:
    source, framing = trained.experiment.data, trained.framing
    overridden = {override.target[-1] for override in trained.source.overrides}
    channels, height, width = framing.shape
    inherited: dict[str, Any] = {"channels": channels, "interpolation": framing.interpolation}
    if "image_size" not in overridden and height == width:
        inherited |= {"image_size": height, "val_resize": framing.resize}
    if ("data",) not in {override.target for override in trained.source.overrides}:
        return source
    keys = (inherited.keys() & type(source).model_fields.keys()) - overridden
    return source.model_copy(update={key: inherited[key] for key in keys})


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
