"""The workers of one run."""

from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import distributed

ValueT = TypeVar("ValueT")


@dataclass(frozen=True)
class WorkerGroup:
    """With more than one worker, torch's default process group must be theirs, and all make each call."""

    rank: int = 0
    size: int = 1
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def gather(self, value: ValueT) -> list[ValueT]:
        """Every worker's value, in rank order."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def send(self, value: Any, rank: int) -> None:
        """Only the worker of that rank takes part, by `receive`."""
        distributed.send_object_list([value], rank)

    def receive(self, rank: int) -> Any:
        box = [None]
        distributed.recv_object_list(box, rank)
        return box[0]

    def broadcast(self, value: Any, rank: int) -> Any:
        box = [value]
        if self.size > 1:
            distributed.broadcast_object_list(box, rank)
        return box[0]

    def from_leader(self, value: Any) -> Any:
        return self.broadcast(value, 0)
