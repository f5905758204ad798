"""Mixed precision."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Literal

import torch
from torch import Tensor

Precision = Literal["fp32", "bf16", "fp16"]

_FIRST_DYNAMIC_SCALE = 65536.0
_CLEAN_STEPS_TO_GROW = 100


def autocast(precision: Precision, device: torch.device) -> AbstractContextManager[object]:
    if precision == "fp32":
        return nullcontext()
    return torch.autocast(device.type, torch.bfloat16 if precision == "bf16" else torch.float16)


class LossScale:
    """Keeps float16 gradients from underflowing. It is halved when they overflow.

    torch's GradScaler unscales an optimizer's gradients, which is too late for a user who compresses its own.
    """

    def __init__(self, static: float | None) -> None:
        self._grows = static is None
        self.state = torch.tensor([static or _FIRST_DYNAMIC_SCALE, 0.0], dtype=torch.float64)
        """The scale, and the clean steps since it changed."""

    @property
    def value(self) -> float:
        return self.state[0].item()

    def unscale(self, gradients: Iterable[Tensor]) -> bool:
        """Divide the gradients by the scale, then adjust it. Returns whether they are finite."""
        scale, clean_steps = self.state.tolist()
        tensors = list(gradients)
        torch._foreach_div_(tensors, scale)
        finite = bool(torch.stack([tensor.isfinite().all() for tensor in tensors]).all())
        clean_steps = clean_steps + 1 if finite else 0
        if not finite:
            scale /= 2
        elif self._grows and clean_steps == _CLEAN_STEPS_TO_GROW:
            scale, clean_steps = 2 * scale, 0
        self.state.copy_(torch.tensor([scale, clean_steps]))
        return finite
