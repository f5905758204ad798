"""Batch-norm over the shards of all workers. Unlike torch's, it also runs on CPUs."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.modules.batchnorm import _BatchNorm

from bitmill.models.group_norm import has_fused_activation


class _SumOverWorkers(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, own: Tensor) -> Tensor:
        total = own.clone()
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        # Every worker's loss depends on the sum.
        return _SumOverWorkers.forward(ctx, gradients[0].contiguous())


class Synchronized(_BatchNorm):
    is_alone = False
    is_fused = False
    drop: nn.Module
    act: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        if self.is_alone or not self.training:
            return super().forward(x)
        values, per_channel = x.float(), (1, -1, *[1] * (x.ndim - 2))
        own_variance, own_mean = torch.var_mean(values, [0, *range(2, x.ndim)], correction=0)
        # In float64, the mean square less the squared mean loses nothing that matters.
        moments = [
            torch.ones_like(own_mean).double(),
            own_mean.double(),
            own_variance + own_mean.double() ** 2,
        ]
        count, total, squares = _SumOverWorkers.apply(torch.stack(moments) * (x.numel() // x.shape[1]))
        mean = total / count
        variance = (squares / count - mean**2).clamp(min=0)
        self._track(mean.detach(), (variance * count / (count - 1)).detach())
        scale = (variance + self.eps).rsqrt().float()
        normalized = (values - mean.float().view(per_channel)) * (
            scale * self.weight if self.affine else scale
        ).view(per_channel)
        x = (normalized if self.bias is None else normalized + self.bias.view(per_channel)).to(x.dtype)
        return self.act(self.drop(x)) if self.is_fused else x

    def _track(self, mean: Tensor, variance: Tensor) -> None:
        if self.running_mean is None or self.running_var is None or self.num_batches_tracked is None:
            return
        self.num_batches_tracked += 1
        weight = 1 / int(self.num_batches_tracked) if self.momentum is None else self.momentum
        self.running_mean.lerp_(mean.float(), weight)
        self.running_var.lerp_(variance.float(), weight)


@cache
def _synchronized(layer_class: type, is_fused: bool) -> type:
    return type(f"Synchronized{layer_class.__name__}", (Synchronized, layer_class), {"is_fused": is_fused})


def unsynchronizable(network: nn.Module) -> list[str]:
    """Batch-norms with a `forward` of their own, which synchronising would replace."""
    norms = ((name, module) for name, module in network.named_modules() if isinstance(module, _BatchNorm))
    return [
        name
        for name, module in norms
        if type(module).forward is not _BatchNorm.forward and not has_fused_activation(module)
    ]


def synchronize_batch_norm(network: nn.Module) -> None:
    for module in network.modules():
        if isinstance(module, _BatchNorm):
            module.__class__ = _synchronized(module.__class__, has_fused_activation(module))  # type: ignore[arg-type]


@contextmanager
def unsynchronized(network: nn.Module) -> Iterator[None]:
    """For passes in training mode that one worker makes alone."""
    norms = [module for module in network.modules() if isinstance(module, Synchronized)]
    try:
        for norm in norms:
            norm.is_alone = True
        yield
    finally:
        for norm in norms:
            norm.is_alone = False
