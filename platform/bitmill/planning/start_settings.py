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
from bitmill.data.source import DataSource
from bitmill.experiment.schema import Experiment
from bitmill.models.hugging_face import Transformers
from bitmill.models.model import Model
from bitmill.weights.pretrained import read_published
from bitmill.weights.starting import StartingWeights
from bitmill.weights.teacher import read_teacher


def fitted_to_start(
    experiment: Experiment, start: StartingWeights | None, out: Path, load: Callable[[Experiment], ImageData]
) -> tuple[Experiment, ImageData]:
    before = _earlier_data(experiment, start) if isinstance(experiment.data, PhotoSource) else {}
    experiment = experiment.changed({"data": experiment.data.changed(_resizing(experiment, start, before))})
    data = load(experiment)
    decided = _framing(experiment.data, data, before) | _normalization(experiment.data, data, start)
    model = _model(experiment.model, data.image_shape[0], start, out)
    experiment = experiment.changed({"data": experiment.data.changed(decided), "model": model})
    return experiment, load(experiment) if decided else data


def _earlier_data(experiment: Experiment, start: StartingWeights | None) -> dict[str, Any]:
    """Pictures are shown as they were to the starting weights, or else to the teacher."""
    if start and start.data_settings:
        return start.data_settings
    # A teacher that is yet to be trained is no weights file. The run is planned again after it.
    with suppress(InputError):
        if teacher := read_teacher(experiment.teacher):
            return teacher.trained.framing.choices()
    return {}


def _resizing(
    experiment: Experiment, start: StartingWeights | None, before: dict[str, Any]
) -> dict[str, Any]:
    """The interpolation follows only a pretrained model, or the runs of released files would change."""
    source = experiment.data
    found = {
        key: before[key] for key in ("view", "background") if before.get(key) and not getattr(source, key)
    }
    is_open = "interpolation" in type(source).model_fields.keys() - source.model_fields_set
    if start and start.interpolation and is_open and getattr(experiment.model, "pretrained", False):
        found["interpolation"] = start.interpolation
    return found


def _framing(source: DataSource, data: ImageData, before: dict[str, Any]) -> dict[str, Any]:
    """What the pictures decided is written out, and so counts in the id of only such data's runs."""
    if not isinstance(source, PhotoSource):
        return {}
    chosen, ends = data.train.framing.choices(), before.get("value_range")
    if "value_range" in chosen and not source.value_range and isinstance(ends, list | tuple):
        chosen["value_range"] = tuple(ends)  # The weights read a value as the grey that it was to them.
    return chosen


def _normalization(source: DataSource, data: ImageData, start: StartingWeights | None) -> dict[str, Any]:
    """Starting weights expect the inputs that they were trained on, unless the user says otherwise."""
    if start is None or (before := start.normalization) is None or data.train.is_prepared:
        return {}
    if start.is_published and len(before.mean) != data.image_shape[0]:
        before = Normalization((statistics.fmean(before.mean),), (statistics.fmean(before.std),))
    if len(before.mean) not in (1, data.image_shape[0]):
        return {}
    given = {key for key in source.model_fields_set if getattr(source, key) is not None}
    return {key: value for key, value in asdict(before).items() if key not in given}


def _model(model: Model, channels: int, start: StartingWeights | None, out: Path) -> Model:
    if start:
        model = model.for_weights(start.model_settings, channels)
    if isinstance(model, Transformers) and not model.config and (published := read_published(model, out)):
        model = model.for_weights(published.about["settings"], channels)
    return model
