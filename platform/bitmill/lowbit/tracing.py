"""What one forward pass shows of a model's layers: their order, their work, and which are shortcuts."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakTensorKeyDictionary

from bitmill.lowbit.layers import TRANSPOSED, hooked, modes_kept, weight_layers

_ADDITIONS = ("add", "add_", "__add__", "__radd__", "__iadd__")
_INPUT = "(input)"


@dataclass
class Trace:
    calls: list[str] = field(default_factory=list)
    """The layers' names, in the order in which they ran."""
    multiplications: dict[str, int] = field(default_factory=dict)
    """Per image."""
    shortcuts: set[str] = field(default_factory=set)
    """Pointwise convolutions whose output is added to that of other layers with the same source."""


@dataclass(frozen=True)
class _Lineage:
    nearest: frozenset[str] = frozenset()
    """The layers whose outputs reach a tensor through no other layer."""
    upstream: frozenset[str] = frozenset()


class _Tracer(TorchFunctionMode):
    def __init__(self, example: Tensor) -> None:
        super().__init__()
        self.trace, self._images = Trace(), len(example)
        self._lineages = WeakTensorKeyDictionary(
            {example: _Lineage(frozenset([_INPUT]), frozenset([_INPUT]))}
        )
        self._pointwise_inputs: dict[str, _Lineage] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        sources = [self._lineages[each] for each in _tensors((args, kwargs)) if each in self._lineages]
        if getattr(func, "__name__", "") in _ADDITIONS and len(sources) == 2:
            self._note_shortcut(*sources)
            self._note_shortcut(*reversed(sources))
        for output in _tensors(result) if sources else ():
            nearest, upstream = zip(*((each.nearest, each.upstream) for each in sources), strict=True)
            self._lineages[output] = _Lineage(frozenset().union(*nearest), frozenset().union(*upstream))
        return result

    def _note_shortcut(self, own: _Lineage, other: _Lineage) -> None:
        name = min(own.nearest)
        source = self._pointwise_inputs.get(name) if len(own.nearest) == 1 else None
        if source and source.upstream < other.upstream and name not in other.upstream:
            self.trace.shortcuts.add(name)

    def after_layer(self, name: str, layer: Any, inputs: tuple[Any, ...], output: Any) -> None:
        if not (inputs and isinstance(inputs[0], Tensor) and isinstance(output, Tensor)):
            return
        source, trace = self._lineages.get(inputs[0], _Lineage()), self.trace
        self._lineages[output] = _Lineage(frozenset([name]), source.upstream | {name})
        if set(getattr(layer, "kernel_size", ())) == {1}:
            self._pointwise_inputs[name] = source
        uses = (inputs[0] if isinstance(layer, TRANSPOSED) else output).numel() // self._images
        trace.calls.append(name)
        trace.multiplications[name] = trace.multiplications.get(name, 0) + uses * math.prod(
            layer.weight.shape[1:]
        )


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def trace_layers(network: nn.Module, example: Tensor) -> Trace:
    """`example` is a batch. The pass is in eval mode, and changes nothing."""
    tracer = _Tracer(example)
    with hooked(weight_layers(network), tracer.after_layer), modes_kept(network), torch.no_grad(), tracer:
        network.eval()(example)
    return tracer.trace
