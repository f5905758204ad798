"""The steps that round given values with the least squared error."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bitmill.jit import summing_kernel
from bitmill.lowbit.quantizer import positive

# The step that cuts nothing off, and ever smaller ones down to a 64th of it.
_FACTORS = (2 ** -np.arange(0, 6, 1 / 16)).astype(np.float32)


@summing_kernel
def _squared_errors(
    rows: NDArray, counts: NDArray, steps: NDArray, lowest: np.float32, highest: np.float32
) -> NDArray:
    errors = np.empty(steps.shape, np.float32)
    for row in range(len(rows)):
        for place in range(steps.shape[1]):
            step, total = steps[row, place], np.float32(0)
            inverse = np.float32(1) / step
            for column in range(rows.shape[1]):
                position = rows[row, column] * inverse - lowest
                error = np.rint(min(max(position, np.float32(0)), highest)) - position
                total += counts[column] * error * error
            # Relative to the row's first step, so that tiny weights do not underflow.
            errors[row, place] = total * (step / steps[row, 0]) ** 2
    return errors


def least_squares_steps(rows: Tensor, bits: int, offset: float, counts: Tensor | None = None) -> Tensor:
    """One for each row, for the levels (0 to 2 ** bits - 1, less `offset`) * step.

    `counts` says how often each column's value occurs.
    """
    values, highest = rows.detach().float().cpu().contiguous(), 2**bits - 1
    widest = (values.amax(1) / (highest - offset)).maximum(-values.amin(1) / (offset or np.inf))
    steps = positive(widest[:, None] * torch.from_numpy(_FACTORS))
    weights = torch.ones(values.shape[1]) if counts is None else counts.float().cpu()
    errors = _squared_errors(
        values.numpy(), weights.numpy(), steps.numpy(), np.float32(-offset), np.float32(highest)
    )
    return steps[torch.arange(len(steps)), errors.argmin(1)].to(rows.device)


def weight_steps(weight: Tensor, bits: int, offset: float, channel_dim: int | None) -> Tensor:
    """One for each output channel, or for all. They broadcast over the weight."""
    if channel_dim is None:
        return least_squares_steps(weight.reshape(1, -1), bits, offset).reshape(())
    steps = least_squares_steps(weight.movedim(channel_dim, 0).flatten(1), bits, offset)
    return steps.view([-1 if dim == channel_dim else 1 for dim in range(weight.ndim)])
