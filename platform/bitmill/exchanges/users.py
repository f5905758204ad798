"""Logical users: each has its shard of every batch and its own batch-norm statistics."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from bitmill.exchanges.group import WorkerGroup


@dataclass(frozen=True)
class Users:
    count: int
    batch_size: int
    parts: int = 1
    """How many forward passes a user's shard is cut into."""
    images: tuple[int, ...] | None = None
    """How many each user owns, if they do not share the training set."""

    def shard(self, user: int) -> slice:
        """Consecutive parts of a batch, whose sizes differ by at most one."""
        return slice(user * self.batch_size // self.count, (user + 1) * self.batch_size // self.count)

    def size(self, user: int) -> int:
        return self.shard(user).stop - self.shard(user).start

    def part(self, user: int, part: int) -> tuple[slice, float]:
        """Where a part lies within the user's shard, and its share of that."""
        size = self.size(user)
        start, stop = part * size // self.parts, (part + 1) * size // self.parts
        return slice(start, stop), (stop - start) / size

    @property
    def smallest_part(self) -> int:
        return self.batch_size // self.count // self.parts

    def _relative_amounts(self, factor: int) -> tuple[float, ...]:
        amounts = self.images or [self.size(user) for user in range(self.count)]
        total = sum(amounts)
        return tuple(amount * factor / total for amount in amounts)

    @cached_property
    def shares(self) -> tuple[float, ...]:
        """Each user's weight in the mean gradient: its share of the batch, or of the owned images."""
        return self._relative_amounts(1)

    @cached_property
    def weights(self) -> tuple[float, ...]:
        """The same, scaled for a plain mean over the users. Equal users have exactly 1."""
        return self._relative_amounts(self.count)

    def hosted(self, group: WorkerGroup) -> range:
        return self._hosted_by(group.rank, group)

    def _hosted_by(self, rank: int, group: WorkerGroup) -> range:
        """Ranks in order give users in order."""
        return range(rank * self.count // group.size, (rank + 1) * self.count // group.size)

    def collect(self, group: WorkerGroup, hosted: list[Any]) -> list[Any]:
        """On the leader, all users' values. They travel one by one, since residuals are large."""
        if not group.leads:
            for value in hosted:
                group.send(value, 0)
            return []
        ranks = (rank for rank in range(1, group.size) for _ in self._hosted_by(rank, group))
        return hosted + [group.receive(rank) for rank in ranks]

    def hand_out(self, group: WorkerGroup, everyone: list[Any]) -> Iterator[Any]:
        """The reverse of `collect`: the hosted users' values, from the leader's list."""
        if not group.leads:
            return (group.receive(0) for _ in self.hosted(group))
        for rank in range(1, group.size):
            for user in self._hosted_by(rank, group):
                group.send(everyone[user], rank)
        return (everyone[user] for user in self.hosted(group))


class UserBuffers:
    """A set of the module's buffers for each hosted user, one of which is in the module at a time."""

    def __init__(self, module: nn.Module, hosted: range) -> None:
        self._slots = {}
        for name, _ in module.named_buffers():
            owner, _, key = name.rpartition(".")
            self._slots[name] = (module.get_submodule(owner)._buffers, key)
        self._active = hosted[0]
        current = self._in_module()
        self._sets = {user: {name: each.clone() for name, each in current.items()} for user in hosted}

    def _in_module(self) -> dict[str, Tensor]:
        # A layer may give a buffer up, as one does whose input post-training leaves float.
        buffers = {name: owner.get(key) for name, (owner, key) in self._slots.items()}
        return {name: buffer for name, buffer in buffers.items() if buffer is not None}

    def activate(self, user: int) -> None:
        if user != self._active:
            self._sets[self._active] = self._in_module()
            for name, buffer in self._sets[user].items():
                owner, key = self._slots[name]
                owner[key] = buffer
            self._active = user

    def of(self, user: int) -> dict[str, Tensor]:
        return self._in_module() if user == self._active else self._sets[user]

    def state(self, user: int) -> dict[str, Tensor]:
        return {name: buffer.detach().to("cpu", copy=True) for name, buffer in self.of(user).items()}

    @torch.no_grad()
    def load_state(self, user: int, state: dict[str, Tensor]) -> None:
        for name, buffer in self.of(user).items():
            buffer.copy_(state[name])

    def average(self, group: WorkerGroup, weights: Sequence[float]) -> None:
        """Give every user the weighted mean over all users. Counters and other integers come from user 0."""
        if not self._slots:
            return
        everyone = [each for part in group.gather([self.state(user) for user in self._sets]) for each in part]
        mean = dict(everyone[0])
        for name in (name for name, buffer in mean.items() if buffer.is_floating_point()):
            total = torch.zeros_like(mean[name], dtype=torch.float64)
            # In user order, so that the workers' number does not matter.
            for state, weight in zip(everyone, weights, strict=True):
                total += weight * state[name].double()
            mean[name] = total / len(everyone)
        for user in self._sets:
            self.load_state(user, mean)
