"""Running a sequence of modules with batch-norms and shortcuts done in the convolutions' kernels.

Results keep torch's bits. Its float convolutions round differently in each memory layout, so every module
that stays in torch gets its input in the layout that it would have had.
"""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from bitmill.inference.xnor.convolution import FloatConvolution, XnorConvolution
from bitmill.inference.xnor.kernels import has_avx512
from bitmill.models.bireal import BirealBlock

_Factors = tuple[Tensor, Tensor]
_LONGEST_FLOAT_FILTER = 192  # torch adds longer ones up in pieces, and so rounds differently.


def is_plain(module: nn.Module, *kinds: type) -> bool:
    """Whether a call does just what one of these classes says."""
    is_altered = module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module)
    return type(module) in kinds and not is_altered


def _is_channels_last(x: Any) -> bool:
    return isinstance(x, Tensor) and x.ndim == 4 and x.stride(1) < x.stride(2)


def _in_layout(x: Any, channels_last: bool | None) -> Any:
    if channels_last is None:
        return x
    return x.contiguous(memory_format=torch.channels_last if channels_last else torch.contiguous_format)


def _norm_factors(norm: nn.Module) -> _Factors | None:
    """A batch-norm's scale and bias, if one fused multiply-add with them gives torch's bits on this CPU."""
    if not is_plain(norm, nn.BatchNorm2d) or not isinstance(norm, nn.BatchNorm2d) or norm.running_var is None:
        return None
    zeros = torch.zeros(1, norm.num_features, 1, 1)
    scale = functional.batch_norm(zeros + 1, zeros.flatten(), norm.running_var, norm.weight, eps=norm.eps)
    bias, probe = norm(zeros), zeros + torch.arange(-32.0, 32.0) * 7
    is_same = torch.equal((probe.double() * scale + bias).float(), norm(probe))
    return (scale.flatten(), bias.flatten()) if is_same else None


class _Step(ABC):
    """Takes a batch in any layout. `channels_last` tells the layout that it would have had in torch."""

    sets_channels_last = False
    """Whether torch's result would be in `channels_last` for any input."""

    @abstractmethod
    def __call__(self, x: Tensor, channels_last: bool) -> Tensor: ...


class _Pool(_Step):
    """Its values are the same in any layout, and it is many times faster in `channels_last`."""

    def __init__(self, pool: nn.Module) -> None:
        self._pool = pool

    def __call__(self, x: Tensor, channels_last: bool) -> Tensor:
        return self._pool.forward(_in_layout(x, True))


class _Binary(_Step):
    def __init__(
        self, layer: nn.Conv2d, norm: _Factors | None, shortcut: "FusedSequence | None" = None
    ) -> None:
        self._convolution, self._shortcut = XnorConvolution(layer, norm), shortcut
        self.sets_channels_last = _is_channels_last(layer.weight)

    def __call__(self, x: Tensor, channels_last: bool) -> Tensor:
        return self._convolution(x, self._shortcut.run(x, channels_last)[0] if self._shortcut else None)


class _Float(_Step):
    """A convolution and its batch-norm. The kernel takes only shapes at which it has given torch's bits."""

    def __init__(self, layer: nn.Conv2d, norm: nn.Module, factors: _Factors) -> None:
        self._convolution, self._in_torch = FloatConvolution(layer, factors), nn.Sequential(layer, norm)
        self.sets_channels_last = _is_channels_last(layer.weight)
        self._agrees: dict[tuple[Any, ...], bool] = {}

    def __call__(self, x: Tensor, channels_last: bool) -> Tensor:
        case = (x.shape, x.stride(), x.dtype, channels_last, torch.get_num_threads())
        if case not in self._agrees:
            probe = torch.empty_like(x).normal_(generator=torch.Generator().manual_seed(0))
            expected = self._in_torch(_in_layout(probe, channels_last))
            self._agrees[case] = self._convolution.takes(x) and torch.equal(
                self._convolution(probe), expected
            )
        return self._convolution(x) if self._agrees[case] else self._in_torch(_in_layout(x, channels_last))


class FusedSequence:
    """Computes as the modules do one after another. `binary` are the layers that the kernels can take."""

    def __init__(self, modules: Iterable[nn.Module], binary: Container[nn.Module]) -> None:
        self._steps: list[_Step | nn.Module] = []
        waiting = list(_flattened(modules))
        while waiting:
            step, covered = _first_step(waiting[0], waiting[1] if waiting[1:] else nn.Identity(), binary)
            self._steps += [] if step is None else [step]
            del waiting[:covered]

    def __call__(self, input: Any) -> Any:  # The name is that of torch's argument.
        return _in_layout(*self.run(input, None))

    def run(self, x: Any, channels_last: bool | None) -> tuple[Any, bool | None]:
        """`channels_last` is the layout that `x` would have in torch, or None if it has that."""
        for step in self._steps:
            if not isinstance(step, _Step):
                x, channels_last = step(_in_layout(x, channels_last)), None
            elif x.ndim == 3:  # An image without a batch.
                x = step(x[None], False)[0].contiguous()
            else:
                channels_last = _is_channels_last(x) if channels_last is None else channels_last
                x, channels_last = step(x, channels_last), channels_last or step.sets_channels_last
        return x, channels_last


def _flattened(modules: Iterable[nn.Module]) -> Iterator[nn.Module]:
    for module in modules:
        if isinstance(module, nn.Sequential) and is_plain(module, nn.Sequential):
            yield from _flattened(module)
        elif not is_plain(module, nn.Identity):
            yield module


def _keeps_signs(module: Any) -> bool:
    """One that works in place is needed all the same: other modules may read its input."""
    return is_plain(module, nn.Hardtanh) and module.min_val <= 0 < module.max_val and not module.inplace


def _has_short_filters(layer: Any) -> bool:
    if not is_plain(layer, nn.Conv2d) or layer.groups != 1 or layer.padding_mode != "zeros":
        return False
    return layer.weight.dtype == torch.float32 and layer.weight[0].numel() <= _LONGEST_FLOAT_FILTER


def _first_step(
    module: Any, following: nn.Module, binary: Container[nn.Module]
) -> tuple[_Step | nn.Module | None, int]:
    """What computes a module, if it is needed, and how many modules that covers."""
    if following in binary and _keeps_signs(module):
        return None, 1
    if module in binary:
        if not isinstance(module, nn.Conv2d):
            return module, 1
        norm = _norm_factors(following)
        return _Binary(module, norm), 2 if norm else 1
    is_block = is_plain(module, BirealBlock) and module.conv in binary and _keeps_signs(module.activation)
    if is_block and (norm := _norm_factors(module.bn)):
        return _Binary(module.conv, norm, FusedSequence([module.shortcut], binary)), 1
    if _has_short_filters(module) and has_avx512() and (norm := _norm_factors(following)):
        return _Float(module, following, norm), 2
    if is_plain(module, nn.AvgPool2d) or (is_plain(module, nn.MaxPool2d) and not module.return_indices):
        return _Pool(module), 1
    return module, 1
