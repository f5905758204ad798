"""Settings that the user left open, and that the starting weights decide."""

import statistics
from dataclasses import asdict
from pathlib import Path

from bitmill.data.images import ImageData, Normalization
from bitmill.models.hugging_face import Transformers
from bitmill.training.experiment import Experiment
from bitmill.training.pretrained import read_published
from bitmill.training.starting_weights import StartingWeights


def resized_as_before(experiment: Experiment, start: StartingWeights | None) -> Experiment:
    """Only for a pretrained model: for others, the runs of released experiment files would change."""
    source = experiment.data
    is_open = "interpolation" in type(source).model_fields.keys() - source.model_fields_set
    if start and start.interpolation and is_open and getattr(experiment.model, "pretrained", False):
        source = source.model_copy(update={"interpolation": start.interpolation})
    return experiment.model_copy(update={"data": source})


def normalised_as_before(
    experiment: Experiment, data: ImageData, start: StartingWeights | None
) -> Experiment:
    """Starting weights expect the inputs that they were trained on, unless the user says otherwise."""
    source, before = experiment.data, start.normalization if start else None
    if before and start and start.is_published and len(before.mean) != data.image_shape[0]:
        before = Normalization((statistics.fmean(before.mean),), (statistics.fmean(before.std),))
    if before is None or data.train.is_prepared or len(before.mean) not in (1, data.image_shape[0]):
        return experiment
    given = {key for key in source.model_fields_set if getattr(source, key) is not None}
    left_open = {key: value for key, value in asdict(before).items() if key not in given}
    return experiment.model_copy(update={"data": source.model_copy(update=left_open)})


def with_model_for(
    experiment: Experiment, data: ImageData, start: StartingWeights | None, out: Path
) -> Experiment:
    model, channels = experiment.model, data.image_shape[0]
    if start:
        model = model.for_weights(start.model_settings, channels)
    if isinstance(model, Transformers) and not model.config and (published := read_published(model, out)):
        model = model.for_weights(published.about["settings"], channels)
    return experiment.model_copy(update={"model": model})
