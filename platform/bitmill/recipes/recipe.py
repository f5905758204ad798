"""What every recipe provides to the training loop."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self, TypeVar

from torch import Tensor, nn

from bitmill.config.settings import Component
from bitmill.data.augment import Augment
from bitmill.data.images import Batch, ImageData, Sampling, Split
from bitmill.data.source import DataSource
from bitmill.runs.folder import Metrics

ResultT = TypeVar("ResultT")


@dataclass(frozen=True)
class Task:
    """What a recipe needs to know of its experiment."""

    data: ImageData
    augment: Augment
    epochs: int
    example: Tensor
    """A few normalised images."""
    layer_positions: tuple[int, ...] | None = None
    """See `Model.layer_positions`."""


@dataclass(frozen=True)
class ProbeRun:
    """A run that must be finished before another. It shares that one's data, model, optimizer and seed."""

    recipe: "Recipe"
    epochs: int


class MapBatches(Protocol):
    def __call__(
        self, function: Callable[[Batch], ResultT], split: Split, /, has_images: bool = True
    ) -> list[ResultT]:
        """The function's result for each batch of the split, in order, on every worker.

        The workers share the work, and every image is in exactly one batch. Results must be on the CPU.
        """


class Learner(nn.Module):
    """A network with all that a recipe adds to it. Calling it on `inputs` gives the mean loss."""

    calibration_batches = 0
    """How many batches `calibrate` gets."""

    def __init__(self, network: nn.Module, task: Task) -> None:
        super().__init__()
        self.network, self.task = network, task
        self.held_in_eval: list[nn.Module] = []
        """Those that the model's builder put in eval mode, such as a frozen backbone."""

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.held_in_eval:
            module.training = False
        return self

    @abstractmethod
    def sampling(self, key: int) -> Sampling:
        """The part of its augmentation under `key` that the loader does."""

    @abstractmethod
    def inputs(self, batch: Batch, key: int) -> tuple[Tensor, ...]:
        """The arguments of `forward`, augmented under `key`. Each has a row per sample."""

    def take_hits(self) -> dict[str, int]:
        """How many training images it got right since the last call, under `top1` and `top5`."""
        return {}

    @abstractmethod
    def evaluate(self, split: Split, map_batches: MapBatches) -> Metrics:
        """Called in eval mode and without gradients. Names have no `val/` or `test/` yet."""

    def baselines(self, split: Split, map_batches: MapBatches) -> Metrics:
        """What the scores are to be read against. Called like `evaluate`, on a learner that never trained."""
        return {}

    def load_heads(self, heads: Mapping[str, Tensor]) -> None:
        """Called with what starting weights hold beside the network's, if anything."""

    def prepare(self, map_batches: MapBatches) -> None:
        """Called like `evaluate` before each launch's first step. It may only make the steps faster."""

    def start_epoch(self, epoch: int) -> None:
        """Called with the epoch, from 0, before training or resuming it, and before testing its weights."""

    def calibrate(self, batches: Iterable[Tensor]) -> None:
        """Called with normalised images before a run's first step, on one worker, whose state all get."""

    def after_update(self) -> dict[str, int]:
        """Called after each optimizer step. Its counts are summed over the epoch, for `epoch_metrics`."""
        return {}

    def probes(self) -> dict[str, ProbeRun]:
        """By label. Their results go to `Recipe.informed`."""
        return {}

    def may_be_best(self) -> bool:
        """Whether the network, as it is in this epoch, is what the recipe set out to train."""
        return True

    def fixed_rate_parameters(self) -> list[nn.Parameter]:
        """Those that stay at the optimizer's rate, whatever the schedule."""
        return []

    def undecayed_parameters(self) -> list[nn.Parameter]:
        return []

    def epoch_metrics(self, sums: Mapping[str, float]) -> Metrics:
        """`sums` are the epoch's so far, with its `steps`."""
        return {}

    def description(self) -> dict[str, Any]:
        """Plain values that a reader of a checkpoint needs beside the weights."""
        return {}

    def timeline(self) -> list[str]:
        """What changes in which epoch."""
        return []

    def layer_schedule(self) -> list[str]:
        """The same, or what holds for its layers throughout, for the run's summary."""
        return self.timeline()

    @property
    def first_whole_epoch(self) -> int:
        """The first, counted from 1, of which `may_be_best` holds."""
        return 1


class Recipe(Component):
    metric: ClassVar[str]
    """The validation metric whose highest value marks the best epoch."""
    ranking_metrics: ClassVar[tuple[str, ...]]
    """Those of its metrics by which a sweep may be ranked."""
    uses_labels: ClassVar[bool] = True
    """If not, it makes pairs of views of its own, learns no classifier, and has `baselines`."""
    syncs_batch_norm: ClassVar[bool] = False
    """Whether `sync_batch_norm` is on by default."""
    optimizer_defaults: ClassVar[dict[str, dict[str, Any]]] = {}
    """By optimizer, its published settings."""

    def load_data(self, source: DataSource) -> ImageData:
        return source.load()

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

    @property
    def why_no_decay(self) -> str | None:
        """If weight decay must be off, the reason."""
        return None

    def with_probe_results(self, results: Mapping[str, Metrics]) -> Self:
        """With what follows from each probe's best validation metrics."""
        return self
