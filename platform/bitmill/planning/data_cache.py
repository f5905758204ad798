"""Loading images once for all the runs of a command that share them."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from operator import or_
from pathlib import Path

from bitmill.data.images import ImageData, Normalization
from bitmill.data.source import DataSource
from bitmill.experiment.schema import Experiment
from bitmill.inference.onnx_import.model import OnnxModel
from bitmill.runs.image_record import ImageRecord
from bitmill.weights.seen_images import seen_by

_MOST_KEPT = 2
"""A search goes back and forth between its baseline's division, and that of the runs which start from it."""
_APPLIED_LATER = ("label_budget", "label_choice", "augment", "mean", "std")


class DataCache:
    def __init__(self, out: Path) -> None:
        self._out = out
        self._seen: dict[str, ImageRecord] = {}
        self._loaded: dict[tuple[str, str], tuple[DataSource, ImageData]] = {}

    def load(self, experiment: Experiment, coming: Mapping[str, ImageRecord]) -> ImageData:
        """`coming` are, by the key that names them, the records of runs that are yet to be trained."""
        recipe, source = experiment.recipe, experiment.data
        subject = repr((source.reset(_APPLIED_LATER).resolved(), recipe.data_settings()))
        records = [each.digest for each in coming.values()]
        own = experiment.model.digest if isinstance(experiment.model, OnnxModel) else None
        weights = repr((subject, experiment.init_from or own, experiment.teacher, records))
        if weights not in self._seen:
            self._seen[weights] = reduce(or_, coming.values(), seen_by(experiment.reset(coming), self._out))
        seen = self._seen[weights]
        known = self._loaded.pop(key := (subject, seen.digest), None)
        if known is None or (data := _normalised_for(source, *known)) is None:
            known = source, (data := recipe.load_data(source, seen))
        self._loaded = dict([*self._loaded.items(), (key, known)][-_MOST_KEPT:])
        return experiment.within_budget(data)


def _normalised_for(source: DataSource, loaded: DataSource, data: ImageData) -> ImageData | None:
    """None if only loading can tell, or has something to refuse."""
    if (source.mean, source.std) == (loaded.mean, loaded.std):
        return data
    if not (source.mean and source.std) or data.train.is_prepared:
        return None
    fits = {len(source.mean), len(source.std)} <= {1, data.image_shape[0]}
    return replace(data, normalization=Normalization(source.mean, source.std)) if fits else None
