"""The choice of low-bit layers, which goes with any recipe's loss."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor, nn

from bitmill.config.settings import Component
from bitmill.lowbit.packed import Packed
from bitmill.recipes.task import Task
from bitmill.runs.folder import Metrics


@dataclass(frozen=True)
class ProbeRun:
    """A run that must be finished before another. It differs from that one in these two alone."""

    low_bit: "LowBit"
    epochs: int


@dataclass(frozen=True)
class Draft:
    """A run's network as it starts, before any layer is converted."""

    network: nn.Module
    task: Task
    is_trained: bool
    is_placeholder: bool
    """Whether its weights only stand in for those of a run that is yet to be trained."""
    packed: Callable[["LowBit"], Packed]
    """Its exported file, were it converted by that method."""


class LowBitLayers:
    """What a network's converted layers need of the loop. This class itself stands for a float network."""

    calibration_batches = 0
    """How many batches `calibrate` gets."""
    first_whole_epoch = 1
    """The first epoch, counted from 1, in which `is_whole` holds."""

    def calibrate(self, batches: Iterable[Tensor]) -> None:
        """Called with normalised images before a run's first step, on one worker, whose state all get."""

    def start_epoch(self, epoch: int) -> None:
        """See `Learner.start_epoch`."""

    def after_new_weights(self) -> None:
        """Called when other weights have been put in place, so that the next update counts from those."""

    def after_update(self) -> dict[str, int]:
        """Called after each optimizer step. Its counts are summed over the epoch, for `epoch_metrics`."""
        return {}

    def epoch_metrics(self, sums: Mapping[str, float]) -> Metrics:
        """`sums` are the epoch's so far, with its `steps`."""
        return {}

    def is_whole(self) -> bool:
        """Whether every layer is converted by this epoch. Only then can it be the best one."""
        return True

    def undecayed_parameters(self) -> list[nn.Parameter]:
        return []

    def probes(self) -> dict[str, ProbeRun]:
        """By label. Their results go to `LowBit.with_probe_results`."""
        return {}

    def description(self) -> dict[str, Any]:
        """Plain values that a reader of a checkpoint needs beside the weights."""
        return {}

    def timeline(self) -> list[str]:
        """Sentences on what changes in which epoch."""
        return []

    def layer_schedule(self) -> list[str]:
        """The timeline, or what holds for the layers throughout, for the run's summary."""
        return self.timeline()


class LowBit(Component):
    """Its errors name its settings as `low_bit.KEY`. The user is shown the spelling that they chose."""

    @abstractmethod
    def convert(self, network: nn.Module, task: Task) -> LowBitLayers:
        """Changes the network in place."""

    @property
    def why_no_decay(self) -> str | None:
        """If weight decay must be off, the reason."""
        return None

    @property
    def picks_by_validation(self) -> bool:
        """Whether validation scores have a say in which layers it converts, or when."""
        return False

    def structure(self) -> object:
        """Equal for settings that convert the same layers in the same way, and so share a dry run."""
        return self.identity()

    def choose_bits(self, draft: Callable[[], Draft]) -> dict[str, int]:
        """By layer, any bits that its settings leave to be chosen before the run."""
        return {}

    def with_bits(self, chosen: Mapping[str, int]) -> Self:
        return self

    def bits_by_layer(self) -> dict[str, int]:
        """Those that `with_bits` gave it."""
        return {}

    def with_probe_results(self, results: Mapping[str, Metrics], metric: str) -> Self:
        """`results` are each probe run's best validation metrics, among them the recipe's `metric`."""
        return self
