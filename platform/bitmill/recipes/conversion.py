"""Quantizing a trained network from a few of its images, without labels or training."""

import logging
from dataclasses import dataclass
from typing import ClassVar

import torch

from bitmill.config.errors import InputError
from bitmill.data import keyed
from bitmill.data.images import ImageData
from bitmill.data.seeding import reseed
from bitmill.lowbit import learned_rounding
from bitmill.lowbit.compensation import Compensation
from bitmill.lowbit.input_choice import safe_inputs
from bitmill.lowbit.layers import FLOAT_BITS, weight_layers
from bitmill.lowbit.packed import Packed, plain_copy
from bitmill.lowbit.post_training import fit_steps
from bitmill.lowbit.quantized import QuantizedLayer
from bitmill.lowbit.tracing import trace_layers
from bitmill.lowbit.widths import named_widths
from bitmill.recipes.calibration import BATCH_SIZE, Calibration
from bitmill.recipes.computed import Computation
from bitmill.recipes.download_budget import round_within
from bitmill.recipes.post_training import PostTraining, PostTrainingLayers
from bitmill.recipes.recipe import Start
from bitmill.recipes.unchanged import GivenClassifier

_BATCHES_TO_CHOOSE_INPUTS = 8

log = logging.getLogger(__name__)


@dataclass
class _Rounding(Computation):
    """Learned rounding takes a step for each of the network's blocks."""

    def __post_init__(self) -> None:
        converted: PostTrainingLayers = self.learner.low_bit
        self._layers, self._blocks, self._settings = converted.layers, converted.blocks, converted.settings
        self._original, self.steps = converted.original.to(self.device), len(converted.blocks) or 1
        images = self._settings.calibration_images
        self._calibration = Calibration(self._original, self.learner.task, self.loader, self.seed, images)
        self._input_batches = _BATCHES_TO_CHOOSE_INPUTS if self._settings.chooses_inputs else None

    def step(self, number: int) -> float:
        """Returns the squared error of the block's outputs, as a share of their mean square."""
        network, key = self.learner.network, keyed.derive("rounding", self.seed, number)
        reseed(key, self.device)
        if number == 0:
            self._fit_steps()
            if self._settings.rounding == "gptq":
                self._compensate()
        batches = self._calibration.batches
        if self._blocks:
            block, steps = self._blocks[number], self._settings.rounding_steps
            return learned_rounding.learn_rounding(network, self._original, block, batches, steps, key)
        with torch.no_grad():
            ours, theirs = (each(next(batches(1))) for each in (network, self._original))
        return float((ours - theirs).square().mean()) / (float(theirs.square().mean()) or 1.0)

    def _with_rounded_inputs(self) -> dict[str, QuantizedLayer]:
        return {name: layer for name, layer in self._layers.items() if layer.input_bits != FLOAT_BITS}

    def _fit_steps(self) -> None:
        rounded, calibration = self._with_rounded_inputs(), self._calibration
        fit_steps(self._layers, calibration.histograms(list(rounded), self._input_batches) if rounded else {})
        if rounded and self._settings.chooses_inputs:
            work = trace_layers(self._original, self.learner.task.example.to(self.device)).multiplications
            safe = safe_inputs(self._original, work, calibration.harms(rounded, self._input_batches))
            for name in rounded.keys() - safe:
                rounded[name].set_input_bits(FLOAT_BITS)
                rounded[name].note_steps()

    def _compensate(self) -> None:
        rounded = [name for name, layer in self._layers.items() if layer.weight_bits != FLOAT_BITS]
        if not rounded:
            return
        network, task, calibration = self.learner.network, self.learner.task, self._calibration
        statistics = calibration.statistics()
        if unseen := [name for name in rounded if name not in statistics]:
            log.warning(
                "GPTQ cannot reach these layers, so they get the nearest levels: %s", ", ".join(unseen)
            )
        compensation = Compensation(network, self._original, self._layers, statistics, calibration.wiring)
        if not (budget := self._settings.max_download_bytes):
            return compensation.round()
        from bitmill.inference.onnx_export import lengths  # onnx is slow to import.
        from bitmill.inference.onnx_export.candidates import Traced

        plain = plain_copy(self._original, Packed.of(network, {}))
        fixed = named_widths(
            weight_layers(plain), trace_layers(plain, task.example), self._settings.layer_bits
        )
        traced = Traced(plain, task.example, task.architecture)
        round_within(
            budget,
            compensation,
            self._layers.keys() - fixed.keys(),
            lambda: lengths.download_bytes(traced, Packed.of(network, self.about)),
        )

    def seconds(self) -> float:
        """In passes of one image, of which a step with gradients takes about three."""
        images, settings = self._calibration.images, self._settings
        passes = images * 5 * (settings.rounding == "gptq")  # Unless the statistics are kept already.
        if self._with_rounded_inputs():
            passes += 5 * min(images, self._input_batches * BATCH_SIZE) if self._input_batches else 2 * images
        if self._blocks:
            passes += images * (self.steps + 2) + 3 * learned_rounding.BATCH_SIZE * settings.rounding_steps
        return (passes + 2 * BATCH_SIZE) * self.seconds_per_image(self._original, learned_rounding.BATCH_SIZE)


class Conversion(GivenClassifier):
    """The classifier of `init_from`, without training or labels."""

    name: ClassVar[str] = PostTraining.name
    computation: ClassVar[type[Computation]] = _Rounding
    called: ClassVar[str] = name
    unfinished_warning: ClassVar[str | None] = (
        "This run is unfinished: its later blocks are still rounded to the nearest level."
    )
    why_no_teacher: ClassVar[str | None] = "it trains nothing, so set teacher=null"

    def check_start(self, start: Start | None, data: ImageData) -> list[str]:
        if start is None:
            raise InputError("is required: post-training quantizes a trained model.", "init_from")
        if start.is_low_bit or start.is_rounded:
            raise InputError(
                f"{start.path} has low-bit layers already. Start from the float run.", "init_from"
            )
        return self.check_classifier(start, data)

    def explain_guessing(self, about_images: str | None) -> tuple[str, str | None]:
        remedy = "Try more recipe.bits, a larger budget, recipe.rounding=gptq or recipe.activation_bits=32."
        return "The quantized model is of no use", remedy
