"""The images on which trained weights are scored: their run's own, or new ones that they have not met."""

import logging
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from bitmill.config.errors import InputError, suggest
from bitmill.data.images import UNCHANGED, ImageData, Split, Splits, source_fingerprints, without_division
from bitmill.data.photos.source import PhotoSource
from bitmill.data.source import DataSource
from bitmill.data.splitting.numbered import Numbered
from bitmill.data.splitting.sieve import Sieve
from bitmill.runs.image_record import NOTHING, ImageRecord, Marks
from bitmill.runs.left_out import LeftOut
from bitmill.weights.seen_images import divided_again, recorded_here, sample_suffices, sampled
from bitmill.weights.trained import Trained

log = logging.getLogger(__name__)


def data_for(trained: Trained, split: str) -> ImageData:
    """Prepared and labelled as the weights expect, whatever data the overrides name."""
    source, known = _framed_source(trained), trained.about.get("data")
    if trained.experiment.recipe.output == "classes":
        finder = _Finder(trained, source, split)
        splits = finder.images()
        classes = trained.classes if known else splits.classes
        scored = _relabelled(splits.train, splits.classes, classes)
        data = ImageData(
            scored,
            scored,
            scored,
            classes,
            UNCHANGED,
            splits.fingerprint,
            left_out=splits.left_out,
            notices=tuple(finder.notices),
        )
    else:
        data = _data_with_neighbours(trained, source)
    data = replace(data, left_out=tuple(each for each in data.left_out if each.split in (split, None)))
    for sentence in (*(each.sentence() for each in data.left_out), *data.notices):
        log.warning("%s", sentence)
    if known and known["prepared"] != data.train.is_prepared:
        kinds = ["pixels", "floats that a plug-in Dataset prepared"]
        now, then = kinds[data.train.is_prepared], kinds[known["prepared"]]
        raise InputError(f"gives {now}, and the model was trained on {then}.", "data")
    return replace(data, normalization=UNCHANGED if data.train.is_prepared else trained.normalization)


def training_images(trained: Trained) -> Split:
    """Those that its data settings give today, whatever their labels."""
    return trained.experiment.recipe.load_data(*_as_in_its_run(trained, _framed_source(trained))).all_images


def _record(trained: Trained) -> ImageRecord | None:
    return recorded_here(trained.weights.file, trained.about) if trained.about else None


def _as_in_its_run(trained: Trained, source: DataSource) -> tuple[DataSource, ImageRecord]:
    """What `load_data` needs to divide the run's own data as the run did."""
    if trained.about and "~" not in trained.about["data"]["fingerprint"]:
        return source.plainly_divided(), NOTHING
    return source, _record(trained) or NOTHING


def _data_with_neighbours(trained: Trained, source: DataSource) -> ImageData:
    """For features, whose kNN score needs labelled training images too."""
    recipe, is_other = trained.experiment.recipe, _names_other_data(trained)
    names_labelled = any(each.target[1:2] == ("knn_data",) for each in trained.source.overrides)
    if is_other:
        source = source.model_copy(update={"train_size": None, "train_fraction": 1.0, "val_size": None})
        if not names_labelled:
            recipe = recipe.model_copy(update={"knn_data": None})  # Else the named data would not be scored.
    if is_other or names_labelled:
        data = recipe.load_data(source, _record(trained) or NOTHING)
        log.info(
            "The kNN score takes its neighbours from %s of this data's images, and scores the others.",
            f"{len(data.bank or ()):,}",
        )
        return data
    data = trained.experiment.within_budget(recipe.load_data(*_as_in_its_run(trained, source)))
    if trained.about and data.fingerprint != trained.about["data"]["fingerprint"]:
        problem = "has changed since the run, so the images that it held out are no longer known."
        raise InputError(f"{problem} Name the images with data.root or recipe.knn_data.", "data")
    return data


def _names_other_data(trained: Trained) -> bool:
    places = (("data",), *(("data", key) for key in ("root", "train", "val", "test")))
    return any(trained.is_overridden(*place) for place in places)


class _Finder:
    """Of a classifier's scored images. They are returned as the `train` of some `Splits`."""

    def __init__(self, trained: Trained, source: DataSource, split: str) -> None:
        self.about, self.source, self.split = trained.about, source, split
        self.record, self.is_other = _record(trained), _names_other_data(trained)
        self.was_held_out = split == "val" and bool(source.val_size)
        self.is_asked = trained.is_overridden("data", "copies")
        self.notices: list[str] = []

    def images(self) -> Splits:
        own = self.source.read_own_split(self.split) if self.is_other and not self.was_held_out else None
        if own is None:
            return self._from(self.source.read())
        splits = None
        if self.record is None and self.source.origin == "own":
            with suppress(InputError):  # Any training images tell what the weights have met.
                splits = self.source.read()
        same = splits and self._as_it_was(splits)
        return same or self._unmet(own, self.record or self._presumed(splits))

    def _from(self, splits: Splits) -> Splits:
        if same := self._as_it_was(splits):
            return same
        scored = getattr(splits, self.split) or splits.val
        if not self.is_other:
            self.notices.append("The data has changed since the run.")
            if scored is None or self.was_held_out:
                return self._recorded(splits)
        elif scored is None:
            if splits.test:
                raise InputError("has no validation split of its own. Use --split test.", "data")
            log.info("This data has no splits, so all of its %s images are taken.", f"{len(splits.train):,}")
        record = self.record or self._presumed(splits if scored else None)
        return self._unmet(replace(splits, train=scored or splits.train), record)

    def _as_it_was(self, splits: Splits) -> Splits | None:
        """The run's own images, if this is its data."""
        then = source_fingerprints(self.about["data"]["fingerprint"])[0] if self.about else ""
        if not self.about or without_division(then) != splits.fingerprint:
            return None
        if self.record and then != splits.fingerprint:
            same, record = replace(self._recorded(splits), fingerprint=then, left_out=()), self.record
        elif data := divided_again(self.about, self.source, splits):
            same = replace(splits, train=getattr(data, self.split), fingerprint=then, left_out=())
            record = self.record or data.record
            if self.record is None and not self.is_asked and self.source.copies != "keep":
                self._mention_leaks(same.train, data.record.trained)
        elif self.source.origin != "own" and self.split == "test" and (own := splits.test or splits.val):
            return replace(splits, train=own, fingerprint=then)
        else:
            problem = "was divided by what its starting weights had met, which only its run folder records."
            raise InputError(f"{problem} Score that folder, or name other images with data.root.", "data")
        own = None if self.was_held_out or not self.is_asked else getattr(splits, self.split)
        if self.is_asked or self.source.copies == "keep":
            return self._unmet(replace(same, train=own or same.train), record)
        return same

    def _mention_leaks(self, scored: Split, trained: Marks) -> None:
        """Of a run from before they were kept out."""
        met = int(np.isin(scored.content_hashes, trained["content"]).sum())
        if met and self.source.origin == "own":
            self.notices.append(
                f"Its run was scored on {met:,} copies of training images, or photos of their groups, and so "
                "is this. Train it again for a true score."
            )

    def _recorded(self, splits: Splits) -> Splits:
        """Those that the run was scored on, wherever they lie now."""
        images, wanted = Numbered(splits, self.source.origin), getattr(self.record or NOTHING, self.split)
        contents = images.marks["content"]
        found = {
            name: rows[np.isin(contents[rows], wanted["content"])]
            for name, rows in images.layout.rows.items()
        }
        found.pop("unlabelled")
        # A file that is in the training split too is looked for in the others first.
        rows = max(reversed(found.values()), key=lambda each: len(np.unique(contents[each])))
        if self.source.copies != "keep" or not len(rows) or rows[0] < len(splits.train):
            rows = rows[np.sort(np.unique(contents[rows], return_index=True)[1])]
        if not len(rows):
            problem = (
                f"has changed since the run, or is now read otherwise, so its {self.split} images are lost."
            )
            raise InputError(f"{problem} Name other images with data.root.", "data")
        gone = (LeftOut(self.split, "gone", len(wanted) - len(rows)),) if len(rows) < len(wanted) else ()
        return replace(
            splits, train=images.split(rows).in_groups(images.layout.kinship.groups(rows)), left_out=gone
        )

    def _presumed(self, splits: Splits | None) -> ImageRecord:
        """For weights without a record: that they were trained on any training images that this data has."""
        known = sampled(self.about) if self.about else NOTHING
        is_doubtful = not sample_suffices(self.about) if self.about else not splits
        if self.source.origin == "own" and is_doubtful:
            self.notices.append(
                "Nothing records which images these weights were trained on, so any of those are scored too."
                + " Their run folder knows them." * bool(self.about)
            )
        marks = splits.train.marks if splits else None
        return known if marks is None else known | ImageRecord(marks)

    def _unmet(self, splits: Splits, record: ImageRecord) -> Splits:
        if splits.train.marks is None or self.source.origin != "own":
            return splits
        layout = Numbered(replace(splits, val=None, test=None, whole=None), "own").layout
        sieve, rows = Sieve(layout, record, self.source.copies == "keep"), layout.rows["train"]
        if not len(left := sieve.scored(self.split, rows, {})):
            raise sieve.refusal(self.split, 0, len(rows))
        scored = splits.train.subset(left).in_groups(sieve.kinship.groups(left))
        return replace(splits, train=scored, left_out=(*splits.left_out, *sieve.left_out))


def _framed_source(trained: Trained) -> DataSource:
    """Any source prepares its images as the run's did."""
    source = trained.experiment.data
    folder = getattr(source, "unlabelled", None)
    if folder and not folder.is_dir() and trained.experiment.recipe.output == "classes":
        source = source.model_copy(update={"unlabelled": None})  # No score depends on it.
    if trained.about and isinstance(source, PhotoSource):
        source = source.framed_as(trained.framing).with_classes(trained.classes)
    if not (trained.about and trained.is_overridden("data")):
        return source
    framing = trained.framing
    channels, height, width = framing.shape
    inherited: dict[str, Any] = {"channels": channels, "interpolation": framing.interpolation}
    if not trained.is_overridden("data", "image_size") and height == width:
        resize = None if trained.is_overridden("data", "crop_pct") else framing.resize
        inherited |= {"image_size": height, "val_resize": resize}
    keys = inherited.keys() & type(source).model_fields.keys()
    return source.model_copy(
        update={key: inherited[key] for key in keys if not trained.is_overridden("data", key)}
    )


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
