"""One worker's copy of the model, with all that a step changes."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from bitmill.config.errors import InputError
from bitmill.config.settings import PluginComponent
from bitmill.data import keyed
from bitmill.data.images import Batch, ImageData, Split
from bitmill.recipes.recipe import Learner, Task
from bitmill.runs.folder import Metrics
from bitmill.training.exchanges.exchange import Server, Wiring
from bitmill.training.experiment import Experiment
from bitmill.training.group import Group
from bitmill.training.optimizers import trainable
from bitmill.training.seeding import reseed
from bitmill.training.users import UserBuffers

ResultT = TypeVar("ResultT")

EVALUATION_BATCH_SIZE = 256
_CPU = torch.device("cpu")


def build_learner(experiment: Experiment, data: ImageData) -> Learner:
    """On the CPU, with starting weights that depend on the seed alone."""
    reseed(keyed.derive("weights", experiment.seed), _CPU)
    network = experiment.model.build(data.image_shape, len(data.classes))
    # This pass also gives lazy layers their weights.
    with torch.no_grad():
        logits = network.eval()(data.normalization(data.train.batch(np.zeros(2, np.int64), _CPU).images))
    if not isinstance(logits, Tensor) or logits.shape != (2, len(data.classes)):
        got = f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        raise InputError(f"must return {len(data.classes)} logits an image; 2 images gave {got}.", "model")
    learner = experiment.recipe.build(network, Task(data, experiment.data.augment, experiment.epochs))
    if not trainable(learner):
        raise InputError("has no parameters to train.", "model")
    return learner.train()


class Replica:
    def __init__(self, experiment: Experiment, data: ImageData, group: Group, server: Server) -> None:
        self.experiment, self.data, self.group = experiment, data, group
        self.steps_per_epoch = len(data.train) // experiment.batch_size
        self.users = experiment.users
        self.hosted = self.users.hosted(group)
        self.learner = build_learner(experiment, data).to(group.device)
        if experiment.model.channels_last:
            self.learner.to(memory_format=torch.channels_last)
        self.optimizer = experiment.optimizer.build(self.learner)
        is_plugin = isinstance(experiment.model, PluginComponent)
        self.channel = experiment.exchange.open(Wiring(self.learner, self.users, group, server, is_plugin))
        self.buffers = UserBuffers(self.learner, self.hosted)

    def start_epoch(self, epoch: int) -> None:
        self.learner.start_epoch(epoch)
        for parameters in self.optimizer.param_groups:
            scheduled = parameters["scheduled"]
            parameters["lr"] = self.experiment.rate(epoch) if scheduled else self.experiment.optimizer.lr
        seed = self.experiment.seed
        self._order = keyed.permutation(keyed.derive("order", seed, epoch), len(self.data.train))
        self._augment_key = keyed.derive("augment", seed, epoch)

    def step(self, step: int) -> Tensor:
        """Take the run's step of this number, counted from 0. Returns each hosted user's loss."""
        start = step % self.steps_per_epoch * self.users.batch_size
        samples = self._order[start : start + self.users.batch_size]

        def user_loss(module: nn.Module, user: int) -> Tensor:
            batch = self.data.train.batch(samples[self.users.shard(user)], self.group.device)
            inputs = self.learner.inputs(batch, self._augment_key)
            self.buffers.activate(user)
            reseed(keyed.derive("forward", self.experiment.seed, step, user), self.group.device)
            return module(*inputs)

        losses = self.channel.backward(step, user_loss)
        self.optimizer.step()
        return torch.stack(losses)

    def evaluate(self, split: Split, prefix: str) -> Metrics:
        self.learner.eval()
        with torch.no_grad():
            metrics = self.learner.evaluate(split, self._map_batches)
        self.learner.train()
        return {f"{prefix}/{name}": value for name, value in metrics.items()}

    def _map_batches(self, function: Callable[[Batch], ResultT], split: Split) -> list[ResultT]:
        # Workers take whole batches, so that the batches, and with them every bit, ignore their number.
        starts = range(0, len(split), EVALUATION_BATCH_SIZE)
        results = []
        for start in starts[self.group.rank :: self.group.size]:
            reseed(keyed.derive("evaluation", self.experiment.seed, start), self.group.device)
            samples = np.arange(start, min(start + EVALUATION_BATCH_SIZE, len(split)))
            results.append(function(split.batch(samples, self.group.device)))
        by_rank = self.group.gather(results)
        return [by_rank[index % self.group.size][index // self.group.size] for index in range(len(starts))]

    def weights(self) -> dict[str, Any]:
        """The learner's state dict. Within an epoch, the leader's has the buffers of user 0."""
        self.buffers.activate(self.hosted[0])
        return _on_cpu(dict(self.learner.state_dict()))

    def weights_are_finite(self) -> bool:
        return all(bool(parameter.isfinite().all()) for parameter in self.learner.parameters())

    def state(self) -> dict[str, Any]:
        """All that training needs to go on, with any number of workers. Only the leader's is whole."""
        hosted = [
            {"buffers": self.buffers.state(user), "exchange": _on_cpu(self.channel.user_state(user))}
            for user in self.hosted
        ]
        users = [state for part in self.group.gather_to_leader(hosted) for state in part]
        return {"weights": self.weights(), "optimizer": _on_cpu(self.optimizer.state_dict()), "users": users}

    def load_state(self, state: dict[str, Any]) -> None:
        self.learner.load_state_dict(state["weights"])
        self.optimizer.load_state_dict(state["optimizer"])
        for user in self.hosted:
            self.buffers.load_state(user, state["users"][user]["buffers"])
            for name, tensor in self.channel.user_state(user).items():
                tensor.copy_(state["users"][user]["exchange"][name])


def _on_cpu(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _on_cpu(inner) for key, inner in value.items()}
    return value.detach().cpu() if isinstance(value, Tensor) else value
