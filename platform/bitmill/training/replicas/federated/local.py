"""One user's training within a round."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from bitmill.data import keyed
from bitmill.data.loader import Loader
from bitmill.data.seeding import reseed
from bitmill.exchanges.federated import Federated
from bitmill.experiment.schema import Experiment
from bitmill.optim.optimizers import all_gradients, clear_gradients, load_moments, trainable
from bitmill.optim.precision import autocast
from bitmill.recipes.recipe import Learner
from bitmill.training.replicas.federated.lean import lean_backward, lean_step
from bitmill.training.replicas.federated.weights import GlobalWeights

Inputs = tuple[Tensor, ...]

# The generators are reseeded for each stretch, so another length would change the results of dropout.
_STRETCH_VALUES = 500_000


def batches_of(samples: keyed.Indices, size: int) -> list[keyed.Indices]:
    """Batch-norm needs two images, so a last one joins the batch before, and a user's only one goes twice."""
    if size == 1:
        return list(samples[:, None])
    return np.split(np.resize(samples, max(2, len(samples))), range(size, len(samples) - 1, size))


def steps_in_round(settings: Federated, images: int, batch_size: int) -> int:
    return settings.local_steps or (settings.local_epochs or 1) * len(
        batches_of(np.arange(images), batch_size)
    )


def _stretches(steps: Iterator[Inputs]) -> Iterator[list[Inputs]]:
    """Small inputs are made many in a row. Between two steps, that code would have left the CPU's caches."""
    stretch, values = [], 0
    for inputs in steps:
        stretch.append(inputs)
        if (values := values + sum(each.numel() for each in inputs)) >= _STRETCH_VALUES:
            yield stretch
            stretch, values = [], 0
    if stretch:
        yield stretch


@dataclass
class LocalTraining:
    experiment: Experiment
    settings: Federated
    learner: Learner
    optimizer: torch.optim.Optimizer
    weights: GlobalWeights
    loader: Loader
    device: torch.device
    data_seconds: float = 0.0

    def __post_init__(self) -> None:
        self._parameters = trainable(self.learner)

    def optimizer_state(self) -> dict[str, Tensor]:
        return {
            f"optimizer.{place}.{name}": each
            for place, parameter in enumerate(self._parameters)
            for name, each in self.optimizer.state.get(parameter, {}).items()
            if isinstance(each, Tensor)
        }

    def _load_optimizer_state(self, kept: dict[str, Tensor]) -> None:
        self.optimizer.state.clear()
        for key in (key for key in kept if key.startswith("optimizer.")):
            _, place, name = key.split(".")
            self.optimizer.state[self._parameters[int(place)]][name] = kept[key].clone()
        if self.optimizer.state:
            load_moments(self.optimizer, self.optimizer.state_dict())

    def _inputs(self, number: int, user: int, owned: keyed.Indices) -> Iterator[Inputs]:
        experiment, learner = self.experiment, self.learner
        left = steps_in_round(self.settings, len(owned), experiment.batch_size)
        for lap in range(math.ceil(left / len(batches_of(owned, experiment.batch_size)))):
            asked, key = time.perf_counter(), keyed.derive("local", experiment.seed, number, user, lap)
            order = owned[keyed.permutation(keyed.derive(key, "order"), len(owned))]
            steps = [
                [learner.draw(samples, key)] for samples in batches_of(order, experiment.batch_size)[:left]
            ]
            left -= len(steps)
            for [batch] in self.loader.batches(learner.training_split, steps, learner.sampling(key)):
                inputs = learner.inputs(batch, key)
                self.data_seconds += time.perf_counter() - asked
                yield inputs
                asked = time.perf_counter()

    def steps(
        self, number: int, user: int, owned: keyed.Indices, kept: dict[str, Tensor]
    ) -> Iterator[tuple[Tensor, int, dict[str, int]]]:
        """From the round's weights. Yields each step's loss, its images, and the counts of its update."""
        experiment, learner = self.experiment, self.learner
        self.weights.give_to_learner()
        learner.low_bit.after_new_weights()
        self._load_optimizer_state(kept)
        update, limit = lean_step(self.optimizer), experiment.optimizer.clip_norm
        for place, stretch in enumerate(_stretches(self._inputs(number, user, owned))):
            # Only steps draw from the generators until the next stretch is made.
            reseed(keyed.derive("forward", experiment.seed, number, user, place), self.device)
            for inputs in stretch:
                images = inputs[0].shape[0]
                loss = self._backward(inputs, images)
                if self.settings.proximal:
                    self._add_proximal_term()
                if limit:
                    nn.utils.clip_grad_norm_(self._parameters, limit)
                update()
                yield loss, images, learner.after_update()

    def _backward(self, inputs: Inputs, images: int) -> Tensor:
        clear_gradients(self._parameters)
        if (parts := min(self.experiment.accumulate, images // 2)) > 1:
            cut = zip(*(each.tensor_split(parts) for each in inputs), strict=True)
            loss = torch.stack([self._add_gradients(part, len(part[0]) / images) for part in cut]).sum()
        else:
            loss = self._add_gradients(inputs, 1)
        all_gradients(self._parameters)
        return loss

    def _add_gradients(self, inputs: Inputs, share: float) -> Tensor:
        with autocast(self.experiment.precision, self.device):
            loss = self.learner(*inputs) if share == 1 else self.learner(*inputs) * share
        lean_backward(loss)
        return loss.detach()

    @torch.no_grad()
    def _add_proximal_term(self) -> None:
        for parameter, start in zip(self.weights.parameters, self.weights.views, strict=True):
            cast(Tensor, parameter.grad).add_(parameter - start, alpha=self.settings.proximal)
