"""What every recipe provides to the training loop."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, Self, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from bitmill.config.errors import InputError
from bitmill.config.settings import Component
from bitmill.data.augmentation.strong_views import StrongViews
from bitmill.data.images import Batch, ImageData, Sampling, Split
from bitmill.data.keyed import Indices
from bitmill.data.source import DataSource
from bitmill.recipes.distillation import Teacher
from bitmill.recipes.low_bit import LowBitLayers
from bitmill.recipes.task import Task
from bitmill.runs.correctness import Correct
from bitmill.runs.folder import Metrics
from bitmill.runs.image_record import ImageRecord

ResultT = TypeVar("ResultT")

VALIDATION_METRICS = ("val/top1", "val/top5", "val/balanced_top1", "val/loss")
MEAN_UNIT = 2**100
"""Logged numbers are summed as integers of this scale, so that the order of the sum leaves no mark."""
TALLY = "tally:"
"""The start of the names of counts that are not logged, and only serve `Learner.epoch_metrics`."""
STATE = "state."
"""The start of the names of a learner's buffers that are no starting weights for another."""


def mean_counts(name: str, value: float, images: int) -> dict[str, int]:
    """One batch's part in the epoch's mean `train/NAME`. A value that is not finite has none."""
    if not math.isfinite(value):
        return {}
    return {f"sum:{name}": round(Fraction(value) * MEAN_UNIT) * images, f"images:{name}": images}


class MapBatches(Protocol):
    def __call__(
        self, function: Callable[[Batch], ResultT], split: Split, /, has_images: bool = True
    ) -> list[ResultT]:
        """The function's result for each batch of the split, in order, on every worker.

        The workers share the work, and every image is in exactly one batch. Results must be on the CPU.
        """


class Predictions(NamedTuple):
    """For each image of a split."""

    labels: Indices
    predicted: Indices
    probabilities: NDArray[np.float32]
    """Of the predicted class."""


class Learner(nn.Module):
    """A network with a recipe's loss and scores. Calling it on `inputs` gives the mean loss."""

    def __init__(self, network: nn.Module, task: Task) -> None:
        super().__init__()
        self.network, self.task = network, task
        self.low_bit = LowBitLayers()
        self.teacher: Teacher | None = None
        self.classifier_names: list[str] = []
        """The network's modules whose size is the number of classes, if any setting needs them."""
        self.warnings: list[str] = []
        """Sentences for the run's summary."""
        self.correct: Correct | None = None
        """Which images the last evaluation got right, if they have labels."""
        self.predictions: Predictions | None = None
        """Those of the last evaluation, if it predicts classes."""
        self.held_in_eval: list[nn.Module] = []
        """Those that the model's builder put in eval mode, such as a frozen backbone."""

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.held_in_eval:
            module.training = False
        return self

    @property
    def training_split(self) -> Split:
        """The one that `draw` points into."""
        return self.task.data.train

    def draw(self, samples: Indices, key: int) -> Indices:
        """The images that it needs for a step on these samples of `train`."""
        return samples

    def divide_images(self, labelled: list[Indices], everything: list[Indices]) -> None:
        """For users who own their images: each one's rows of `train`, and of `all_images`."""

    @abstractmethod
    def sampling(self, key: int) -> Sampling:
        """The part of its augmentation under `key` that the loader does."""

    @abstractmethod
    def inputs(self, batch: Batch, key: int) -> tuple[Tensor, ...]:
        """The arguments of `forward`, augmented under `key`. Each has a row per sample."""

    def views(self, inputs: tuple[Tensor, ...]) -> Tensor:
        """Of its `inputs`, the images to show in a preview: (samples, views, channels, height, width)."""
        return torch.stack([each for each in inputs if each.ndim == 4], 1)

    def take_counts(self) -> dict[str, int]:
        """Since the last call: the images that it got right, under `top1` and `top5`, and `mean_counts`."""
        return {}

    def epoch_metrics(self, sums: Mapping[str, float]) -> Metrics:
        """From all users' counts of the epoch so far."""
        return {}

    @abstractmethod
    def evaluate(self, split: Split, map_batches: MapBatches) -> Metrics:
        """Called in eval mode and without gradients. Names have no `val/` or `test/` yet."""

    def load_heads(self, heads: Mapping[str, Tensor]) -> None:
        """Called with what starting weights hold beside the network's, if anything."""

    def load_low_bit_state(self, state: Mapping[str, Tensor]) -> None:
        """Called with the low-bit layers of starting weights that are to stay as they are."""

    def prepare(self, map_batches: MapBatches) -> None:
        """Called like `evaluate` before each launch's first step. It may only make the steps faster."""

    def start_epoch(self, epoch: int) -> None:
        """Called with the epoch, from 0, before training or resuming it, and before testing its weights."""
        self.low_bit.start_epoch(epoch)

    def fixed_rate_parameters(self) -> list[nn.Parameter]:
        """Those that stay at the optimizer's rate, whatever the schedule."""
        return []

    def averaged_parameters(self) -> list[nn.Parameter]:
        """Those of which federated users send the values, for a plain mean, and no compressed update."""
        return self.low_bit.undecayed_parameters()

    def after_update(self) -> dict[str, int]:
        """Called after each optimizer step. See `LowBitLayers.after_update`."""
        return self.low_bit.after_update()

    def after_dry_run(self, batch: Batch, is_federated: bool) -> list[str]:
        """Refuses what the first step shows to be unsound. Returns its own metrics that can rank a sweep."""
        return []


class Start(Protocol):
    """What a recipe may ask of starting weights."""

    @property
    def path(self) -> Path: ...
    @property
    def is_low_bit(self) -> bool: ...
    @property
    def is_rounded(self) -> bool: ...
    @property
    def heads(self) -> Mapping[str, Tensor]: ...
    @property
    def classes(self) -> tuple[str, ...] | None: ...
    @property
    def image_shape(self) -> tuple[int, ...] | None: ...


class Recipe(Component):
    """The defaults are those of a classifier that is trained on labelled images."""

    metric: ClassVar[str] = "val/top1"
    """The validation metric whose highest value marks the best epoch."""
    ranking_metrics: ClassVar[tuple[str, ...]] = (*VALIDATION_METRICS, "train/loss")
    """Those of its metrics by which a sweep may be ranked."""
    output: ClassVar[Literal["classes", "features"]] = "classes"
    """What its trained network gives for an image."""
    takes: ClassVar[Literal["weights", "classifier", "frozen layers"]] = "weights"
    """What it takes from starting weights: those that fit, to train on; the whole classifier, with its last
    layer; or the layers as they were run, low-bit ones too."""
    ignored_keys: ClassVar[tuple[str, ...]] = ()
    """Settings of an experiment that it has no use for. They are allowed, and go back to their defaults."""
    unfinished_warning: ClassVar[str | None] = None
    """For whoever uses its weights before its first epoch has ended."""
    why_no_teacher: ClassVar[str | None] = None
    """If it cannot learn from one, the reason."""
    why_no_low_bit: ClassVar[str | None] = None
    """If it cannot train low-bit layers, the reason."""
    draws_unlabelled: ClassVar[bool] = False
    """Whether each labelled image of a step brings unlabelled ones. An epoch then repeats the labelled."""
    syncs_batch_norm: ClassVar[bool] = False
    """Whether `sync_batch_norm` is on by default."""
    optimizer_defaults: ClassVar[dict[str, dict[str, Any]]] = {}
    """By optimizer, its published settings."""

    @abstractmethod
    def build(self, network: nn.Module, task: Task) -> Learner: ...

    def output_count(self, data: ImageData) -> int:
        """How wide the model's last layer is built."""
        return len(data.classes)

    def initialize(self, network: nn.Module) -> None:
        """Called before any starting weights are loaded."""

    def baselines(self, untrained: Callable[[], Learner], split: Split, map_batches: MapBatches) -> Metrics:
        """What its scores are to be read against. `untrained` builds a float learner that never trained."""
        return {}

    # Its images

    def as_read(self, source: DataSource) -> DataSource:
        """The source, as it reads it."""
        return source

    def scored_source(self, source: DataSource) -> DataSource:
        """The one that has the validation and test images."""
        return source

    def load_data(self, source: DataSource, seen: ImageRecord) -> ImageData:
        return source.load(seen)

    def data_settings(self) -> object:
        """Those of its settings on which `load_data` depends."""
        return None

    def epoch_images(self, data: ImageData) -> int:
        """How many of `train` make an epoch."""
        return len(data.train)

    # Its labels

    def keep_labels(self, data: ImageData, choose: Callable[[Split], Indices]) -> ImageData:
        """Under a label budget. Of the images whose labels it reads, `choose` gives those that keep one."""
        rows = choose(data.train)
        return replace(
            data, train=data.train.subset(rows), pool=data.all_images, labelled=data.labelled_rows[rows]
        )

    def label_counts(self, data: ImageData, inherited: list[int]) -> Metrics:
        """Empty if they are unknown. `inherited` are those behind its starting weights and its teacher."""
        own: Metrics = {"labels/training": len(data.train)}
        return own | ({"labels/inherited": max(inherited)} if inherited else {})

    def for_few_labels(self, has_features: bool) -> str | None:
        """The recipe that could take its place, and learn from unlabelled images too."""
        return "label-propagation" if has_features else None

    # What it refuses, with an `InputError`, and what it doubts

    def check_source(self, source: DataSource) -> None:
        if keys := source.pair_settings():
            raise InputError(f"shapes pairs of views, and {self.name} has none.", f"data.{keys[0]}")

    def check_start(self, start: Start | None, data: ImageData) -> list[str]:
        """Returns notices for the run's summary."""
        return []

    def check_foreign_weights(self) -> None:
        """Called before another program's weights are scored as they are."""

    def doubts(self, source: DataSource, data: ImageData) -> Iterator[str]:
        """Sentences on what is allowed, and has no effect or not the usual one."""
        if data.pool and not source.label_budget:
            idle = (
                f"{self.name} does not learn from the {len(data.pool) - len(data.train):,} unlabelled images."
            )
            yield f"{idle} fixmatch and label-propagation do."
        if source.augment.strong_views != StrongViews() and not source.augment.strong_share:
            yield "data.augment.strong_views has no effect without data.augment.strong_share."

    def warnings(self, metrics: Metrics) -> list[str]:
        """What is doubtful in an epoch's metrics, which in the end include the test's."""
        return []

    def explain_guessing(self, about_images: str | None) -> tuple[str, str | None]:
        """For a run that scores what guessing does: the verdict, and a remedy unless training is to blame.

        `about_images` is the remedy for any fault that the pictures have. A recipe that takes a whole
        classifier must give a remedy, which also serves for a run that scores clearly less than that did.
        """
        return "It failed to learn", about_images


def without_unlabelled(name: str, data: ImageData) -> Iterator[str]:
    """The doubt of a recipe that is meant to learn from unlabelled images."""
    if len(data.all_images) == len(data.train):
        yield f"All images have labels, so {name} has little to add. See data.label_budget."
