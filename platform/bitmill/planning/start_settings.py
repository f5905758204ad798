"""Settings that the user left open, and that the starting weights or the pictures decide."""

import statistics
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bitmill.config.errors import InputError
from bitmill.data.images import ImageData, Normalization
from bitmill.data.photos.source import PhotoSource
from bitmill.experiment.schema import Experiment
from bitmill.models.hugging_face import Transformers
from bitmill.weights.pretrained import read_published
from bitmill.weights.starting import StartingWeights
from bitmill.weights.teacher import read_teacher


def fitted_to_start(
    experiment: Experiment, start: StartingWeights | None, out: Path, load: Callable[[Experiment], ImageData]
) -> tuple[Experiment, ImageData]:
    experiment = resized_as_before(experiment, start)
    data = load(experiment)
    experiment = with_model_for(normalised_as_before(experiment, data, start), data, start, out)
    return experiment, load(experiment)


def resized_as_before(experiment: Experiment, start: StartingWeights | None) -> Experiment:
    """Pictures are shown as they were to the starting weights, or else to the teacher.

    The interpolation follows only a pretrained model: the runs of released experiment files would change.
    """
    source = experiment.data
    if isinstance(source, PhotoSource):
        before = _earlier_data(experiment, start)
        keys = [key for key in ("view", "background") if before.get(key) and not getattr(source, key)]
        source = source.model_copy(update={key: before[key] for key in keys})
    is_open = "interpolation" in type(source).model_fields.keys() - source.model_fields_set
    if start and start.interpolation and is_open and getattr(experiment.model, "pretrained", False):
        source = source.model_copy(update={"interpolation": start.interpolation})
    return experiment.model_copy(update={"data": source})


def _earlier_data(experiment: Experiment, start: StartingWeights | None) -> dict[str, Any]:
    if start and start.data_settings:
        return start.data_settings
    # A teacher that is yet to be trained is no weights file. The run is planned again after it.
    with suppress(InputError):
        if teacher := read_teacher(experiment.teacher):
            return teacher.trained.framing.choices()
    return {}


def _with_chosen_framing(
    experiment: Experiment, data: ImageData, start: StartingWeights | None
) -> Experiment:
    """What the pictures decided is written out, and so counts in the id of only such data's runs."""
    if not isinstance(source := experiment.data, PhotoSource):
        return experiment
    chosen = data.train.framing.choices()
    if "value_range" in chosen and not source.value_range:
        ends = _earlier_data(experiment, start).get("value_range")
        if isinstance(ends, list | tuple):  # The weights read a value as the grey that it was to them.
            chosen["value_range"] = tuple(ends)
    return experiment.model_copy(update={"data": source.model_copy(update=chosen)})


def normalised_as_before(
    experiment: Experiment, data: ImageData, start: StartingWeights | None
) -> Experiment:
    """Starting weights expect the inputs that they were trained on, unless the user says otherwise."""
    experiment = _with_chosen_framing(experiment, data, start)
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
