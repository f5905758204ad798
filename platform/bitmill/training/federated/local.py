"""One user's training within a round."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from bitmill.data import keyed
from bitmill.data.images import Split
from bitmill.data.loader import Loader
from bitmill.data.seeding import reseed
from bitmill.recipes.recipe import Learner
from bitmill.training.exchanges.federated import Federated
from bitmill.training.experiment import Experiment
from bitmill.training.federated.weights import GlobalWeights
from bitmill.training.optimizers import load_moments, trainable
from bitmill.training.precision import autocast


def batches_of(samples: keyed.Indices, size: int) -> list[keyed.Indices]:
    """Batch-norm needs two images, so a last one joins the batch before, and a user's only one goes twice."""
    if size == 1:
        return list(samples[:, None])
    return np.split(np.resize(samples, max(2, len(samples))), range(size, len(samples) - 1, size))


def steps_in_round(settings: Federated, images: int, batch_size: int) -> int:
    return settings.local_steps or (settings.local_epochs or 1) * len(
        batches_of(np.arange(images), batch_size)
    )


@dataclass
class LocalTraining:
    experiment: Experiment
    settings: Federated
    learner: Learner
    optimizer: torch.optim.Optimizer
    weights: GlobalWeights
    loader: Loader
    split: Split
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

    def _inputs(self, number: int, user: int, owned: keyed.Indices) -> Iterator[tuple[Tensor, ...]]:
        experiment, learner = self.experiment, self.learner
        left = steps_in_round(self.settings, len(owned), experiment.batch_size)
        for lap in range(math.ceil(left / len(batches_of(owned, experiment.batch_size)))):
            asked, key = time.perf_counter(), keyed.derive("local", experiment.seed, number, user, lap)
            order = owned[keyed.permutation(keyed.derive(key, "order"), len(owned))]
            steps = [[samples] for samples in batches_of(order, experiment.batch_size)[:left]]
            left -= len(steps)
            for [batch] in self.loader.batches(self.split, steps, learner.sampling(key)):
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
        for step, inputs in enumerate(self._inputs(number, user, owned)):
            reseed(keyed.derive("forward", experiment.seed, number, user, step), self.device)
            for parameter in self._parameters:
                parameter.grad = None
            loss = self._backward(inputs)
            if self.settings.proximal:
                self._add_proximal_term()
            if limit := experiment.optimizer.clip_norm:
                nn.utils.clip_grad_norm_(self._parameters, limit)
            self.optimizer.step()
            yield loss, len(inputs[0]), learner.after_update()

    def _backward(self, inputs: tuple[Tensor, ...]) -> Tensor:
        images, losses = len(inputs[0]), []
        parts = max(1, min(self.experiment.accumulate, images // 2))
        for part in (
            zip(*(each.tensor_split(parts) for each in inputs), strict=True) if parts > 1 else [inputs]
        ):
            with autocast(self.experiment.precision, self.device):
                loss = self.learner(*part)
                loss = loss * (len(part[0]) / images) if parts > 1 else loss
            loss.backward()
            losses.append(loss.detach())
        return sum(losses[1:], losses[0])

    @torch.no_grad()
    def _add_proximal_term(self) -> None:
        for parameter, start in zip(self.weights.parameters, self.weights.views, strict=True):
            if parameter.grad is not None:
                parameter.grad.add_(parameter - start, alpha=self.settings.proximal)
