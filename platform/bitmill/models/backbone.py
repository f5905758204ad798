"""Finding any network's classifier, and taking it off."""

from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from bitmill.config.errors import InputError


def _last_called(network: nn.Module, images: Tensor, kinds: tuple[type, ...]) -> tuple[str, Tensor] | None:
    """The name of the last layer of these kinds that a forward pass calls, and what it received."""
    calls: list[tuple[str, Tensor]] = []

    def note(name: str, module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if isinstance(module, kinds):
            calls.append((name, inputs[0]))

    modules = (each for each in network.named_modules() if not isinstance(each[1], torch.jit.ScriptModule))
    with ExitStack() as hooks, torch.no_grad():
        for name, module in modules:
            hooks.enter_context(module.register_forward_pre_hook(partial(note, name)))
        network(images)
    return calls[-1] if calls else None


def _with_followers(network: nn.Module, name: str) -> list[str]:
    """The layer, those after it in its `Sequential`, and a dropout just before it."""
    parent_name, dot, child = name.rpartition(".")
    parent = network.get_submodule(parent_name)
    if not name or not isinstance(parent, nn.Sequential):
        return [name]
    siblings = list(parent._modules)
    start = siblings.index(child)
    after_dropout = start > 0 and isinstance(parent[start - 1], nn.Dropout)
    return [parent_name + dot + each for each in siblings[start - after_dropout :]]


def classifier_modules(network: nn.Module, images: Tensor) -> list[str]:
    """The names of the modules whose size is the number of classes. The network must be in eval mode."""
    last = _last_called(network, images, (nn.Linear, nn.Conv2d))
    return _with_followers(network, last[0]) if last else []


def last_linear_layer(network: nn.Module, images: Tensor) -> tuple[str, Tensor]:
    """Its name, and the features that it gets for these images."""
    last = _last_called(network, images, (nn.Linear,))
    if not last or not last[0]:
        raise InputError("has no linear layer to take features from.", "model")
    return last


def remove_classifier(network: nn.Module, images: Tensor) -> int:
    """Make the network return what its last linear layer received, and return that width.

    `images` are an example batch, used to find the layer and to check the outcome. The network
    must be in eval mode.
    """
    name, features = last_linear_layer(network, images)
    for each in _with_followers(network, name):
        network.set_submodule(each, nn.Identity())
    with torch.no_grad():
        output = network(images)
    if output.ndim != 2 or output.shape != features.shape or not torch.allclose(output, features):
        problem = f"must return the output of its last linear layer ('{name}') for features to be taken."
        raise InputError(problem, "model")
    return features.shape[1]


def silence_residual_blocks(network: nn.Module) -> None:
    """Make each block of a ResNet start as its shortcut alone: ours, torchvision's and timm's."""
    for block in network.modules():
        if type(block).__name__ in ("BasicBlock", "Bottleneck"):
            last = getattr(block, "bn3", None) or getattr(block, "bn2", None)
            if isinstance(last, nn.BatchNorm2d) and last.affine:
                nn.init.zeros_(last.weight)
