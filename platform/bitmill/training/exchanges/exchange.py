"""What every exchange provides to the training loop."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from bitmill.compression.aggregator import Aggregator
from bitmill.config.settings import Component
from bitmill.training.group import Group
from bitmill.training.optimizers import trainable
from bitmill.training.precision import LossScale
from bitmill.training.users import Users

PartLoss = Callable[[nn.Module, int, int], Tensor]
"""Calls the learner, or a wrapper of it, on a user's part. A user's parts sum to its loss."""


def backpropagate(loss: Tensor, factor: float) -> None:
    (loss if factor == 1 else loss * factor).backward()


class Server(ABC):
    """Where users' messages are averaged."""

    @abstractmethod
    def open(self, aggregator: Aggregator) -> None:
        """Called by the leading worker before the first step."""

    @abstractmethod
    def average(self, step: int, messages: Mapping[int, bytes]) -> bytes:
        """Hand in this worker's messages, by user, and wait for the mean over all users."""


class LocalServer(Server):
    """For a single worker without Ray."""

    def open(self, aggregator: Aggregator) -> None:
        self._aggregator = aggregator

    def average(self, step: int, messages: Mapping[int, bytes]) -> bytes:
        return self._aggregator.average(messages)


@dataclass(frozen=True)
class Wiring:
    learner: nn.Module
    users: Users
    group: Group = field(default_factory=Group)
    server: Server = field(default_factory=LocalServer)
    may_skip_parameters: bool = False
    """Whether a forward pass might leave parameters unused, as a plug-in's may."""
    new_loss_scale: Callable[[], LossScale | None] = lambda: None


class Channel(ABC):
    """One worker's end of an exchange."""

    def __init__(self, wiring: Wiring) -> None:
        self.wiring = wiring
        self.hosted = wiring.users.hosted(wiring.group)
        self.parameters = trainable(wiring.learner)
        self.dense_bytes = 4 * sum(parameter.numel() for parameter in self.parameters)
        self._scales_loss = wiring.new_loss_scale() is not None
        self._counts: Counter[str] = Counter()

    @abstractmethod
    def backward(self, step: int, part_loss: PartLoss) -> bool:
        """Leave the mean gradient of all users in every parameter. False means: skip this step."""

    def clear_gradients(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def gradients(self) -> list[Tensor]:
        """A parameter that was not used gets zeros, so that all exchanges update it alike."""
        gradients = []
        for parameter in self.parameters:
            if (gradient := parameter.grad) is None:
                gradient = parameter.grad = torch.zeros_like(parameter)
            gradients.append(gradient)
        return gradients

    def user_state(self, user: int) -> dict[str, Tensor]:
        """What the exchange keeps for a hosted user between steps. A resume fills these tensors."""
        return {}

    def count_user(self, up: int, down: int, overflowed: bool) -> None:
        self._counts["bytes/up"] += up
        self._counts["bytes/down"] += down
        self._counts["bytes/dense"] += self.dense_bytes
        if self._scales_loss:
            self._counts["overflows"] += overflowed

    def take_counts(self) -> Counter[str]:
        """Those of this worker's users since the last call."""
        counts, self._counts = self._counts, Counter()
        return counts


class Exchange(Component):
    needs_server: ClassVar[bool] = False
    shared_keys: ClassVar[tuple[str, ...]] = ("users",)

    users: PositiveInt | None = None
    """How many shards each batch is cut into. The default is `workers`."""

    @abstractmethod
    def open(self, wiring: Wiring) -> Channel: ...
