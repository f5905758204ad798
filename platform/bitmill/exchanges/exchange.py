"""What every exchange provides to the training loop."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Self

from pydantic import PositiveInt
from torch import Tensor, nn

from bitmill.compression.aggregator import Aggregator, Reply, State, Tally
from bitmill.compression.arrays import Payload
from bitmill.compression.layout import Layout
from bitmill.compression.scheme import Shape
from bitmill.config.settings import Component
from bitmill.exchanges.group import WorkerGroup
from bitmill.exchanges.partitions import PARTITIONS, Iid, Partition
from bitmill.exchanges.users import Users
from bitmill.optim.optimizers import Optimizer, trainable
from bitmill.optim.precision import LossScale, Precision

PartLoss = Callable[[nn.Module, int, int], Tensor]
"""Calls the learner, or a wrapper of it, on a user's part. A user's parts sum to its loss."""


def scaled(loss: Tensor, factor: float) -> Tensor:
    return loss if factor == 1 else loss * factor


class Server(ABC):
    """A worker's way to where users' messages are averaged. Each bucket is averaged on one of the shards."""

    shards: int
    layout: Layout

    def open(self, aggregator: Aggregator, timeout_seconds: float) -> None:
        """Called by the leading worker before the first step."""
        self.layout = Layout(aggregator, self.shards)
        self._open_shards(aggregator.split(self.layout.buckets, aggregator.kept), timeout_seconds)

    @abstractmethod
    def _open_shards(self, parts: list[Aggregator], timeout_seconds: float) -> None: ...

    @abstractmethod
    def _states(self) -> dict[int, State]:
        """By bucket."""

    @abstractmethod
    def send(self, bucket: int, turn: int, user: int, message: Payload, is_last: bool) -> None:
        """Without waiting. A worker's users send in rising order, and its last one asks for the reply."""

    @abstractmethod
    def replies(self) -> Iterator[tuple[int, Reply]]:
        """Each with its bucket, as they come, until none is due. More may be sent meanwhile."""

    def send_all(self, bucket: int, turn: int, messages: Mapping[int, Payload]) -> None:
        for count, (user, message) in enumerate(messages.items(), 1):
            self.send(bucket, turn, user, message, count == len(messages))

    def average(self, turn: int, messages: Mapping[int, bytes]) -> Reply:
        """Hand in this worker's messages for the whole model, and wait for the mean over all users."""
        for bucket, pieces in enumerate(self.layout.split_messages(turn, messages)):
            self.send_all(bucket, turn, pieces)
        return self.layout.join_replies(dict(self.replies()))

    def state(self) -> State:
        """The whole aggregator's, between steps. It is the same for any number of shards."""
        return self.layout.join_states(self._states())


class LocalServer(Server):
    """For a single worker without Ray."""

    def __init__(self, shards: int = 1) -> None:
        self.shards = shards

    def _open_shards(self, parts: list[Aggregator], timeout_seconds: float) -> None:
        self._parts = parts
        self._tallies: dict[int, Tally] = {}

    def _states(self) -> dict[int, State]:
        return {bucket: part.kept for bucket, part in enumerate(self._parts)}

    def send(self, bucket: int, turn: int, user: int, message: Payload, is_last: bool) -> None:
        if bucket not in self._tallies:
            self._tallies[bucket] = self._parts[bucket].begin(turn)
        self._tallies[bucket].accept({user: message})
        self._tallies[bucket].advance()

    def replies(self) -> Iterator[tuple[int, Reply]]:
        while self._tallies:
            bucket = next(iter(self._tallies))
            yield bucket, self._tallies.pop(bucket).reply()


@dataclass(frozen=True)
class Footprint:
    """The bytes that a worker holds for each of its users."""

    residual: int = 0
    """Checkpoints hold these too."""
    waiting: int = 0
    """A gradient or a message that waits for another worker."""
    stored: int = 0
    """In the run folder instead, and only once the user has taken part."""


@dataclass(frozen=True)
class ExchangeContext:
    learner: nn.Module
    users: Users
    group: WorkerGroup = field(default_factory=WorkerGroup)
    server: Server = field(default_factory=LocalServer)
    may_skip_parameters: bool = False
    """Whether a forward pass might leave parameters unused, as a plug-in's may."""
    new_loss_scale: Callable[[], LossScale | None] = lambda: None
    seed: int = 0


class Channel(ABC):
    """One worker's end of an exchange."""

    def __init__(self, context: ExchangeContext) -> None:
        self.context = context
        self.hosted = context.users.hosted(context.group)
        self.parameters = trainable(context.learner)
        self.dense_bytes = 4 * sum(parameter.numel() for parameter in self.parameters)
        self._scales_loss = context.new_loss_scale() is not None
        self._counts: Counter[str] = Counter()

    @abstractmethod
    def backward(self, step: int, part_loss: PartLoss) -> bool:
        """Leave the mean gradient of all users in every parameter. False means: skip this step."""

    def start_epoch(self, epoch: int) -> None:  # noqa: B027 (most exchanges ignore the epoch)
        """Called with the epoch, from 0, before training or resuming it."""

    def first_download(self, weight_bytes: int) -> int:
        """What a user needs before its first step, if the starting weights take that many bytes."""
        return 0

    def user_state(self, user: int) -> dict[str, Tensor]:
        """What the exchange keeps for a hosted user between steps. A resume fills these tensors."""
        return {}

    def shared_state(self) -> dict[str, Any]:
        """What it keeps that belongs to no user. Only the leader is asked."""
        return {}

    def load_shared_state(self, state: dict[str, Any]) -> None:  # noqa: B027 (most have none)
        """All workers are told."""

    def count_user(self, overflowed: bool) -> None:
        self._counts["bytes/dense"] += self.dense_bytes
        if self._scales_loss:
            self._counts["overflows"] += overflowed

    def take_counts(self) -> Counter[str]:
        """Those of this worker's users since the last call."""
        counts, self._counts = self._counts, Counter()
        return counts


class Exchange(Component):
    shared_keys: ClassVar[tuple[str, ...]] = ("users", "partition")

    users: PositiveInt | None = None
    """The number of simulated clients, each of which sends its own gradient. The default is `workers`."""
    partition: Annotated[Partition, PARTITIONS] = Iid()
    """How the training images are shared out among the users."""

    @abstractmethod
    def open(self, context: ExchangeContext) -> Channel: ...

    def server_count(self, nodes: int) -> int:
        """How many servers it needs, if its workers are on that many nodes."""
        return 0

    def with_defaults(self, users: int) -> Self:
        """With the defaults that depend on other settings written out."""
        return self.model_copy(update={"users": users})

    def check_training(self, optimizer: Optimizer, precision: Precision) -> None:
        """Raise an `InputError` if it would not work with these."""

    def dry_run(self, shapes: tuple[Shape, ...]) -> Footprint:
        """Raise an `InputError` if it would not work on tensors of these shapes."""
        return Footprint()
