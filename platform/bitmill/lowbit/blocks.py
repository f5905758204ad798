"""Cutting any network into blocks of a few layers, each of which can be run alone."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.jit import ScriptModule
from torch.utils._pytree import tree_leaves

from bitmill.lowbit.layers import hooked, weight_layers

# A bottleneck has up to 4 layers, and so has a transformer's block if its projections are joined, or else 6.
_MOST_LAYERS = 6


@dataclass(frozen=True)
class Block:
    name: str
    arguments: tuple[Any, ...]
    """This and `keywords` are what it gets beside its input. They hold no tensors."""
    keywords: dict[str, Any]


@torch.no_grad()
def find_blocks(network: nn.Module, example: Tensor) -> list[Block]:
    """The largest small modules that are called once, from a tensor to a tensor, in running order.

    A `Sequential` is no block, but its members are. The network must be in eval mode.
    """
    calls: dict[str, list[Block | None]] = {}

    def note(name: str, module: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        is_simple = all(
            isinstance(each, Tensor) and each.shape[:1] == example.shape[:1]
            for each in (*(args[:1] or [None]), output)
        )
        has_more = any(isinstance(each, Tensor) for each in tree_leaves((args[1:], kwargs)))
        calls.setdefault(name, []).append(
            Block(name, args[1:], kwargs) if is_simple and not has_more else None
        )

    def within(name: str, module: nn.Module) -> Iterator[str]:
        is_small = 0 < len(weight_layers(module)) <= _MOST_LAYERS and not isinstance(module, nn.Sequential)
        if is_small and len(own := calls.get(name, [])) == 1 and own[0]:
            yield name
        else:
            for child, each in module.named_children():
                yield from within(f"{name}.{child}".lstrip("."), each)

    modules = {name: each for name, each in network.named_modules() if not isinstance(each, ScriptModule)}
    with hooked(modules, note, with_kwargs=True):
        network(example)
    chosen = set(within("", network))
    return [block for name, own in calls.items() if name in chosen and (block := own[0])]


class _Reached(Exception):
    """Ends a forward pass early."""


@torch.no_grad()
def values_at(
    network: nn.Module, block: Block, batches: Iterable[Tensor], is_output: bool
) -> Iterator[Tensor]:
    """The block's input or output for each batch."""
    module, seen = network.get_submodule(block.name), list[Tensor]()

    def note(module: nn.Module, inputs: tuple[Any, ...], *output: Any) -> None:
        seen.append((output or inputs)[0])
        raise _Reached

    register = module.register_forward_hook if is_output else module.register_forward_pre_hook
    for batch in batches:
        with register(note, prepend=True), suppress(_Reached):  # Ahead of a layer's own rounding.
            network(batch)
        yield seen.pop()
