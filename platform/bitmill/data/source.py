"""What every data source shares: its settings, and cutting it into training, validation and test."""

import logging
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, PrivateAttr, model_validator

from bitmill.config.errors import InputError
from bitmill.config.settings import Component, Incidental
from bitmill.data.augmentation.augment import Augment
from bitmill.data.cache import data_home
from bitmill.data.images import ImageData, Normalization, Split, Splits
from bitmill.data.splitting.division import Divider, Wish, plain_division
from bitmill.data.splitting.numbered import Numbered, Origin
from bitmill.runs.image_record import NOTHING, ImageRecord

TRAINING_KEYS = ("augment", "val_size", "train_size", "train_fraction", "label_budget", "label_choice")
"""The settings of a source that only matter where a model is trained on it."""
_NEARLY_BLACK, _NEARLY_FLAT = 0.1, 0.02

log = logging.getLogger(__name__)


@contextmanager
def reading_files(key: str = "") -> Iterator[None]:
    """Lays a file that cannot be read at this setting."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}.", key) from None


class DataSource(Component):
    origin: ClassVar[Origin] = "published"
    """A published set's splits stay as they are, and generated images cannot leak."""
    _is_plain: bool = PrivateAttr(False)

    val_size: NonNegativeInt | None = None
    """Training images held out for validation; 0 validates on the test split.

    The default is the source's own validation split, or else a tenth, up to 5,000.
    """
    train_size: PositiveInt | None = None
    """Train on only this many of the images that are not held out."""
    train_fraction: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Train on only this share of the images that are not held out."""
    copies: Annotated[Literal["drop", "keep"], Incidental] = "drop"
    """With `keep`, splits are scored as given, even where the weights have met their images or groups."""
    label_budget: Annotated[int, Field(ge=2)] | None = None
    """All the labels that a run may use, to train and to pick its epoch. Other images stay, unlabelled."""
    label_choice: Literal["balanced", "uniform", "typical"] = "balanced"
    """Which images get a label under a budget: the classes in turn, any at random, or the most typical."""
    image_size: Annotated[int, Field(ge=4, le=2048)] | None = None
    """The side of the model's input. The default is the images' own."""
    augment: Augment = Augment()
    """How training images are changed at random."""
    mean: tuple[float, ...] | None = None
    """Each channel's mean, for pixels from 0 to 1. By default the starting weights', or else the data's."""
    std: tuple[PositiveFloat, ...] | None = None
    """Each channel's standard deviation. Its default is found like that of `mean`."""
    loader_workers: Annotated[Annotated[int, Field(ge=0, le=256)] | None, Incidental] = None
    """Processes per worker that decode and AutoAugment images. The default is `threads`, up to 8."""

    @model_validator(mode="after")
    def _has_one_size(self) -> Self:
        if self.train_size and self.train_fraction < 1:
            raise InputError("cannot be given beside train_size. Keep one.", "train_fraction")
        return self

    def idle_keys(self) -> dict[str, Any]:
        return {"label_choice": not self.label_budget}

    @abstractmethod
    def read(self) -> Splits: ...

    def allowing_no_labels(self) -> Self:
        """For a recipe that can do without them."""
        return self

    def scored_settings(self) -> object:
        """Those of its settings that decide what the scored images show, if its fingerprint does not."""
        return None

    def pair_settings(self) -> list[str]:
        """Those of its given settings that only shape pairs of views."""
        return []

    def read_own_split(self, split: str) -> Splits | None:
        """As `train`, the images that it has itself set aside for `val` or `test`, if there are any."""
        splits = self.read()
        own = getattr(splits, split) or splits.val
        return replace(splits, train=own, val=None, test=None) if own else None

    @property
    def is_plain(self) -> bool:
        return self._is_plain

    def plainly_divided(self) -> Self:
        """As the data of a stored run was whose fingerprint names no division, whatever copies it has."""
        plain = self.model_copy()
        plain._is_plain = True
        return plain

    def load(self, seen: ImageRecord = NOTHING) -> ImageData:
        """`seen` is what the run's starting weights and teacher have met."""
        splits = self.read()
        if len(splits.classes) < 2:
            has = f"a single class, '{splits.classes[0]}'" if any(splits.classes) else "no labels"
            raise InputError(f"has {has}. Only the simsiam recipe needs no two classes.", "data")
        return self.divide_any(splits, seen)

    def divide_any(self, splits: Splits, seen: ImageRecord = NOTHING, is_scored: bool = True) -> ImageData:
        """Labelled or not. Unlabelled images need only be held out if there are no others to score on."""
        images, wish = Numbered(splits, self.origin), Wish(self.val_size, is_scored)
        division = plain = plain_division(images.layout, wish)
        if is_scored and self.origin != "generated" and not self._is_plain:
            division = Divider(images.layout, wish, plain, seen, self.copies == "keep").division()
        if self.train_size and self.train_size > (left := len(division.train)):
            problem = f"{self.train_size:,} is more than the {left:,} images that validation leaves."
            raise InputError(problem, "data.train_size")
        size = self.train_size or round(self.train_fraction * len(division.train)) or 1
        return images.data(division, plain, size, seen, self._normalization)

    def _normalization(self, train: Split) -> Normalization:
        channels = train.framing.shape[0]
        for key, values in (("mean", self.mean), ("std", self.std)):
            if values is not None and len(values) not in (1, channels):
                raise InputError(
                    f"has {len(values)} values for images of {channels} channels.", f"data.{key}"
                )
        if self.mean and self.std:
            return Normalization(self.mean, self.std)
        measured = train.normalization()
        is_black = max(measured.mean) + 3 * max(measured.std) < _NEARLY_BLACK
        is_blank = is_black or max(measured.std) < _NEARLY_FLAT
        if is_blank and not (train.is_prepared or train.blanks):
            log.warning(
                "The images are nearly blank once prepared. Scale up 12-bit values that are stored in 16 "
                "bits, and lay a Dataset's transparent images on a background that shows them."
            )
        return Normalization(self.mean or measured.mean, self.std or measured.std)


class StoredSource(DataSource):
    root: Annotated[Path | None, Incidental] = None
    """The folder with the files. The default is $BITMILL_DATA, or else ~/.cache/bitmill."""

    def folder(self) -> Path:
        root = self.root or data_home()
        if root.is_file():
            raise InputError(f"{root} is a file. Name the folder that holds the data set.", "data.root")
        return root
