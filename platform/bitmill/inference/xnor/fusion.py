"""Running a sequence of modules with the work around its binary convolutions done in their kernels.

Results keep torch's bits. Its float convolutions round differently in each memory layout, so every module
that stays in torch gets its input in the layout that it would have had.
"""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from bitmill.inference.xnor.convolution import XnorConvolution
from bitmill.models.bireal import BirealBlock


def is_plain(module: nn.Module, *kinds: type) -> bool:
    """Whether a call does just what one of these classes says."""
    is_altered = module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module)
    return type(module) in kinds and not is_altered


def _is_channels_last(x: Any) -> bool:
    return isinstance(x, Tensor) and x.ndim == 4 and x.stride(1) < x.stride(2)


def _layout(channels_last: bool) -> torch.memory_format:
    return torch.channels_last if channels_last else torch.contiguous_format


def _norm_factors(norm: nn.Module) -> tuple[Tensor, Tensor] | None:
    """A batch-norm's scale and bias, if one fused multiply-add with them gives torch's bits on this CPU."""
    if not is_plain(norm, nn.BatchNorm2d) or not isinstance(norm, nn.BatchNorm2d) or norm.running_var is None:
        return None
    zeros = torch.zeros(1, norm.num_features, 1, 1)
    scale = functional.batch_norm(zeros + 1, zeros.flatten(), norm.running_var, norm.weight, eps=norm.eps)
    bias, probe = norm(zeros), zeros + torch.arange(-32.0, 32.0) * 7
    is_same = torch.equal((probe.double() * scale + bias).float(), norm(probe))
    return (scale.flatten(), bias.flatten()) if is_same else None


@dataclass(frozen=True)
class _Fused:
    convolution: XnorConvolution
    has_channels_last_weight: bool
    shortcut: "FusedSequence | None" = None


@dataclass(frozen=True)
class _Pool:
    """Its values are the same in any layout, and it is many times faster in `channels_last`."""

    module: nn.Module


class FusedSequence:
    """Computes as the modules do one after another. `binary` are the layers that the kernels can take."""

    def __init__(self, modules: Iterable[nn.Module], binary: Container[nn.Module]) -> None:
        self._steps: list[_Fused | _Pool | nn.Module] = []
        waiting = list(_flattened(modules))
        while waiting:
            module = waiting.pop(0)
            if is_plain(module, BirealBlock) and (block := _fused_block(module, binary)):
                self._steps.append(block)
            elif waiting and waiting[0] in binary and _keeps_signs(module):
                continue
            elif isinstance(module, nn.Conv2d) and module in binary:
                norm = _norm_factors(waiting[0]) if waiting else None
                waiting = waiting[1:] if norm else waiting
                self._steps.append(_Fused(XnorConvolution(module, norm), _is_channels_last(module.weight)))
            elif is_plain(module, nn.MaxPool2d, nn.AvgPool2d) and not getattr(
                module, "return_indices", False
            ):
                self._steps.append(_Pool(module))
            else:
                self._steps.append(module)

    def __call__(self, input: Any) -> Any:  # The name is that of torch's argument.
        x, channels_last = self._run(input, None)
        return x if channels_last is None else x.contiguous(memory_format=_layout(channels_last))

    def _run(self, x: Any, channels_last: bool | None) -> tuple[Any, bool | None]:
        """`channels_last` is the layout that `x` would have in torch, or None if it has that."""
        for step in self._steps:
            if isinstance(step, nn.Module):
                x = step(x if channels_last is None else x.contiguous(memory_format=_layout(channels_last)))
                channels_last = None
                continue
            if x.ndim == 3:  # An image without a batch.
                x = (
                    step.module(x) if isinstance(step, _Pool) else self._convolve(step, x[None], False)[0]
                ).contiguous()
                continue
            channels_last = _is_channels_last(x) if channels_last is None else channels_last
            if isinstance(step, _Pool):
                x = step.module.forward(x.contiguous(memory_format=torch.channels_last))
            else:
                x = self._convolve(step, x, channels_last)
                channels_last |= step.has_channels_last_weight
        return x, channels_last

    @staticmethod
    def _convolve(step: _Fused, x: Tensor, channels_last: bool) -> Tensor:
        return step.convolution(x, step.shortcut._run(x, channels_last)[0] if step.shortcut else None)


def _flattened(modules: Iterable[nn.Module]) -> Iterator[nn.Module]:
    for module in modules:
        if isinstance(module, nn.Sequential) and is_plain(module, nn.Sequential):
            yield from _flattened(module)
        elif not is_plain(module, nn.Identity):
            yield module


def _keeps_signs(module: Any) -> bool:
    """One that works in place is needed all the same: other modules may read its input."""
    return is_plain(module, nn.Hardtanh) and module.min_val <= 0 < module.max_val and not module.inplace


def _fused_block(block: Any, binary: Container[nn.Module]) -> _Fused | None:
    if not (block.conv in binary and _keeps_signs(block.activation) and (norm := _norm_factors(block.bn))):
        return None
    shortcut = FusedSequence([block.shortcut], binary)
    return _Fused(XnorConvolution(block.conv, norm), _is_channels_last(block.conv.weight), shortcut)
