"""Finding a model's convolutions and linear layers, and changing their weights in place."""

import logging
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Literal, cast

from torch import Tensor, nn

FLOAT_BITS = 32

Grid = Literal["symmetric", "zero"]

TRANSPOSED = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
_KINDS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, *TRANSPOSED, nn.Linear)

log = logging.getLogger(__name__)


def middle(bits: int, grid: Grid) -> float:
    """Where zero lies among a signed grid's levels, which count from 0. One bit has no room for it."""
    return 2 ** (bits - 1) if grid == "zero" and bits > 1 else (2**bits - 1) / 2


@dataclass(frozen=True)
class Levels:
    """A weight of `bits` bits: (codes - middle(bits, grid)) * step."""

    codes: Tensor
    bits: int
    step: Tensor
    grid: Grid = "symmetric"

    def values(self) -> Tensor:
        return (self.codes.float() - middle(self.bits, self.grid)) * self.step


def channel_dim(layer: nn.Module) -> int:
    """Which dimension of its weight has the output channels."""
    return int(isinstance(layer, TRANSPOSED))


class LowBitLayer(nn.Module):
    """Mixed into a layer's own class, which keeps its `forward` and its state-dict keys.

    Its parameter is the real-valued *latent* weight. Its `weight` is computed from that on each use.
    """

    input_bits = FLOAT_BITS

    @property
    def latent_weight(self) -> nn.Parameter:
        return cast(nn.Parameter, self._parameters["weight"])

    @abstractmethod
    def levels(self) -> Levels | None:
        """Its weight as integers, or None while that is float."""

    def within_channel(self) -> list[int]:
        """The weight's dimensions but that of the output channels."""
        return [dim for dim in range(self.latent_weight.ndim) if dim != channel_dim(self)]

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _blank, type(self).__bases__, self.__getstate__()  # Its class has no importable name.


@cache
def _mixed(mixin: type, layer_class: type) -> type:
    return type(mixin.__name__.removesuffix("Layer") + layer_class.__name__, (mixin, layer_class), {})


def _blank(mixin: type, layer_class: type) -> Any:
    return object.__new__(_mixed(mixin, layer_class))


def mix_in(mixin: type[LowBitLayer], layer: nn.Module) -> Any:
    layer.__class__ = _mixed(mixin, type(layer))  # type: ignore[arg-type]
    return layer


def weight_layers(network: nn.Module) -> dict[str, nn.Module]:
    """By name, in module order, subclasses included."""
    return {name: module for name, module in network.named_modules() if isinstance(module, _KINDS)}


def first_names(network: nn.Module) -> dict[str, str]:
    """For each name of a module, the first that it has."""
    first = {module: name for name, module in network.named_modules()}
    return {name: first[module] for name, module in network.named_modules(remove_duplicate=False)}


def require_convertible(layers: dict[str, nn.Module], remedy: str = "keep_float: [NAME]") -> None:
    """`remedy` says how a layer is kept float, with `NAME` in its place."""
    if not layers:
        raise ValueError("it has no convolution or linear layer to convert")
    for name, layer in layers.items():
        if isinstance(layer, LowBitLayer):
            raise ValueError(f"'{name}' is converted already")
        if layer._parameters.get("weight") is None:
            problem = f"the weight of '{name}' is computed, as by weight_norm, and cannot be converted"
            raise ValueError(f"{problem}. Keep it float with {remedy.replace('NAME', name)}")


def other_matrices(network: nn.Module) -> list[str]:
    """The parameters of several dimensions that belong to no convolution or linear layer."""
    known = {each for layer in weight_layers(network).values() for each in layer.parameters()}
    return [name for name, each in network.named_parameters() if each.ndim > 1 and each not in known]


def warn_of_float_matrices(network: nn.Module) -> None:
    if names := other_matrices(network):
        log.warning(
            "These weights belong to no convolution or linear layer, and stay float: %s", ", ".join(names)
        )


@contextmanager
def modes_kept(network: nn.Module) -> Iterator[None]:
    """Afterwards each module is in training or eval mode as it was."""
    modes = {module: module.training for module in network.modules()}
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode


@contextmanager
def hooked(
    modules: Mapping[str, nn.Module], hook: Callable[..., Any], before: bool = False, **options: bool
) -> Iterator[None]:
    """With a forward hook on each, or a pre-hook, that also gets the module's name first."""
    with ExitStack() as hooks:
        for name, module in modules.items():
            register = module.register_forward_pre_hook if before else module.register_forward_hook
            hooks.enter_context(register(partial(hook, name), **options))
        yield
