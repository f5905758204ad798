"""What every recipe provides to the training loop."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, TypeVar

from torch import Tensor, nn

from bitmill.config.settings import Component
from bitmill.data.augment import Augment
from bitmill.data.images import Batch, ImageData, Split
from bitmill.runs.folder import Metrics

ResultT = TypeVar("ResultT")


@dataclass(frozen=True)
class Task:
    """What a recipe needs to know of its experiment."""

    data: ImageData
    augment: Augment
    epochs: int


class MapBatches(Protocol):
    def __call__(self, function: Callable[[Batch], ResultT], split: Split) -> list[ResultT]:
        """The function's result for each batch of the split, in order, on every worker.

        The workers share the work, and every image is in exactly one batch. Results must be on the CPU.
        """


class Learner(nn.Module):
    """A network with all that a recipe adds to it. Calling it on `inputs` gives the mean loss."""

    @abstractmethod
    def inputs(self, batch: Batch, key: int) -> tuple[Tensor, ...]:
        """The arguments of `forward`, augmented under `key`."""

    @abstractmethod
    def evaluate(self, split: Split, map_batches: MapBatches) -> Metrics:
        """Called in eval mode and without gradients. Names have no `val/` or `test/` yet."""

    def start_epoch(self, epoch: int) -> None:
        """Called with the epoch, from 0, before training or resuming it, and before testing its weights."""

    def may_be_best(self) -> bool:
        """Whether the network, as it is in this epoch, is what the recipe set out to train."""
        return True

    def fixed_rate_parameters(self) -> list[nn.Parameter]:
        """Those that stay at the optimizer's rate, whatever the schedule."""
        return []

    def epoch_metrics(self) -> Metrics:
        return {}

    def description(self) -> dict[str, Any]:
        """Plain values that a reader of a checkpoint needs beside the weights."""
        return {}

    def timeline(self) -> list[str]:
        """What changes in which epoch, for `bitmill check`."""
        return []


class Recipe(Component):
    metric: ClassVar[str]
    """The validation metric whose highest value marks the best epoch."""
    ranking_metrics: ClassVar[tuple[str, ...]]
    """Those of its metrics by which a sweep may be ranked."""

    @abstractmethod
    def build(self, network: nn.Module, task: Task) -> Learner: ...
