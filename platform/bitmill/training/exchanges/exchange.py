"""What every exchange provides to the training loop."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar

from pydantic import PositiveInt
from torch import Tensor, nn

from bitmill.compression.aggregator import Aggregator
from bitmill.config.settings import Component
from bitmill.training.group import Group
from bitmill.training.optimizers import trainable
from bitmill.training.users import Users

UserLoss = Callable[[nn.Module, int], Tensor]
"""Calls the module, which is the learner or a wrapper of it, on a user's shard."""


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


class Channel(ABC):
    """One worker's end of an exchange."""

    def __init__(self, wiring: Wiring) -> None:
        self.wiring = wiring
        self.hosted = wiring.users.hosted(wiring.group)
        self.parameters = trainable(wiring.learner)
        self.dense_bytes = 4 * sum(parameter.numel() for parameter in self.parameters)
        self._traffic: Counter[str] = Counter()

    @abstractmethod
    def backward(self, step: int, user_loss: UserLoss) -> list[Tensor]:
        """Leave the mean gradient of all users in every parameter, and return the hosted users' losses.

        A parameter that no user touched gets zeros, so that all exchanges update it alike.
        """

    def user_state(self, user: int) -> dict[str, Tensor]:
        """What the exchange keeps for a hosted user between steps. A resume fills these tensors."""
        return {}

    def count_user(self, up: int, down: int) -> None:
        self._traffic.update({"bytes/up": up, "bytes/down": down, "bytes/dense": self.dense_bytes})

    def take_traffic(self) -> Counter[str]:
        """The bytes of this worker's users since the last call."""
        traffic, self._traffic = self._traffic, Counter()
        return traffic


class Exchange(Component):
    needs_server: ClassVar[bool] = False

    users: PositiveInt | None = None
    """How many shards each batch is cut into. The default is `workers`."""

    @abstractmethod
    def open(self, wiring: Wiring) -> Channel: ...
