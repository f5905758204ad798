"""Quantizing a trained network from a few of its images, without labels or training."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field
from torch import Tensor, nn

from bitmill.data.images import ImageData
from bitmill.lowbit.blocks import find_blocks
from bitmill.lowbit.layers import Grid
from bitmill.lowbit.post_training import fit_steps
from bitmill.lowbit.quantized import QuantizedLayer
from bitmill.lowbit.tracing import Trace
from bitmill.lowbit.widths import Width
from bitmill.recipes.low_bit import LowBitLayers
from bitmill.recipes.quantized import Bits, QuantizedLayers, QuantizerSettings
from bitmill.recipes.recipe import Learner, Recipe
from bitmill.recipes.supervised import Classifier, Supervised
from bitmill.recipes.task import Task


class PostTrainingLayers(QuantizedLayers):
    def __init__(
        self, network: nn.Module, layers: dict[str, QuantizedLayer], original: nn.Module, example: Tensor
    ) -> None:
        super().__init__(network, layers, calibration_batches=1)
        self.original = original.eval().requires_grad_(False)
        """The float network, which is neither saved nor exported."""
        self.blocks = [
            block
            for block in find_blocks(original, example)
            if any(isinstance(each, QuantizedLayer) for each in network.get_submodule(block.name).modules())
        ]

    def calibrate(self, batches: Iterable[Tensor]) -> None:
        kept = list(batches)
        fit_steps(self.layers, self.original.to(kept[0].device), lambda: kept)


class PostTraining(QuantizerSettings, Recipe):
    """Quantizes the weights of `init_from` without training or labels."""

    name: ClassVar[str] = "post-training"
    key: ClassVar[str] = "recipe"
    metric: ClassVar[str] = Supervised.metric
    ranking_metrics: ClassVar[tuple[str, ...]] = ("val/top1", "val/top5", "val/balanced_top1", "val/loss")
    trains: ClassVar[bool] = False
    takes: ClassVar[Literal["classifier"]] = "classifier"
    unfinished_warning: ClassVar[str | None] = (
        "This run is unfinished: its later blocks are still rounded to the nearest level."
    )
    converts_classifier: ClassVar[bool] = True
    why_no_teacher: ClassVar[str | None] = "it trains nothing, so set teacher=null"

    activation_bits: Bits | None = 8
    """The bits of the layers' inputs. 32 keeps them float."""
    per_channel: bool = True
    """A weight step for each output channel."""
    grid: Grid = "zero"
    calibration_images: Annotated[int, Field(ge=1, le=100_000)] = 1024
    """The most training images that are used to choose the steps and the rounding."""
    rounding: Literal["nearest", "learned"] = "nearest"
    """`learned` chooses, block by block, which weights to round up."""
    rounding_steps: Annotated[int, Field(ge=1, le=1_000_000)] = 500
    """The optimizer steps that learned rounding takes for each block of layers."""

    def _widths(self, network: nn.Module, trace: Trace) -> dict[str, Width]:
        """All layers have steps by channel, and `layer_bits` sets only weights, unless it says float."""
        usual = QuantizerSettings._widths(self.model_copy(update={"layer_bits": {}}), network, trace)
        return {
            name: each
            if each.is_float
            else replace(each, per_channel=self.per_channel, input_bits=usual[name].input_bits)
            for name, each in super()._widths(network, trace).items()
        }

    def identity(self) -> dict[str, Any]:
        """Without the keys that others make idle. They are allowed, so that a sweep can vary those."""
        is_idle = {
            "rounding_steps": self.rounding == "nearest",
            "bits": self.max_bytes and self.activation_bits and 1 < self.bits <= 8,
        }
        return {key: value for key, value in super().identity().items() if not is_idle.get(key)}

    def learned_labels(self, data: ImageData) -> int:
        return 0

    def build(self, network: nn.Module, task: Task) -> Learner:
        learner = Classifier(network, task, Supervised())
        learner.held_in_eval += network.modules()
        return learner

    def convert(self, network: nn.Module, task: Task) -> LowBitLayers:
        original = copy.deepcopy(network)
        return PostTrainingLayers(network, self.convert_layers(network, task), original, task.example)
