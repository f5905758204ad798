"""Post-training quantization in the ordinary loop: one epoch, whose steps are the network's blocks."""

import time
from collections.abc import Iterator
from functools import cached_property
from typing import cast

import numpy as np
import torch
from torch import Tensor

from bitmill.config.errors import blamed_on
from bitmill.data import keyed
from bitmill.data.seeding import reseed
from bitmill.lowbit import learned_rounding
from bitmill.lowbit.post_training import fit_steps
from bitmill.recipes.post_training import PostTraining, PostTrainingLayers
from bitmill.training.replicas.replica import StepsWithoutTraining

_BATCH_SIZE = 32


class PostTrainingReplica(StepsWithoutTraining):
    @property
    def _recipe(self) -> PostTraining:
        return cast(PostTraining, self.experiment.recipe)

    @cached_property
    def _layers(self) -> PostTrainingLayers:
        layers = cast(PostTrainingLayers, self.learner.low_bit)
        layers.original.to(self.group.device)
        return layers

    @property
    def _learns(self) -> bool:
        return self._recipe.rounding == "learned" and bool(self._layers.blocks)

    @property
    def steps_per_epoch(self) -> int:
        return len(self._layers.blocks) if self._learns else 1

    @cached_property
    def _samples(self) -> list[np.ndarray]:
        order = keyed.permutation(keyed.derive("calibration", self.experiment.seed), len(self.data.train))
        chosen = order[: self._recipe.calibration_images]
        return [chosen[start : start + _BATCH_SIZE] for start in range(0, len(chosen), _BATCH_SIZE)]

    @cached_property
    def _pixels(self) -> list[Tensor]:
        batches = self.loader.batches(self.data.train, ([samples] for samples in self._samples))
        return [batch.images.cpu() for [batch] in batches]

    def _batches(self) -> Iterator[Tensor]:
        return (self.data.normalization(each.to(self.group.device)) for each in self._pixels)

    def calibrate(self, batch_count: int | None = None) -> None:
        """With a count, only so that the network can be run."""
        if batch_count:
            self._layers.calibrate([self.learner.task.example.to(self.group.device)])

    def steps(self, numbers: range) -> Iterator[Tensor]:
        """Yields the squared error of each block's outputs, as a share of their mean square."""
        network, layers = self.learner.network, self._layers
        for step in numbers:
            key = keyed.derive("rounding", self.experiment.seed, step)
            reseed(key, self.group.device)
            if step == 0:
                with blamed_on("init_from"):
                    fit_steps(layers.layers, layers.original, self._batches)
            if self._learns:
                block, steps = layers.blocks[step], self._recipe.rounding_steps
                error = learned_rounding.learn_rounding(
                    network, layers.original, block, self._batches, steps, key
                )
            else:
                with torch.no_grad():
                    ours, theirs = (each(next(self._batches())) for each in (network, layers.original))
                error = float((ours - theirs).square().mean()) / (float(theirs.square().mean()) or 1.0)
            yield torch.tensor([error])

    def estimate(self) -> tuple[float, dict[str, int]]:
        example = self.learner.task.example[:1].to(self.group.device)
        images = example.expand(learned_rounding.BATCH_SIZE, *example.shape[1:]).clone()
        with torch.no_grad():
            self._layers.original(images).tolist()
            began = time.perf_counter()
            self._layers.original(images).tolist()  # Waits for the device.
        seconds = (time.perf_counter() - began) / len(images)
        # Two passes calibrate. Each block takes about one more, and a step with gradients about three.
        passes = sum(map(len, self._samples)) * (2 + (self.steps_per_epoch + 2) * self._learns)
        passes += 3 * len(images) * self._recipe.rounding_steps * self._learns
        return seconds * passes, dict(self.take_counts()[0])
