"""What every recipe provides to the training loop."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any, ClassVar, Literal, Protocol, Self, TypeVar

from torch import Tensor, nn

from bitmill.config.settings import Component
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
        """Called if users own their images: with each one's rows of `train`, and of `all_images`."""

    @abstractmethod
    def sampling(self, key: int) -> Sampling:
        """The part of its augmentation under `key` that the loader does."""

    @abstractmethod
    def inputs(self, batch: Batch, key: int) -> tuple[Tensor, ...]:
        """The arguments of `forward`, augmented under `key`. Each has a row per sample."""

    def take_counts(self) -> dict[str, int]:
        """Since the last call: the images that it got right, under `top1` and `top5`, and `mean_counts`."""
        return {}

    def epoch_metrics(self, sums: Mapping[str, float]) -> Metrics:
        """From all users' counts of the epoch so far."""
        return {}

    @abstractmethod
    def evaluate(self, split: Split, map_batches: MapBatches) -> Metrics:
        """Called in eval mode and without gradients. Names have no `val/` or `test/` yet."""

    def baselines(self, split: Split, map_batches: MapBatches) -> Metrics:
        """What the scores are to be read against. Called like `evaluate`, on a learner that never trained."""
        return {}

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

    def why_not_federated(self) -> str | None:
        return None

    def after_update(self) -> dict[str, int]:
        """Called after each optimizer step. See `LowBitLayers.after_update`."""
        return self.low_bit.after_update()

    def after_dry_run(self, batch: Batch) -> list[str]:
        """Refuses what the first step shows to be unsound. Returns its own metrics that can rank a sweep."""
        return []


class Recipe(Component):
    metric: ClassVar[str]
    """The validation metric whose highest value marks the best epoch."""
    ranking_metrics: ClassVar[tuple[str, ...]]
    """Those of its metrics by which a sweep may be ranked."""
    output: ClassVar[Literal["classes", "features"]] = "classes"
    """What its trained network gives for an image."""
    takes: ClassVar[Literal["weights", "classifier", "frozen layers"]] = "weights"
    """What it takes from starting weights: those that fit, to train on; the whole classifier, with its last
    layer; or the layers as they were run, low-bit ones too."""
    unfinished_warning: ClassVar[str | None] = None
    """For whoever uses its weights before its first epoch has ended."""
    uses_labels: ClassVar[bool] = True
    """If not, it makes pairs of views of its own, learns no classifier, and has `baselines`."""
    trains: ClassVar[bool] = True
    """If not, it is computed from its starting weights, and has no optimizer, exchange or epochs."""
    converts_classifier: ClassVar[bool] = False
    """Whether it only changes the numbers of a trained model, and reads no label."""
    learns_unlabelled: ClassVar[bool] = False
    """Whether it learns from labelled and unlabelled images together."""
    why_no_teacher: ClassVar[str | None] = None
    """If it cannot learn from one, the reason."""
    why_no_low_bit: ClassVar[str | None] = None
    """If it cannot train low-bit layers, the reason."""
    syncs_batch_norm: ClassVar[bool] = False
    """Whether `sync_batch_norm` is on by default."""
    optimizer_defaults: ClassVar[dict[str, dict[str, Any]]] = {}
    """By optimizer, its published settings."""

    def as_read(self, source: DataSource) -> DataSource:
        """The source, as it reads it."""
        return source

    def learned_labels(self, data: ImageData) -> int:
        """How many labels its loss reads."""
        return len(data.train)

    def for_few_labels(self, has_features: bool) -> str | None:
        """The recipe that could take its place, and learn from unlabelled images too."""
        return "label-propagation" if has_features else None

    def check_foreign_weights(self) -> None:
        """Raise an `InputError` if another program's weights cannot be scored under it as they are."""

    def load_data(self, source: DataSource, seen: ImageRecord) -> ImageData:
        return source.load(seen)

    def epoch_images(self, labelled: int, everything: int) -> int:
        """How many of `train` make an epoch, given its length and that of `all_images`."""
        return labelled

    def data_settings(self) -> object:
        """Those of its settings on which `load_data` depends."""
        return None

    def initialize(self, network: nn.Module) -> None:
        """Called before any starting weights are loaded."""

    @abstractmethod
    def build(self, network: nn.Module, task: Task) -> Learner: ...

    def warnings(self, metrics: Metrics) -> list[str]:
        """What is doubtful in an epoch's metrics, which in the end include the test's."""
        return []
