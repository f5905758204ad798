"""Plain data parallelism."""

from contextlib import nullcontext
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from bitmill.training.exchanges.exchange import Channel, Exchange, UserLoss, Wiring


class AllReduceChannel(Channel):
    def __init__(self, wiring: Wiring) -> None:
        super().__init__(wiring)
        self._ddp = None
        if wiring.group.size > 1:
            self._ddp = DistributedDataParallel(
                wiring.learner,
                broadcast_buffers=False,  # They belong to the users.
                find_unused_parameters=wiring.may_skip_parameters,
            )

    def backward(self, step: int, user_loss: UserLoss) -> list[Tensor]:
        for parameter in self.parameters:
            parameter.grad = None
        losses = []
        for user in self.hosted:
            # A worker's users are summed locally, so that a step has one all-reduce.
            with self._ddp.no_sync() if self._ddp and user != self.hosted[-1] else nullcontext():
                loss = user_loss(self._ddp or self.wiring.learner, user)
                # DDP divides by the number of workers.
                (loss * (self.wiring.users.shares[user] * self.wiring.group.size)).backward()
            losses.append(loss.detach())
            self.count_user(up=self.dense_bytes, down=self.dense_bytes)
        for parameter in self.parameters:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
        return losses


class AllReduce(Exchange):
    """PyTorch's DistributedDataParallel."""

    name: ClassVar[str] = "allreduce"

    def open(self, wiring: Wiring) -> Channel:
        return AllReduceChannel(wiring)
