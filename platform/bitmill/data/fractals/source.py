"""The `fractals` data."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, model_validator
from torch import Tensor

from bitmill.config.errors import InputError
from bitmill.config.settings import Incidental
from bitmill.data import keyed
from bitmill.data.fractals.scenes import Scenes, default_points
from bitmill.data.fractals.spelling import PREFIX, read_setting_string
from bitmill.data.fractals.systems import read_systems, sample_systems
from bitmill.data.images import Framing, ImageData, Normalization, Sampling, Split, Splits
from bitmill.data.pictures.decode import Pixels
from bitmill.data.pictures.framing import cut_views
from bitmill.data.source import DataSource
from bitmill.data.splitting.holding_out import held_out_by_default
from bitmill.data.splitting.numbered import Origin
from bitmill.runs.image_record import NOTHING, ImageRecord

_EPOCH_IMAGES = 1_000_000
_MOST_SCORED_CLASSES = 1000
_MOST_IN_BANK = 10_000
_ITEMS_A_SPLIT = 10**9
_COLOUR = Normalization((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
_GREY = Normalization((0.449,), (0.226,))


@dataclass(frozen=True)
class FractalSplit(Split):
    """Two views are a pair with several objects. One view shows the labelled object alone."""

    streams: ClassVar[bool] = True
    varies: ClassVar[bool] = True
    blur_size: ClassVar[int] = 5

    items: keyed.Indices
    """Numbers that no other split has."""
    scenes: Scenes
    canvases: int

    def subset(self, samples: keyed.Indices) -> Self:
        return replace(super().subset(samples), items=self.items[samples])

    def views(self, samples: keyed.Indices, sampling: Sampling, device: torch.device) -> tuple[Tensor, ...]:
        laps, rows = np.divmod(samples, len(self))
        items = zip(sampling.lap_keys(laps), self.items[rows].tolist(), strict=True)
        keys = [keyed.derive(key, "fractal", item) for key, item in items]
        casts, is_pair = [[label] for label in self.labels.numpy()[rows].tolist()], len(sampling.crops) > 1
        if is_pair:
            casts = [self.scenes.cast(key, own) for key, [own] in zip(keys, casts, strict=True)]

        def picture(view: int, place: int, shorter_side: float) -> Pixels:
            return self.scenes.draw(keys[place], casts[place], view)

        by_canvas = [sampling]
        if is_pair and self.canvases > 1:
            by_canvas = [replace(sampling, crops=(crop,)) for crop in sampling.crops]
        sizes = np.full((len(samples), 2), self.scenes.size)
        return tuple(
            view.to(device)
            for number, own in enumerate(by_canvas)
            for view in cut_views(partial(picture, number), sizes, samples, own, self.framing)
        )

    def normalization(self) -> Normalization:
        """ImageNet's, as published, since the weights are meant for photos."""
        return _COLOUR if self.scenes.channels == 3 else _GREY


class Fractals(DataSource):
    """Generated as training goes, with no download. Each class is one iterated function system."""

    name: ClassVar[str] = "fractals"
    origin: ClassVar[Origin] = "generated"
    long_name_prefix: ClassVar[str] = PREFIX

    image_size: Annotated[int, Field(ge=4, le=2048)] = 224
    """The side of the generated images, in pixels."""
    channels: Annotated[int, Field(ge=1, le=3)] = 3
    """3 for colour, or 1 for grey."""
    classes: Annotated[int, Field(ge=2, le=1_000_000)] = 1000
    """The number of classes. Each is one fractal system."""
    size: Annotated[int, Field(ge=2, le=100_000_000)] | None = None
    """The images of an epoch. The default is the most up to a million in which the classes are equal."""
    objects: Annotated[int, Field(ge=1, le=100)] | None = None
    """The most fractals that one pair of views shows. The default is 2."""
    canvases: Annotated[int, Field(ge=1, le=2)] = 2
    """With 1, both views are cut from one picture."""
    colour_mode: Literal["random", "jitter"] = "random"
    """With `jitter`, an object keeps its hues in both views."""
    background: bool = True
    """Draw a cloudy background. Without it, the background is black."""
    points: Annotated[int, Field(ge=10, le=10_000_000)] | None = None
    """How many points each fractal is drawn with. The default suits the image's size."""
    systems: Annotated[Path | None, Incidental] = None
    """A file of fractal systems, such as ifs-100k.pkl, to use in place of sampled ones."""
    systems_seed: NonNegativeInt = 0
    """The seed that the systems are sampled with. The run's `seed` does not change them."""

    @classmethod
    def settings_spelled_by(cls, name: str) -> dict[str, Any] | None:
        return read_setting_string(name) if name.strip().lower().startswith(PREFIX) else None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.channels == 2:
            raise InputError("must be 1 or 3.", "channels")
        if self.systems and self.systems_seed:
            raise InputError("has no effect beside a systems file.", "systems_seed")
        if self.val_size is not None and self.val_size > _EPOCH_IMAGES:
            raise InputError(f"must be at most {_EPOCH_IMAGES:,}.", "val_size")
        return self

    def scored_settings(self) -> object:
        return self.classes, self.systems_seed, self.background, self.points

    def pair_settings(self) -> list[str]:
        given = {
            "objects": (self.objects or 1) > 1,
            "canvases": self.canvases == 1,
            "colour_mode": self.colour_mode == "jitter",
        }
        return [key for key, is_given in given.items() if is_given]

    def read(self) -> Splits:
        side = self.image_size
        if self.systems:
            systems = read_systems(self.systems, self.classes)
        else:
            systems = sample_systems(self.systems_seed, self.classes)
        scenes = Scenes(
            systems,
            side,
            self.channels,
            self.points or default_points(side),
            self.objects or 2,
            self.colour_mode == "jitter",
            self.background,
        )
        items = np.arange(self.size or _EPOCH_IMAGES // self.classes * self.classes)
        framing = Framing((self.channels, side, side), side)
        train = FractalSplit(torch.from_numpy(items % self.classes), framing, items, scenes, self.canvases)
        held_out = self.val_size or held_out_by_default(len(train))
        val, test = (self._unseen(train, number, held_out) for number in (1, 2))
        fingerprint = systems.fingerprint() if self.systems else "sampled"
        return Splits(train, val, test, tuple(map(str, range(self.classes))), fingerprint)

    def _unseen(self, train: Any, number: int, count: int) -> FractalSplit:
        """Of few enough classes that a kNN bank has several images of each."""
        classes = min(self.classes, len(train), _MOST_SCORED_CLASSES)
        labels = torch.arange(count) % classes
        return replace(train, labels=labels, items=number * _ITEMS_A_SPLIT + np.arange(count))

    def divide_any(self, splits: Splits, seen: ImageRecord = NOTHING, is_scored: bool = True) -> ImageData:
        """`val_size` has sized the generated splits, so nothing is held out."""
        source = self.model_copy(update={"val_size": None}) if self.val_size else self
        data = DataSource.divide_any(source, splits, seen)
        return replace(data, bank=self._unseen(splits.train, 3, min(len(splits.train), _MOST_IN_BANK)))
