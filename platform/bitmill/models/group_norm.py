"""GroupNorm in place of batch-norm, whose statistics mislead when each user has other classes."""

import math
import sys

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from bitmill.config.errors import InputError

_MARK = "replaces_batch_norm"


class GroupNormAct(nn.GroupNorm):
    """Followed by the dropout and activation that timm keeps inside a batch-norm, under timm's names."""

    drop: nn.Module
    act: nn.Module

    def forward(self, input: Tensor) -> Tensor:
        return self.act(self.drop(super().forward(input)))


def has_fused_activation(norm: nn.Module) -> bool:
    # It is slow to import, and a model with such a layer has done so.
    layers = sys.modules.get("timm.layers")
    kinds = (layers.BatchNormAct2d, layers.SyncBatchNormAct) if layers else ()
    return any(type(norm).forward is each.forward for each in kinds) and hasattr(norm, "act")


def is_or_replaces_batch_norm(module: nn.Module) -> bool:
    return isinstance(module, _BatchNorm) or hasattr(module, _MARK)


def use_group_norm(network: nn.Module, groups: int) -> None:
    """A layer gets the most groups that divide both this and its channels. Flat features get one."""
    norms = [
        (name, each)
        for name, each in network.named_modules(remove_duplicate=False)
        if isinstance(each, _BatchNorm)
    ]
    if not norms:
        raise InputError("has no effect: the model has no batch-norm.", "group_norm")
    made: dict[nn.Module, nn.GroupNorm] = {}
    for name, norm in norms:
        is_fused = has_fused_activation(norm)
        if not is_fused and type(norm).forward not in (_BatchNorm.forward, nn.SyncBatchNorm.forward):
            raise InputError(f"cannot replace '{name}', a batch-norm with its own forward.", "group_norm")
        count = 1 if isinstance(norm, nn.BatchNorm1d) else math.gcd(groups, norm.num_features)
        kind = GroupNormAct if is_fused else nn.GroupNorm
        new = made.setdefault(norm, kind(count, norm.num_features, norm.eps, norm.affine))
        new.weight, new.bias = norm.weight, norm.bias
        if is_fused:
            new.drop, new.act = norm.drop, norm.act
        setattr(new, _MARK, True)
        network.set_submodule(name, new.train(norm.training))
