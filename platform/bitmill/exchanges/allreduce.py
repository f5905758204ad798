"""Plain data parallelism."""

import inspect
from contextlib import nullcontext
from typing import Any, ClassVar

from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from bitmill.exchanges.exchange import Channel, Exchange, ExchangeContext, PartLoss, scaled
from bitmill.optim.optimizers import all_gradients, clear_gradients

# Buffers belong to the users. torch 2.13 renamed the argument.
_IS_RENAMED = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
_UNSHARED_BUFFERS: dict[str, Any] = {"forward_sync_buffers" if _IS_RENAMED else "broadcast_buffers": False}


class AllReduceChannel(Channel):
    def __init__(self, context: ExchangeContext) -> None:
        super().__init__(context)
        self._scale = context.new_loss_scale()  # All workers see the same gradients, so theirs agree.
        self._passes = [(user, part) for user in self.hosted for part in range(context.users.parts)]
        self._ddp = None
        if context.group.size > 1:
            self._ddp = DistributedDataParallel(
                context.learner,
                find_unused_parameters=context.may_skip_parameters,
                **_UNSHARED_BUFFERS,
            )

    def backward(self, step: int, part_loss: PartLoss) -> bool:
        clear_gradients(self.parameters)
        # DDP divides by the number of workers.
        factor = self.context.group.size * (self._scale.value if self._scale else 1)
        for user, part in self._passes:
            # A worker's passes are summed locally, so that a step has one all-reduce.
            with self._ddp.no_sync() if self._ddp and (user, part) != self._passes[-1] else nullcontext():
                loss = part_loss(self._ddp or self.context.learner, user, part)
                scaled(loss, self.context.users.shares[user] * factor).backward()
        gradients = all_gradients(self.parameters)
        finite = self._scale is None or self._scale.unscale(gradients)
        for _ in self.hosted:
            self._counts.update({"bytes/up": self.dense_bytes, "bytes/down": self.dense_bytes})
            self.count_user(overflowed=not finite)
        return finite

    def user_state(self, user: int) -> dict[str, Tensor]:
        return {"loss_scale": self._scale.state} if self._scale else {}


class AllReduce(Exchange):
    """PyTorch's DistributedDataParallel."""

    name: ClassVar[str] = "allreduce"

    def open(self, context: ExchangeContext) -> Channel:
        return AllReduceChannel(context)
