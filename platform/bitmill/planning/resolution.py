"""The one place where an experiment gets what its images, its weights and its host decide."""

import logging
import statistics
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from bitmill.config.errors import InputError, Origin
from bitmill.data.images import ImageData, Normalization
from bitmill.data.photos.source import PhotoSource
from bitmill.data.pictures.framing import default_resize, resize_for_crop
from bitmill.data.source import DataSource
from bitmill.exchanges.partitions import Natural
from bitmill.experiment.conflicts import check_users
from bitmill.experiment.schema import Experiment
from bitmill.models.hugging_face import Transformers
from bitmill.models.model import Model
from bitmill.models.origin import WeightsOrigin, read_origin
from bitmill.planning.plan import Plan
from bitmill.runs.folder import RunFolder
from bitmill.runs.image_record import ImageRecord
from bitmill.weights.pretrained import read_published, read_start
from bitmill.weights.starting import StartingWeights
from bitmill.weights.teacher import TeacherFile, read_teacher

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ComingRun:
    """What is known of an unfinished run that `init_from` or `teacher` names."""

    file: Path
    plan: Plan
    placeholder: StartingWeights
    data: dict[str, Any]
    record: ImageRecord


@dataclass(frozen=True)
class Resolved:
    """An experiment whose id is settled, with what its run reads."""

    experiment: Experiment
    origins: dict[str, Origin]
    out: Path
    data: ImageData
    start: StartingWeights | None
    teacher: TeacherFile | None
    coming: dict[str, ComingRun]
    """By the key that names them. Until they are trained, the id is provisional."""

    @property
    def fingerprints(self) -> list[str | None]:
        """Of its starting weights and its teacher."""
        known = {key: f"after {each.plan.folder.id}" for key, each in self.coming.items()}
        given = {"init_from": self.start, "teacher": self.teacher}
        return [known.get(key) or (each.fingerprint if each else None) for key, each in given.items()]

    @property
    def folder(self) -> RunFolder:
        name = self.experiment.id(self.data.fingerprint, *self.fingerprints)
        return RunFolder(self.out / self.experiment.name / name)


def resolve(
    experiment: Experiment,
    origins: dict[str, Origin],
    earlier: Mapping[str, RunFolder | ComingRun | None],
    load: Callable[[Experiment], ImageData],
    out: Path,
    is_local: bool,
) -> Resolved:
    """`earlier` are, by key, the runs that `init_from` and `teacher` stand for."""
    finished = {key: each.path for key, each in earlier.items() if isinstance(each, RunFolder)}
    coming = {key: each for key, each in earlier.items() if isinstance(each, ComingRun)}
    experiment = experiment.changed(finished).with_probe_results({})  # A file's own ranking may be stale.
    start = coming["init_from"].placeholder if "init_from" in coming else read_start(experiment, out)
    teacher = None if "teacher" in coming else read_teacher(experiment.teacher)
    experiment, data = fitted_to_start(experiment, start, out, load)
    if start and (start.model_digest or not experiment.is_trained):
        _require_normalization(experiment.data, data, start)
    experiment = experiment.with_weights_origin(_weights_origin(experiment, start, coming.get("init_from")))
    if isinstance(partition := experiment.exchange.partition, Natural) and "exchange.users" not in origins:
        exchange = experiment.exchange.with_defaults(len(partition.owners(data.train).names))
        check_users(experiment := experiment.changed({"exchange": exchange}))
    return Resolved(_with_attainable_sync(experiment, is_local), origins, out, data, start, teacher, coming)


def _require_normalization(source: DataSource, data: ImageData, start: StartingWeights) -> None:
    """The data's own would be a guess, and a wrong one would lower the scores unnoticed."""
    if not (data.train.is_prepared or (source.mean and source.std)):
        example = "data.mean=[0.485,0.456,0.406] data.std=[0.229,0.224,0.225]"
        problem = f"is required, since {start.path} does not say how its inputs were normalised."
        raise InputError(f"{problem} ImageNet's is {example}", "data.std" if source.mean else "data.mean")


def _weights_origin(
    experiment: Experiment, start: StartingWeights | None, coming: ComingRun | None
) -> WeightsOrigin | None:
    if coming:
        return coming.plan.experiment.weights_origin
    if start is None:
        return None
    if start.origin:
        return start.origin
    # An earlier release's run has stored none, but its settings may tell.
    model, settings = start.model_settings or {}, start.about.get("settings", {})
    is_direct = model.get("pretrained") and "init_from" in settings and not settings["init_from"]
    if is_direct and model["name"] == experiment.model.resolved()["name"]:
        return read_origin(experiment.model.facts()["origin"])
    return None


def _with_attainable_sync(experiment: Experiment, is_local: bool) -> Experiment:
    """The setting, and with it the id, says what really happens."""
    users, workers = experiment.users.count, 1 if is_local else experiment.workers
    if not experiment.sync_batch_norm or 1 < users == workers:
        return experiment
    if users > 1:
        problem = f"sync_batch_norm needs one user per worker, and there are {users} on {workers}"
        log.warning("%s: batch-norm statistics stay per user.", problem)
    return experiment.changed({"sync_batch_norm": False})


def fitted_to_start(
    experiment: Experiment, start: StartingWeights | None, out: Path, load: Callable[[Experiment], ImageData]
) -> tuple[Experiment, ImageData]:
    """With the settings that the user left open, and that the starting weights or the pictures decide."""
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
    if start and start.crop_pct and isinstance(source, PhotoSource):
        found |= _cropping(source, min(start.crop_pct, 1.0), start.is_published)
    return found


def _cropping(source: PhotoSource, share: float, is_published: bool) -> dict[str, float]:
    """A library's share that only rounds the usual margin otherwise is not worth another id."""
    is_open = source.trims_margin and source.model_fields_set.isdisjoint(("val_resize", "crop_pct"))
    is_usual = abs(resize_for_crop(source.image_size, share) - default_resize(source.image_size)) <= 1
    return {"crop_pct": share} if is_open and not (is_published and is_usual) else {}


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
