"""Quantizing a trained network from a few of its images, without labels or training."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from bitmill.config.errors import InputError, blamed_on
from bitmill.data import keyed
from bitmill.data.images import ImageData, Split
from bitmill.data.keyed import Indices
from bitmill.data.seeding import reseed
from bitmill.data.source import DataSource
from bitmill.lowbit import learned_rounding
from bitmill.lowbit.blocks import find_blocks
from bitmill.lowbit.layers import Grid
from bitmill.lowbit.post_training import fit_steps
from bitmill.lowbit.quantized import QuantizedLayer
from bitmill.lowbit.tracing import Trace
from bitmill.lowbit.widths import Width
from bitmill.recipes.computed import Computation, ComputedRecipe
from bitmill.recipes.low_bit import LowBitLayers
from bitmill.recipes.quantized import Bits, QuantizedLayers, QuantizerSettings
from bitmill.recipes.recipe import Learner, Start
from bitmill.recipes.supervised import Classifier, Supervised
from bitmill.recipes.task import Task
from bitmill.runs.folder import Metrics

_BATCH_SIZE = 32


class PostTrainingLayers(QuantizedLayers):
    def __init__(self, network: nn.Module, task: Task, settings: "PostTraining") -> None:
        self.settings, self.original = settings, copy.deepcopy(network).eval().requires_grad_(False)
        """The float network, which is neither saved nor exported."""
        super().__init__(network, settings.convert_layers(network, task), calibration_batches=1)
        blocks = find_blocks(self.original, task.example) if settings.rounding == "learned" else []
        self.blocks = [
            block
            for block in blocks
            if any(isinstance(each, QuantizedLayer) for each in network.get_submodule(block.name).modules())
        ]


class PostTraining(QuantizerSettings):
    """Its weights and activations are rounded to 1 to 8 bits."""

    name: ClassVar[str] = "post-training"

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

    def idle_keys(self) -> dict[str, Any]:
        is_chosen = self.max_bytes and self.activation_bits and 1 < self.bits <= 8
        return {"rounding_steps": self.rounding == "nearest", "bits": is_chosen}

    def convert(self, network: nn.Module, task: Task) -> LowBitLayers:
        return PostTrainingLayers(network, task, self)


@dataclass
class _Rounding(Computation):
    """Learned rounding takes a step for each of the network's blocks."""

    def __post_init__(self) -> None:
        self._layers: PostTrainingLayers = self.learner.low_bit
        self._data, self._settings = self.learner.task.data, self._layers.settings
        self._original = self._layers.original.to(self.device)
        self._learns, self.steps = bool(self._layers.blocks), len(self._layers.blocks) or 1
        order = keyed.permutation(keyed.derive("calibration", self.seed), len(self._data.train))
        self._samples = order[: self._settings.calibration_images]

    @cached_property
    def _pixels(self) -> list[Tensor]:
        parts = np.split(self._samples, range(_BATCH_SIZE, len(self._samples), _BATCH_SIZE))
        batches = self.loader.batches(self._data.train, ([samples] for samples in parts))
        return [batch.images.cpu() for [batch] in batches]

    def _batches(self) -> Iterator[Tensor]:
        return (self._data.normalization(each.to(self.device)) for each in self._pixels)

    def step(self, number: int) -> float:
        """Returns the squared error of the block's outputs, as a share of their mean square."""
        network, key = self.learner.network, keyed.derive("rounding", self.seed, number)
        reseed(key, self.device)
        if number == 0:
            with blamed_on("init_from"):
                fit_steps(self._layers.layers, self._original, self._batches)
        if self._learns:
            block, steps = self._layers.blocks[number], self._settings.rounding_steps
            return learned_rounding.learn_rounding(network, self._original, block, self._batches, steps, key)
        with torch.no_grad():
            ours, theirs = (each(next(self._batches())) for each in (network, self._original))
        return float((ours - theirs).square().mean()) / (float(theirs.square().mean()) or 1.0)

    def seconds(self) -> float:
        # Two passes calibrate. Each block takes about one more, and a step with gradients about three.
        passes = len(self._samples) * (2 + (self.steps + 2) * self._learns)
        passes += 3 * learned_rounding.BATCH_SIZE * self._settings.rounding_steps * self._learns
        return passes * self.seconds_per_image(self._original, learned_rounding.BATCH_SIZE)


class Conversion(ComputedRecipe):
    """The classifier of `init_from`, without training or labels."""

    name: ClassVar[str] = PostTraining.name
    computation: ClassVar[type[Computation]] = _Rounding
    takes: ClassVar[Literal["classifier"]] = "classifier"
    unfinished_warning: ClassVar[str | None] = (
        "This run is unfinished: its later blocks are still rounded to the nearest level."
    )
    why_no_teacher: ClassVar[str | None] = "it trains nothing, so set teacher=null"

    def build(self, network: nn.Module, task: Task) -> Learner:
        learner = Classifier(network, task, Supervised())
        learner.held_in_eval += network.modules()
        return learner

    def keep_labels(self, data: ImageData, choose: Callable[[Split], Indices]) -> ImageData:
        return data

    def label_counts(self, data: ImageData, inherited: list[int]) -> Metrics:
        """It is the same model, with other numbers. Unknown must not pass for none."""
        return {"labels/training": sum(inherited)} if inherited else {}

    def check_start(self, start: Start | None, data: ImageData) -> list[str]:
        if start is None:
            raise InputError("is required: post-training quantizes a trained model.", "init_from")
        if start.is_low_bit or start.is_rounded:
            raise InputError(
                f"{start.path} has low-bit layers already. Start from the float run.", "init_from"
            )
        if start.heads or start.classes not in (None, data.classes):
            problem = (
                f"{start.path} has no classifier for this data's classes, and post-training trains none."
            )
            raise InputError(f"{problem} Fine-tune it first.", "init_from")
        if start.image_shape in (None, data.image_shape):
            return []
        before, now = ("x".join(map(str, each or ())) for each in (start.image_shape, data.image_shape))
        return [
            f"The starting weights were trained on {before} images, not {now}. That can lower the scores."
        ]

    def doubts(self, source: DataSource, data: ImageData) -> Iterator[str]:
        if source.label_budget:
            yield f"data.label_budget has no effect: {self.name} reads no labels."

    def explain_guessing(self, about_images: str | None) -> tuple[str, str | None]:
        remedy = "Try more recipe.bits or recipe.activation_bits, or recipe.rounding=learned."
        return "The quantized model is of no use", remedy
