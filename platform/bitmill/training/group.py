"""The workers of one run."""

from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import distributed

ValueT = TypeVar("ValueT")


@dataclass(frozen=True)
class Group:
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

    def gather_to_leader(self, value: ValueT) -> list[ValueT]:
        """As `gather`, but empty on the other workers."""
        values = [value] * self.size if self.leads else []
        if self.size > 1:
            distributed.gather_object(value, values or None)
        return values

    def from_leader(self, value: Any) -> Any:
        box = [value]
        if self.size > 1:
            distributed.broadcast_object_list(box)
        return box[0]
