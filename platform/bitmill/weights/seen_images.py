"""Which images some weights have met: from their run's record or, failing that, from what their file says."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from bitmill.config.errors import InputError
from bitmill.data.cache import data_home, short_hash
from bitmill.data.images import TRAINING_MARKS, ImageData, Splits, source_fingerprints, without_division
from bitmill.data.registry import SOURCES
from bitmill.data.source import DataSource
from bitmill.experiment.schema import Experiment
from bitmill.inference.onnx_import.model import OnnxModel
from bitmill.runs.folder import RunFolder
from bitmill.runs.image_record import NOTHING, RECORD_FILE, ImageRecord, class_key, marks_of, read_record
from bitmill.weights.own_onnx import weights_within
from bitmill.weights.reader import read_starting_weights
from bitmill.weights.teacher import read_teacher

About = Mapping[str, Any]
"""A checkpoint, or an exported file's header."""

_DIVIDING_KEYS = ("val_size", "train_size", "train_fraction", "copies")


def seen_by(experiment: Experiment, out: Path) -> ImageRecord:
    """What its starting weights and its teacher have met. A library's pretrained weights count as new."""
    records = []
    if start := read_starting_weights(experiment.init_from):
        if start.about:
            records.append(_behind(start.path, start.about, experiment, out))
        else:
            records.append(ImageRecord(unknown=frozenset(map(class_key, _output_widths(start.tensors)))))
    elif isinstance(experiment.model, OnnxModel):
        if (own := weights_within(experiment.model)).about:
            records.append(_behind(own.path, own.about, experiment, out))
        else:  # With other classes than the data's, it is refused.
            classes = experiment.recipe.as_read(experiment.data).read().classes
            records.append(ImageRecord(unknown=frozenset({class_key(len(classes))})))
    if teacher := read_teacher(experiment.teacher):
        records.append(_behind(teacher.trained.weights.file, teacher.trained.about, experiment, out))
    return reduce(or_, records) if records else NOTHING


def _output_widths(tensors: Mapping[str, Tensor]) -> set[int]:
    """Of the layers that may be a classifier: the last, and any whose outputs no other takes."""
    shapes = [each.shape for each in tensors.values() if each.ndim in (2, 4)]
    widths = {shape[0] for shape in shapes} - {shape[1] for shape in shapes}
    return widths | {shape[0] for shape in shapes[-1:]}


def recorded(file: Path, about: About, out: Path) -> ImageRecord | None:
    """An exported file names its run, whose folder may be near."""
    if not re.fullmatch(r"[0-9a-f]+", run := str(about.get("id"))):
        return None
    homes = dict.fromkeys((out, file.parent / "runs"))
    folders = (
        file.parent.parent,
        file.parent / run,
        *(each for home in homes for each in home.glob(f"*/{run}")),
    )
    return next(filter(None, (read_record(folder, run) for folder in folders)), None)


def _note_of(about: About) -> Path:
    return data_home() / "exported" / short_hash(about.get("id"))


def note_export(file: Path, about: About) -> None:
    """An exported file is too small to hold its run's record, so this machine notes where that lies."""
    if (file.parent.parent / RECORD_FILE).is_file():
        with suppress(OSError):
            _note_of(about).parent.mkdir(parents=True, exist_ok=True)
            _note_of(about).write_bytes(os.fsencode(RunFolder(file.absolute().parent.parent).out))


def recorded_here(file: Path, about: About) -> ImageRecord | None:
    """Also by this machine's notes, which a run's workers may not share."""
    with suppress(OSError):
        if record := recorded(file, about, Path(os.fsdecode(_note_of(about).read_bytes()))):
            return record
    return recorded(file, about, Path("runs"))


def divided_again(about: About, source: DataSource, splits: Splits) -> ImageData | None:
    """As their run divided these images, if it had the same, and its settings tell how."""
    then, *others = source_fingerprints(about["data"]["fingerprint"])
    if without_division(then) != splits.fingerprint:
        return None
    settings, fields = _data_settings(about), type(source).model_fields
    earlier = source.model_copy(
        update={key: settings.get(key, fields[key].default) for key in _DIVIDING_KEYS}
    )
    earlier = earlier.plainly_divided() if then == splits.fingerprint else earlier
    with suppress(InputError):
        data = earlier.divide_any(splits, is_scored=not others)
        if others or source_fingerprints(data.fingerprint) == [then]:
            return data
    return None


def sampled(about: About) -> ImageRecord:
    """The few training images that a checkpoint names itself."""
    return ImageRecord(marks_of(int(mark, 16) for mark in about["data"]["training_marks"]))


def _data_settings(about: About) -> dict[str, Any]:
    return (about.get("experiment") or about.get("settings") or {}).get("data", {})


def sample_suffices(about: About) -> bool:
    """Whether those are all of them, or the others are a published set's and so none of the user's."""
    kind = SOURCES.find(str(_data_settings(about).get("name")))
    return (kind is not None and kind.origin != "own") or 0 < len(sampled(about).trained) < TRAINING_MARKS


def _behind(file: Path, about: About, experiment: Experiment, out: Path) -> ImageRecord:
    if record := recorded(file, about, out):
        return record
    source = experiment.recipe.as_read(experiment.data)
    splits = source.read()
    if data := divided_again(about, source, splits):
        return data.record
    sample = sampled(about)
    if sample_suffices(about):
        return sample
    # If it had some of these images or classes, it may have had any image.
    classes = tuple(about["data"]["classes"])
    had_some = np.isin(sample.trained["content"], splits.train.content_hashes).any()
    if had_some or not set(classes).isdisjoint(splits.classes):
        classes = splits.classes
    return replace(sample, unknown=frozenset({class_key(classes)}))
