"""Binary weights (Lan, arXiv 2111.07046) and binary inputs (Bi-Real Net: Liu et al., arXiv 1808.00278).

Unlike in Lan's code, a weight of 0 has the sign +1, since one bit cannot store a zero, and the latent
weights are never overwritten. An input of 0 has the sign -1, so that a ReLU's outputs have both signs.
"""

from collections.abc import Container, Iterable
from typing import Any, Literal

import torch
from torch import Tensor, nn

from bitmill.lowbit.layers import (
    FLOAT_BITS,
    Levels,
    LowBitLayer,
    hooked,
    mix_in,
    modes_kept,
    require_convertible,
    warn_of_float_matrices,
    weight_layers,
)
from bitmill.lowbit.patterns import matching
from bitmill.lowbit.tracing import trace_layers

Activations = Literal["float", "binary"]


class _Sign(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, latent: Tensor, scale: Tensor | None) -> Tensor:
        # Several times faster on a CPU than `where`. Zeros of either sign become +1. The clone keeps
        # a one-channel weight's layout, which picks the convolution's kernel, and so its rounding.
        signs = latent.clone().sign_().add_(0.5).sign_()
        return signs if scale is None else signs.mul_(scale)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return gradients[0], None


def _input_signs(x: Tensor) -> Tensor:
    return x.sign().sub_(0.5).sign_()  # Several times faster on a CPU than `where`.


class _InputSign(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return _input_signs(x)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        """The gradient times max(0, 2 - 2|x|)."""
        distance = ctx.saved_tensors[0].abs().clamp_max_(1)
        return torch.addcmul(gradients[0], gradients[0], distance, value=-1).mul_(2)


def sign_hook(layer: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The forward pre-hook that `sign_inputs` registers."""
    if isinstance(layer, BinaryLayer) and not layer.binary:
        return None
    x = args[0] if args else kwargs["input"]
    signs = _InputSign.apply(x) if torch.is_grad_enabled() and x.requires_grad else _input_signs(x)
    return ((signs, *args[1:]), kwargs) if args else (args, kwargs | {"input": signs})


def sign_inputs(layer: nn.Module) -> None:
    """Make a convolution or linear layer take +1 for inputs above 0, and -1 for the others.

    Zero padding stays zero. A `BinaryLayer` does so only while its weights are binary.
    """
    if sign_hook not in layer._forward_pre_hooks.values():
        layer.register_forward_pre_hook(sign_hook, with_kwargs=True)


def has_binary_input(layer: nn.Module) -> bool:
    """Whether the layer takes the signs of its inputs at present."""
    is_on = layer.binary if isinstance(layer, BinaryLayer) else True
    return is_on and sign_hook in layer._forward_pre_hooks.values()


class BinaryLayer(LowBitLayer):
    binary = True
    """While it is false, this is an ordinary layer."""
    scaled = False

    @property
    def input_bits(self) -> int:  # type: ignore[override]
        return 1 if has_binary_input(self) else FLOAT_BITS

    def _scale(self) -> Tensor | None:
        if not self.scaled:
            return None
        # In row-major order, so that its bits do not depend on the layout in memory.
        scale = self.latent_weight.detach().contiguous().abs().mean(self.within_channel(), keepdim=True)
        # With 8 significant bits, up to 65,536 terms of ±scale add up exactly in float32, in any order.
        return scale.bfloat16().to(scale.dtype) if has_binary_input(self) else scale

    @property
    def weight(self) -> Tensor:
        return _Sign.apply(self.latent_weight, self._scale()) if self.binary else self.latent_weight

    def levels(self) -> Levels | None:
        if not self.binary:
            return None
        latent, scale = self.latent_weight.detach(), self._scale()
        return Levels((latent >= 0).byte(), 1, 2 * (latent.new_ones(()) if scale is None else scale))

    @torch.no_grad()
    def clip(self) -> None:
        """Bring the latent weights within -1 and 1. Some methods do that after each optimizer step."""
        self.latent_weight.clamp_(-1, 1)


def binarize(
    network: nn.Module,
    keep_float: Iterable[str] = (),
    scale: bool = False,
    example: Tensor | None = None,
    activations: Activations = "float",
) -> dict[str, BinaryLayer]:
    """Make the convolutions and linear layers compute with the signs of their weights, in place.

    `keep_float` are names or patterns of layers. With an `example` batch they may also be `first`,
    `last` and `shortcuts`. With `scale`, each output channel is multiplied by its mean magnitude.
    With `activations="binary"` they also take the signs of their inputs, except for the layer that
    reads the image. Without an `example`, that is taken to be the first in module order.
    Returns the converted layers by name, in module order.
    """
    if activations not in ("float", "binary"):
        raise ValueError(f"activations must be 'float' or 'binary', not {activations!r}")
    layers = weight_layers(network)
    patterns = [keep_float] if isinstance(keep_float, str) else list(keep_float)
    trace = trace_layers(network, example) if patterns and example is not None else None
    kept = {name for pattern in patterns for name in matching(pattern, layers, trace)}
    warn_of_float_matrices(network)
    chosen = {name: layer for name, layer in layers.items() if name not in kept}
    signed: list[str] = []
    if activations == "binary":
        signed = list(layers)[1:] if example is None else layers_to_sign(network, chosen, example)
    return binarize_layers(chosen, scale, signed)


def binarize_layers(
    layers: dict[str, nn.Module], scale: bool, signed: Container[str] = ()
) -> dict[str, BinaryLayer]:
    """Those named in `signed` get binary inputs too."""
    require_convertible(layers)
    converted = {name: mix_in(BinaryLayer, layer) for name, layer in layers.items()}
    for name, layer in converted.items():
        layer.scaled = scale
        if name in signed:
            sign_inputs(layer)
    return converted


def layers_to_sign(network: nn.Module, names: Iterable[str], example: Tensor) -> list[str]:
    """Those of the named layers that are called, and only on other layers' outputs.

    Raises ValueError for one that would lose all of its input by taking the signs.
    """
    ranges = _input_ranges(network, example, mark_outputs=False)
    marked = _input_ranges(network, example, mark_outputs=True)
    readers = {name for name, calls in marked.items() if not all(each.isnan().any() for each in calls)}
    signed = [name for name in names if name in ranges and name not in readers]
    for name in signed:
        lowest, highest = torch.cat(ranges[name]).aminmax()
        # Inputs that are all 0 say nothing: a batch-norm's scale may start there.
        if lowest > 0 or (highest <= 0 and lowest < 0):
            raise ValueError(
                f"the inputs of '{name}' are all {'positive' if lowest > 0 else 'at most 0'}, so their signs "
                "would say nothing. Name it in keep_float, or put a batch-norm directly before it."
            )
    return signed


def _input_ranges(network: nn.Module, example: Tensor, mark_outputs: bool) -> dict[str, list[Tensor]]:
    """Each call's least and greatest input. Marked outputs are NaN, and so is what depends on them."""
    ranges: dict[str, list[Tensor]] = {}

    def note(name: str, layer: nn.Module, args: Any, kwargs: Any, output: Any) -> Any:
        x = args[0] if args else kwargs.get("input")
        if isinstance(x, Tensor) and x.numel():
            ranges.setdefault(name, []).append(torch.stack(x.aminmax()))
        return torch.full_like(output, torch.nan) if mark_outputs and isinstance(output, Tensor) else None

    with hooked(weight_layers(network), note, with_kwargs=True), modes_kept(network), torch.no_grad():
        network.eval()(example.clone())
    return ranges
