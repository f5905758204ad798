"""Turning any classifier into a feature extractor."""

import torch
from torch import Tensor, nn

from bitmill.config.errors import InputError


def remove_classifier(network: nn.Module, images: Tensor) -> int:
    """Make the network return what its last linear layer received, and return that width.

    The layer's followers in its `Sequential`, and a dropout just before it, go with it.
    `images` are an example batch, used to find the layer and to check the outcome.
    """
    called: list[tuple[nn.Linear, Tensor]] = []
    linears = [module for module in network.modules() if isinstance(module, nn.Linear)]
    hooks = [
        each.register_forward_pre_hook(lambda layer, x: called.append((layer, x[0]))) for each in linears
    ]
    was_training = network.training
    with torch.no_grad():
        network.eval()(images)
        for hook in hooks:
            hook.remove()
        if not called:
            raise InputError("has no linear layer to take features from.", "model")
        last, features = called[-1]
        name = next(name for name, module in network.named_modules() if module is last)
        _replace_with_identity(network, name)
        output = network(images)
    network.train(was_training)
    if output.ndim != 2 or output.shape != features.shape or not torch.allclose(output, features):
        problem = f"must return the output of its last linear layer ('{name}') for features to be taken."
        raise InputError(problem, "model")
    return features.shape[1]


def _replace_with_identity(network: nn.Module, name: str) -> None:
    parent_name, _, child = name.rpartition(".")
    parent = network.get_submodule(parent_name)
    doomed = [child]
    if isinstance(parent, nn.Sequential):
        siblings = list(parent._modules)
        start = siblings.index(child)
        after_dropout = start > 0 and isinstance(parent[start - 1], nn.Dropout)
        doomed = siblings[start - after_dropout :]
    for each in doomed:
        setattr(parent, each, nn.Identity())
