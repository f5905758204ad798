"""UniQ's uniform quantizer, whose step is learned (Pham, Abraham and Chung, arXiv 2104.00210).

With N = 2 ** bits - 1, the symmetric form has the levels -N/2 to N/2 times the step, so zero is not
one of them. The grid with zero has them half a step lower. The unsigned form has 0 to N times the step.
"""

from typing import Any

import torch
from torch import Tensor

from bitmill.lowbit.layers import Grid, middle

# By bits, the step with the least squared error on a unit Gaussian, and on a rectified one.
SYMMETRIC_STEPS = dict(
    enumerate(
        (1.59576912, 0.99568669, 0.58601944, 0.33520061, 0.18813879, 0.10406301, 0.05686767, 0.03076239), 1
    )
)
UNSIGNED_STEPS = dict(
    enumerate(
        (1.22399153, 0.65076985, 0.35340955, 0.19324868, 0.10548752, 0.05726590, 0.03087133, 0.01652923), 1
    )
)
SMALLEST_STEP = 1e-8
_FITTED_VALUES = 50_000


def positive(step: Tensor) -> Tensor:
    """A step that an unlimited update has carried through zero counts by its magnitude."""
    return step.abs().clamp(min=SMALLEST_STEP)


def codes(x: Tensor, step: Tensor, bits: int, offset: Tensor | float) -> Tensor:
    """The level of each entry, from 0."""
    return (x / step + offset).clamp(0, 2**bits - 1).round()


class _Quantize(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, step: Tensor, offset: Tensor, highest: int, gradient_scale: Tensor
    ) -> Tensor:
        position = (x / step).add_(offset)
        level = position.clamp(0, highest).round_()
        ctx.highest = highest
        ctx.save_for_backward(position, level, step, offset, gradient_scale)
        return (level - offset).mul_(step)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        position, level, step, offset, gradient_scale = ctx.saved_tensors
        inside = torch.ops.aten.hardtanh_backward(gradients[0], position, 0, ctx.highest)  # Zero elsewhere.
        # The slope is level - position inside the range, and level - offset outside it.
        by_entry = (level - offset).mul_(gradients[0]).addcmul_(inside, position - offset, value=-1)
        return inside, by_entry.sum_to_size(step.shape) * gradient_scale, None, None, None


def fake_quantize(x: Tensor, step: Tensor, bits: int, signed: Tensor, grid: Grid = "symmetric") -> Tensor:
    """`x` on its nearest levels, as float32. `signed` is a tensor, so that no GPU is waited for."""
    x, step, highest = x.float(), positive(step.float()), 2**bits - 1
    offset = signed.float() * middle(bits, grid)
    if not torch.is_grad_enabled():  # The same arithmetic, in operations that ONNX has.
        return (codes(x, step, bits, offset) - offset) * step
    levels = torch.where(signed, max(2 ** (bits - 1) - 1, 1), highest)
    return _Quantize.apply(x, step, offset, highest, (levels * float(x.numel() // step.numel())).rsqrt())


def symmetric_step(x: Tensor, bits: int, dims: list[int] | None = None) -> Tensor:
    """From the spread of `x`, or of its slices along `dims`. A constant has none, so its size serves."""
    keep = dims is not None
    size = x.square().mean(dims, keepdim=keep).sqrt()
    spread = x.std(dims, keepdim=keep) if x.numel() > size.numel() else 0 * size
    return positive(SYMMETRIC_STEPS[bits] * torch.where(spread > 1e-4 * size, spread, size))


def unsigned_step(x: Tensor, bits: int) -> Tensor:
    """The root estimates the spread that `x` had before its ReLU."""
    return positive(UNSIGNED_STEPS[bits] * (2 * x.square().mean()).sqrt())


def fitted_step(x: Tensor, bits: int, grid: Grid = "symmetric") -> Tensor:
    """The signed grid's step with the least squared error on `x`. GELU's outputs, say, are no Gaussian."""
    sample, offset = x.flatten()[:: x.numel() // _FITTED_VALUES | 1], middle(bits, grid)
    steps = positive(x.abs().max() / offset * 2 ** -torch.arange(0, 6, 0.25, device=x.device))[:, None]
    errors = ((codes(sample, steps, bits, offset) - offset) * steps - sample).square().sum(1)
    return steps[errors.argmin(), 0]
