"""The images on which features learned without labels are scored."""

from dataclasses import replace

import numpy as np

from bitmill.config.errors import InputError, rekeyed
from bitmill.config.settings import Registry
from bitmill.data.images import ImageData
from bitmill.data.photos.source import PhotoSource
from bitmill.data.registry import SOURCES
from bitmill.data.source import DataSource
from bitmill.data.splitting.division import rows_digest
from bitmill.data.splitting.holding_out import stratified_order
from bitmill.data.splitting.kinship import Kinship
from bitmill.runs.image_record import NOTHING, ImageRecord, distinct
from bitmill.runs.left_out import LeftOut

KEY = "recipe.knn_data"

# Without plug-ins: a recipe travels in checkpoints and exports, whose code is never run unasked.
LABELLED_SOURCES: Registry[DataSource] = Registry("data set", list(SOURCES.components.values()))


def load_for_pretraining(
    source: DataSource, labelled: DataSource | None, bank_size: int, seen: ImageRecord = NOTHING
) -> ImageData:
    """Training images from `source`. The rest are from `labelled`, if that is given."""
    source = source.allowing_no_labels()
    data = source.divide_any(source.read(), seen, is_scored=labelled is None)
    data = replace(data, train=data.all_images, bank=data.train, pool=None)
    if labelled:
        if source.val_size and not data.classes:
            raise InputError(f"has no effect beside {KEY}, which has the validation images.", "data.val_size")
        scored = _load_like(labelled.plainly_divided() if source.is_plain else labelled, data, seen)
        if not source.is_plain:
            data = _without_scored(data, scored, source.copies == "keep")
        data = replace(
            scored,
            train=data.train,
            bank=scored.train,
            pool=None,
            normalization=data.normalization,
            fingerprint=f"{data.fingerprint}+{scored.fingerprint}",
            find_marks=data.find_marks,
            record=replace(scored.record, trained=distinct(data.find_marks(), seen.trained)),
            left_out=(*data.left_out, *(each for each in scored.left_out if each.split != "unlabelled")),
        )
    bank = (data.bank or data.train) if data.classes else None
    if bank and len(bank) > bank_size:
        bank = bank.subset(np.sort(stratified_order(bank.labels.numpy())[:bank_size]))
    return replace(data, bank=bank)


def _without_scored(data: ImageData, scored: ImageData, keeps: bool) -> ImageData:
    """Features that were learned from an image, even without its label, must not be scored on it."""
    marks, known = data.find_marks(), ImageRecord(trained=scored.find_off_limits(), val=scored.find_marks())
    is_scored, _ = Kinship(marks).met(known)
    if not (count := int(is_scored.sum())):
        return data
    example = next(iter(data.train.subset(np.flatnonzero(is_scored)[:1]).files), None)
    data = replace(data, left_out=(*data.left_out, LeftOut("train", "scored", count, example, keeps)))
    if keeps:
        return data
    if not len(rows := np.flatnonzero(~is_scored)):
        raise InputError("has no images besides those that it is scored on.", "data")
    fingerprint = f"{data.fingerprint}~{rows_digest(rows)}"
    return replace(
        data, train=data.train.subset(rows), find_marks=lambda: marks[rows], fingerprint=fingerprint
    )


def _load_like(labelled: DataSource, data: ImageData, seen: ImageRecord) -> ImageData:
    if isinstance(labelled, PhotoSource):
        labelled = labelled.framed_as(data.train.framing)
    channels, height, width = data.image_shape
    own = {"channels": channels} | ({"image_size": height} if height == width else {})
    keys = own.keys() & type(labelled).model_fields.keys()
    with rekeyed("(data)?", KEY):
        scored = labelled.model_copy(update={key: own[key] for key in keys}).load(seen)
    if scored.image_shape != data.image_shape or data.train.is_prepared:
        shapes = ["x".join(map(str, each.image_shape)) for each in (scored, data)]
        kind = "prepared floats" if data.train.is_prepared else "images"
        raise InputError(f"has images of {shapes[0]}, and data has {kind} of {shapes[1]}.", KEY)
    return scored
