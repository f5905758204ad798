"""Which layers' inputs are rounded: those for which that makes a file faster, and changes few answers."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from bitmill.lowbit.layers import hooked
from bitmill.lowbit.quantized import QuantizedLayer
from bitmill.lowbit.quantizer import fake_quantize
from bitmill.lowbit.wiring import Wiring

INPUT_BITS = 7
"""With 8, the fast kernels of many x86 processors would overflow."""
_FEWEST_MULTIPLICATIONS = 1_000_000
_NARROWEST_LINEAR = 128
_LEAST_LINEAR_SHARE = 0.25
_LEAST_CONVOLUTION_SHARE = 0.9
"""Integer convolutions have another memory layout than float ones, so a mixture is slower than either."""
_MOST_HARM, _MOST_HARM_BY_LINEAR = 0.04**2, 0.02**2
"""Convolutions on integers are twice as fast. Linear layers gain less, and so may cost less."""


def _share(names: Iterable[str], multiplications: Mapping[str, int]) -> float:
    return sum(multiplications.get(name, 0) for name in names) / (sum(multiplications.values()) or 1)


def _convolutions(network: nn.Module, multiplications: Mapping[str, int]) -> dict[str, int]:
    layers = multiplications.items()
    return {name: each for name, each in layers if not isinstance(network.get_submodule(name), nn.Linear)}


def faster_on_integers(network: nn.Module, multiplications: Mapping[str, int], wiring: Wiring) -> set[str]:
    """Wide linear layers that do much of the work, and convolutions if nearly all can stay on integers."""
    if sum(multiplications.values()) < _FEWEST_MULTIPLICATIONS:
        return set()
    layers: dict[str, Any] = {name: network.get_submodule(name) for name in multiplications}
    convolutions = _convolutions(network, multiplications)
    wide = {
        name for name in layers.keys() - convolutions if min(layers[name].weight.shape) >= _NARROWEST_LINEAR
    }
    chosen = wide if _share(wide, multiplications) >= _LEAST_LINEAR_SHARE else set()
    # onnxruntime's float kernels for grouped convolutions are as fast as its integer ones.
    are_plain = all(layers[name].groups == 1 for name in convolutions)
    if are_plain and _share(wiring.chained, convolutions) >= _LEAST_CONVOLUTION_SHARE:
        chosen |= wiring.chained & convolutions.keys()
    return chosen


def input_harms(
    layers: Mapping[str, QuantizedLayer], original: nn.Module, batches: Iterable[Tensor]
) -> dict[str, Tensor]:
    """By layer, how far rounding its input moves the margin between an image's best two classes.

    That is to first order, squared, and as a share of the typical margin.
    """
    moves: dict[str, list[Tensor]] = {name: [] for name in layers}
    margins: list[Tensor] = []

    def add_move(name: str, error: Tensor, gradient: Tensor) -> None:
        products = gradient * error
        is_by_image = len(products) % len(batch) == 0  # Else its images cannot be told apart.
        moves[name].append(products.reshape(len(batch) if is_by_image else 1, -1).sum(1).square().sum())

    def note(name: str, module: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        x, layer = inputs[0].view_as(inputs[0]), layers[name]  # A view has a gradient of its own.
        if x.requires_grad:
            with torch.no_grad():
                error = (
                    fake_quantize(x, layer.input_step, layer.input_bits, layer.input_signed, layer.grid) - x
                )
            x.register_hook(partial(add_move, name, error))
        return x, *inputs[1:]

    with (
        torch.enable_grad(),
        hooked({name: original.get_submodule(name) for name in layers}, note, before=True),
    ):
        for batch in batches:
            logits = original(batch.detach().requires_grad_().clone())
            best = logits.topk(min(2, logits.shape[1])).values
            margins.append((margin := best[:, 0] - best[:, -1]).detach())
            if margin.requires_grad:
                margin.sum().backward()
    unit = sum(map(len, margins)) * torch.cat(margins).median().square()
    # One that no gradient reaches cannot be shown to be safe.
    return {name: (sum(own) / unit if own else unit * torch.inf).cpu() for name, own in moves.items()}


def safe_inputs(
    network: nn.Module, multiplications: Mapping[str, int], harms: Mapping[str, Tensor]
) -> set[str]:
    """Those that do the most work for their harm, while all of it stays small."""
    safe, total, convolutions = set(), 0.0, _convolutions(network, multiplications)
    finite = (name for name, each in harms.items() if each.isfinite())
    for name in sorted(finite, key=lambda each: (float(harms[each]) / multiplications[each], each)):
        if total + float(harms[name]) <= (_MOST_HARM if name in convolutions else _MOST_HARM_BY_LINEAR):
            total += float(harms[name])
            safe.add(name)
    return safe if _share(safe, convolutions) >= _LEAST_CONVOLUTION_SHARE else safe - convolutions.keys()
