"""Splits of labelled images, and the batches cut from them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, asdict, astuple, dataclass, fields, replace
from functools import cache
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bitmill.data.keyed import Indices, derive
from bitmill.runs.image_record import NOTHING, ImageRecord, Marks, marks_of
from bitmill.runs.left_out import LeftOut

CPU = torch.device("cpu")
TRAINING_MARKS = 512

ImageShape = tuple[int, int, int]
"""Channels, height and width."""
Interpolation = Literal["bilinear", "bicubic"]
View = Literal["centre", "whole"]
Background = Literal["white", "grey", "black"]
Policy = Literal["imagenet", "cifar10", "svhn"]


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """From pinned memory, since any other copy waits for all the work that the GPU has queued."""
    needs_pinning = device.type == "cuda" and tensor.is_cpu
    return (tensor.pin_memory() if needs_pinning else tensor).to(device, non_blocking=True)


@dataclass(frozen=True)
class Crop:
    """A random resized crop, which must happen before an image is brought to the model's size."""

    key: int
    min_area: float


@dataclass(frozen=True)
class Sampling:
    """The part of augmentation that the loader does, in this order."""

    key: int = 0
    crops: tuple[Crop, ...] = ()
    """One view for each. Without any, the one view is the image as it is validated."""
    crop_padding: int = 0
    flip: bool = False
    auto_augment: Policy | None = None
    has_images: bool = True
    """Without, batches have only their labels and positions."""

    def lap_keys(self, laps: Indices) -> list[int]:
        """For a source that draws an image from a key and its row. See `Batch.samples`."""
        return [derive(self.key, "lap", lap) if lap else self.key for lap in laps.tolist()]


@dataclass(frozen=True)
class Batch:
    views: tuple[Tensor, ...]
    """Pixels from 0 to 255, each (samples, channels, height, width)."""
    labels: Tensor
    samples: Indices
    """Positions in the split, which key each sample's augmentation.

    They may run on past its end, lap after lap, so that an image has other views each time it comes up.
    """

    @property
    def images(self) -> Tensor:
        return self.views[0]

    def to(self, device: torch.device) -> "Batch":
        views = tuple(view.to(device, non_blocking=True) for view in self.views)
        return replace(self, views=views, labels=self.labels.to(device, non_blocking=True))


@dataclass(frozen=True)
class Normalization:
    """Per channel, for pixels scaled to [0, 1]."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def from_sums(cls, pixels: int, totals: Sequence[int], squares: Sequence[int]) -> Self:
        """From integer sums per channel, so that every machine gets the same bits."""
        spreads = ((pixels * square - total**2) ** 0.5 for total, square in zip(totals, squares, strict=True))
        means = tuple(total / pixels / 255 for total in totals)
        return cls(means, tuple(spread / pixels / 255 or 1.0 for spread in spreads))

    def undo(self, inputs: Tensor) -> Tensor:
        """A model's input as pixels from 0 to 255."""
        on_host = (torch.tensor(each, dtype=inputs.dtype).view(-1, 1, 1) for each in astuple(self))
        mean, std = (to_device(each, inputs.device) for each in on_host)
        return (inputs * std + mean) * 255

    def __call__(self, pixels: Tensor) -> Tensor:
        """Pixels from 0 to 255, of any type, as a model's float32 input."""
        scale, shift = _row_of_factors(self, *pixels.shape[1::2], pixels.stride(1) == 1, pixels.device)
        return pixels.to(torch.float32, copy=True).mul_(scale).sub_(shift)


UNCHANGED = Normalization((0.0,), (1 / 255,))
"""For floats that the user has prepared."""


@cache
def _row_of_factors(
    normalization: Normalization, channels: int, width: int, channels_last: bool, device: torch.device
) -> tuple[Tensor, ...]:
    mean, std = (torch.tensor(each, dtype=torch.float64).view(1, -1, 1, 1) for each in astuple(normalization))
    factors = [each.float().to(device) for each in (1 / (255 * std), mean / std)]
    if not channels_last:
        return tuple(factors)
    # Written out along a row, the arithmetic is vectorised; three values at a time are five times slower.
    return tuple(
        each.expand(1, channels, 1, width).contiguous(memory_format=torch.channels_last) for each in factors
    )


@dataclass(frozen=True)
class Framing:
    """How a picture of any size becomes a model's input when it is not augmented."""

    shape: ImageShape
    resize: int
    """The length that its shorter side is brought to, before the centre is cut out."""
    interpolation: Interpolation = "bilinear"
    value_range: tuple[float, ...] | None = None
    """Black and white, in images of more than 8 bits."""
    view: View = "centre"
    """`whole` stretches all of the picture to `shape`, and cuts nothing out."""
    background: Background = "white"
    """What transparent pictures are laid on."""

    def choices(self) -> dict[str, Any]:
        """Those of the last three that are not as usual, under the names of their settings."""
        usual = Framing(self.shape, self.resize, self.interpolation)
        return {key: each for key, each in asdict(self).items() if each != getattr(usual, key)}

    def description(self) -> dict[str, Any]:
        always = {"shape": self.shape, "resize": self.resize, "interpolation": self.interpolation}
        return always | self.choices()

    @classmethod
    def described(cls, known: Mapping[str, Any]) -> Self:
        """From a checkpoint's or an exported file's account of its data."""
        given = ((each.name, known[each.name]) for each in fields(cls) if each.name in known)
        plain: dict[str, Any] = {key: tuple(each) if isinstance(each, list) else each for key, each in given}
        return cls(**plain)


@dataclass(frozen=True)
class Owners:
    """The user that each image of a split belongs to, as the data itself says."""

    names: tuple[str, ...]
    """Sorted. Each owns at least one image."""
    of_image: Indices
    """For each image, its owner's place in `names`."""

    @classmethod
    def from_names(cls, owners: Sequence[str]) -> Self:
        """From each image's owner."""
        places = {name: place for place, name in enumerate(sorted(set(owners)))}
        return cls(tuple(places), np.array([places[name] for name in owners], np.int64))

    def subset(self, samples: Indices) -> "Owners":
        kept, of_image = np.unique(self.of_image[samples], return_inverse=True)
        return Owners(tuple(self.names[place] for place in kept), of_image.astype(np.int64))


@dataclass(frozen=True)
class Split(ABC):
    streams: ClassVar[bool] = False
    """Whether a batch is enough work to be worth making in another process."""
    varies: ClassVar[bool] = False
    """Whether even its plain views may change with the sampling's key."""
    blur_size: ClassVar[int] = 13
    """The side of the kernel that blurs SimSiam's views of it. This holds three of the largest sigma."""

    labels: Tensor
    framing: Framing
    _: KW_ONLY
    marks: Marks | None = None
    """None if its source does not hash its images one by one."""
    groups: Indices | None = None
    """A number for each image, shared by those of one patient or object. None if all are independent."""
    owners: Owners | None = None
    """None unless its source says whose each image is."""
    blanks: tuple[str, ...] = ()
    """Sentences that name the source's pictures which preparation makes blank."""
    is_prepared: bool = False
    """Whether its images are floats that the user has prepared, and the model gets as they are."""

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def content_hashes(self) -> NDArray[np.uint64]:
        """One for each image, or none if its source does not hash them one by one."""
        return np.zeros(0, np.uint64) if self.marks is None else self.marks["content"]

    @property
    def files(self) -> list[str]:
        """Each image's path, or none if its images are no files."""
        return []

    @property
    def group_count(self) -> int:
        """How many of its images are independent."""
        return len(self) if self.groups is None else len(np.unique(self.groups))

    def in_groups(self, groups: Indices | None) -> Self:
        return replace(self, groups=groups)

    def subset(self, samples: Indices) -> Self:
        """A subclass adds what it has for each image."""
        marks = None if self.marks is None else self.marks[samples]
        groups = None if self.groups is None else self.groups[samples]
        owners = self.owners and self.owners.subset(samples)
        return replace(self, labels=self.labels[samples], marks=marks, groups=groups, owners=owners)

    @abstractmethod
    def views(self, samples: Indices, sampling: Sampling, device: torch.device) -> tuple[Tensor, ...]:
        """One for each of the sampling's crops, or else the plain one. The caller may change them."""

    @abstractmethod
    def normalization(self) -> Normalization:
        """The mean and standard deviation of its plain views."""


@dataclass(frozen=True)
class Splits:
    """A source as it was published or laid out, before anything is held out."""

    train: Split
    val: Split | None
    test: Split | None
    classes: tuple[str, ...]
    fingerprint: str
    """A hash of the images and labels, wherever they are stored."""
    whole: Split | None = None
    """If the source has unlabelled images too: `train`, followed by those. Their labels are -1."""
    unlabelled_fingerprint: str = ""
    """A hash of those. They are not in `fingerprint`."""
    left_out: tuple[LeftOut, ...] = ()


def source_fingerprints(fingerprint: str) -> list[str]:
    """From `ImageData.fingerprint`: first the labelled training images', and last the scored ones'."""
    return [each.rpartition("&")[2] for each in fingerprint.split("+")]


def without_division(fingerprint: str) -> str:
    """From one of `source_fingerprints`, that of its `Splits`."""
    return fingerprint.partition("~")[0]


@dataclass(frozen=True)
class ImageData:
    train: Split
    val: Split
    test: Split
    classes: tuple[str, ...]
    """Unlabelled data has none."""
    normalization: Normalization
    fingerprint: str
    """The source's. Before `&` is that of any unlabelled images, and after `+` of any other scored data.

    After `~` is a hash of how the images are divided, unless that is the `plain_division`.
    """
    bank: Split | None = None
    """The labelled images that vote in kNN scoring, if they are not `train`."""
    pool: Split | None = None
    """If `train` has only the labelled ones, all training images. Its labels are not to be read."""
    labelled: Indices | None = None
    """Where `train` lies in `pool`."""
    find_marks: Callable[[], Marks] = marks_of
    """Of `all_images`, unless they are generated."""
    find_off_limits: Callable[[], Marks] = marks_of
    """The source's scored images, and all others of their pictures and groups."""
    record: ImageRecord = NOTHING
    left_out: tuple[LeftOut, ...] = ()
    notices: tuple[str, ...] = ()
    """Sentences on how it is divided."""
    may_be_seen: tuple[str, ...] = ()
    """The splits that weights of unknown origin may have been trained on."""

    @property
    def skipped(self) -> int:
        """How many images were left out as unreadable."""
        return sum(each.images for each in self.left_out if each.reason == "unreadable")

    @property
    def all_images(self) -> Split:
        return self.pool or self.train

    @property
    def labelled_rows(self) -> Indices:
        """Where `train` lies in `all_images`."""
        return np.arange(len(self.train)) if self.labelled is None else self.labelled

    @property
    def splits(self) -> tuple[Split, ...]:
        return self.train, self.val, self.test, self.bank or self.train, self.all_images

    @property
    def image_shape(self) -> ImageShape:
        return self.train.framing.shape

    @property
    def validates_on_test(self) -> bool:
        return self.val is self.test

    def description(self) -> dict[str, Any]:
        """Plain values: how to prepare an image for a model trained on this data, and name its answer."""
        framing = self.train.framing.description() | {"prepared": self.train.is_prepared}
        # A sample of the training images, for a checkpoint that is parted from its run's record.
        marks = np.unique(self.train.content_hashes)[:TRAINING_MARKS].tolist()
        known = {
            "classes": self.classes,
            "fingerprint": self.fingerprint,
            "training_marks": list(map(hex, marks)),
        }
        return known | framing | asdict(self.normalization)
