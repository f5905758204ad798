"""Choosing each layer's bits within a budget of bytes, after HAWQ (Yao et al., arXiv 2011.10680).

HAWQ weighs a layer's rounding error by the trace of the loss's Hessian. Here each weight's error counts by
how far it moves the network's outputs, which needs no labels.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from bitmill.lowbit.layers import Levels, channel_dim, middle
from bitmill.lowbit.least_squares import weight_steps
from bitmill.lowbit.quantizer import codes
from bitmill.lowbit.widths import Width


def output_errors(
    network: nn.Module, widths: Mapping[str, Width], options: Sequence[int], batches: Iterable[Tensor]
) -> dict[str, list[float]]:
    """By layer and number of bits, the expected squared change of a float network's outputs."""
    weights = [network.get_parameter(f"{name}.weight".lstrip(".")).requires_grad_() for name in widths]
    influences, generator = [torch.zeros_like(each) for each in weights], torch.Generator().manual_seed(0)
    for batch in batches:
        outputs = network(batch)
        # With random signs, a squared gradient has the mean of the sum over all outputs' squared gradients.
        signs = torch.randint(2, outputs.shape, generator=generator).to(outputs) * 2 - 1
        gradients = torch.autograd.grad(outputs, weights, signs, materialize_grads=True)
        for influence, gradient in zip(influences, gradients, strict=True):
            influence.addcmul_(gradient, gradient)
    return {
        name: [
            float((influence * _rounding_error(network, name, width, bits).square()).sum())
            for bits in options
        ]
        for (name, width), influence in zip(widths.items(), influences, strict=True)
    }


@torch.no_grad()
def _rounding_error(network: nn.Module, name: str, width: Width, bits: int) -> Tensor:
    layer, offset = network.get_submodule(name), middle(bits, width.grid)
    weight = layer.get_parameter("weight")
    step = weight_steps(weight, bits, offset, channel_dim(layer) if width.per_channel else None)
    return Levels(codes(weight, step, bits, offset), bits, step, width.grid).values() - weight


def least_error_within(
    errors: Sequence[Sequence[float]], sizes: Sequence[Sequence[int]], budget: int
) -> list[int]:
    """For each row, the column to take. The first column must fit, and the errors' sum is the least."""
    from scipy.optimize import Bounds, LinearConstraint, milp  # It is slow to import.

    table, lengths = np.array(errors), np.array(sizes)
    rows, columns = table.shape
    # The solver's tolerances are absolute, so the unit is the error of the widest uniform choice that fits.
    uniform = table.sum(0)[lengths.sum(0) <= budget].min()
    costs = np.minimum(table / (uniform or 1.0), 2) * 1e4  # A choice above that unit is never the best.
    one_each = LinearConstraint(np.kron(np.eye(rows), np.ones(columns)), 1, 1)
    for slack in (0, *(budget * 10.0**-power for power in (7, 5, 3))):  # For the same reason.
        fits = LinearConstraint(lengths.reshape(1, -1), ub=budget - slack)
        with _without_standard_output():
            result = milp(costs.ravel(), integrality=1, bounds=Bounds(0, 1), constraints=[one_each, fits])
        chosen = result.x.reshape(rows, columns).argmax(1) if result.success else np.zeros(rows, int)
        if lengths[np.arange(rows), chosen].sum() <= budget:
            return chosen.tolist()
    return [0] * rows


@contextmanager
def _without_standard_output() -> Iterator[None]:
    """HiGHS sometimes prints a line of its own, whatever its options. That would spoil `--json`."""
    real, nowhere = os.dup(1), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    try:
        yield
    finally:
        os.dup2(real, 1)
        os.close(real)
        os.close(nowhere)
