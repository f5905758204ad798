"""What stands next to each layer in a forward pass: its bias, its batch-norm, and what feeds it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakTensorKeyDictionary

from bitmill.lowbit.layers import weight_layers

_PRODUCTS = ("linear", "conv1d", "conv2d", "conv3d")
_ARGUMENTS = ("input", "weight", "bias", "stride", "padding", "dilation", "groups")
_DEFAULTS = {"bias": None, "stride": 1, "padding": 0, "dilation": 1, "groups": 1}
_ON_INTEGERS = ("relu", "relu6", "hardtanh", "max_pool2d", "add", "iadd", "dropout", "contiguous")


class Products(TorchFunctionMode):
    """Calls `note` with a layer's name, the arguments and the output, whenever its own weight is applied.

    What that returns takes the output's place. A hook would miss the padding that a subclass adds.
    A weight that two layers share is left out.
    """

    def __init__(self, network: nn.Module, note: Callable[[str, dict[str, Any], Tensor], Tensor]) -> None:
        super().__init__()
        weights = {name: layer._parameters.get("weight") for name, layer in weight_layers(network).items()}
        owners = Counter(map(id, weights.values()))
        self._names = {id(each): name for name, each in weights.items() if owners[id(each)] == 1}
        self._note = note

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **kwargs or {})
        if getattr(func, "__name__", "") in _PRODUCTS:
            call = _DEFAULTS | dict(zip(_ARGUMENTS, args, strict=False)) | (kwargs or {})
            if (name := self._names.get(id(call["weight"]))) is not None:
                return self._note(name, call, output)
        return output


@dataclass
class Wiring:
    """By layer, or as sets of layers."""

    biased: set[str] = field(default_factory=set)
    """Those that add their own bias."""
    norms: dict[str, str] = field(default_factory=dict)
    """The batch-norm that alone reads a convolution's output, and reads nothing else."""
    chained: set[str] = field(default_factory=set)
    """Convolutions that get the images, or other convolutions' outputs by way of what integers can do."""


@dataclass(frozen=True)
class _Value:
    layer: str | None = None
    """The convolution whose very output it is."""
    is_chained: bool = False


class _Follower(TorchFunctionMode):
    def __init__(self, network: nn.Module, example: Tensor) -> None:
        super().__init__()
        self.wiring, self.uses = Wiring(), Counter[str]()
        self._network, self._values = network, WeakTensorKeyDictionary({example: _Value(is_chained=True)})
        norms = ((name, each) for name, each in network.named_modules() if isinstance(each, _BatchNorm))
        self._norms = {id(each.running_mean): name for name, each in norms if each.track_running_stats}

    def note(self, name: str, call: dict[str, Any], output: Tensor) -> Tensor:
        if call["bias"] is not None and call["bias"] is self._network.get_submodule(name).bias:
            self.wiring.biased.add(name)
        if call["weight"].ndim > 2:
            if self._values.get(call["input"], _Value()).is_chained:
                self.wiring.chained.add(name)
            self._values[output] = _Value(name, is_chained=True)
        return output

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output, kind = func(*args, **kwargs or {}), getattr(func, "__name__", "").strip("_")
        if not (results := [each for each in tree_leaves(output) if isinstance(each, Tensor)]):
            return output
        given = [
            self._values.get(each, _Value())
            for each in tree_leaves((args, kwargs))
            if isinstance(each, Tensor)
        ]
        self.uses.update(each.layer for each in given if each.layer is not None)
        is_chained = kind in _ON_INTEGERS and all(each.is_chained for each in given)
        if kind == "batch_norm" and (norm := self._norms.get(id(args[1]))):
            self.uses[norm] += 1
            if is_chained := given[0].layer is not None:
                self.wiring.norms[given[0].layer] = norm
        for each in results:
            self._values[each] = _Value(is_chained=is_chained)
        return output


@torch.no_grad()
def wiring_of(network: nn.Module, example: Tensor) -> Wiring:
    """The network is a plain one, in eval mode."""
    with _Follower(network, example) as follower, Products(network, follower.note):
        network(example)
    found, uses = follower.wiring, follower.uses
    found.norms = {name: norm for name, norm in found.norms.items() if uses[name] == uses[norm] == 1}
    return found
