"""Torch's calls without their Python wrappers, which take a third of a small model's step."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

_SGD_KEYS = ("weight_decay", "momentum", "lr", "dampening", "nesterov", "maximize")


def lean_backward(loss: Tensor) -> None:
    """What `loss.backward()` comes to."""
    torch.autograd.Variable._execution_engine.run_backward(
        (loss,), (loss.new_ones(()),), False, False, (), allow_unreachable=True, accumulate_grad=True
    )


def lean_step(optimizer: torch.optim.Optimizer) -> Callable[[], None]:
    """It gives the same bits as `optimizer.step`, while the rates stay and every parameter has a gradient."""
    if isinstance(optimizer, torch.optim.SGD) and optimizer.defaults["fused"]:
        calls = [_sgd_call(optimizer, group) for group in optimizer.param_groups]
    else:
        calls = [partial(inspect.unwrap(type(optimizer).step), optimizer)]

    def step() -> None:
        with torch.no_grad():
            for call in calls:
                call()

    return step


def _sgd_call(optimizer: torch.optim.Optimizer, group: dict[str, Any]) -> Callable[[], None]:
    parameters, settings = group["params"], {key: group[key] for key in _SGD_KEYS}
    # Without dampening, a first step from zeros is torch's own first step.
    velocities: list[Tensor] = [
        optimizer.state[each].setdefault("momentum_buffer", torch.zeros_like(each))
        for each in (parameters if group["momentum"] else ())
    ]
    return lambda: torch._fused_sgd_(
        parameters, [each.grad for each in parameters], velocities, is_first_step=False, **settings
    )
