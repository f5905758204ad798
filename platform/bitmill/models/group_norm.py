"""GroupNorm in place of batch-norm, whose statistics mislead when each user has other classes."""

import math

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from bitmill.config.errors import InputError

_MARK = "replaces_batch_norm"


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
        if type(norm).forward is not _BatchNorm.forward:
            raise InputError(f"cannot replace '{name}', a batch-norm with its own forward.", "group_norm")
        count = 1 if isinstance(norm, nn.BatchNorm1d) else math.gcd(groups, norm.num_features)
        new = made.setdefault(norm, nn.GroupNorm(count, norm.num_features, norm.eps, norm.affine))
        new.weight, new.bias = norm.weight, norm.bias
        setattr(new, _MARK, True)
        network.set_submodule(name, new.train(norm.training))
