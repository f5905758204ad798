"""Optimizers, as settings."""

from abc import abstractmethod
from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from bitmill.config.settings import Component, Registry
from bitmill.recipes.recipe import Learner

Fraction = Annotated[float, Field(ge=0, lt=1)]


class Optimizer(Component):
    lr: PositiveFloat
    weight_decay: NonNegativeFloat
    decay_batch_norm: bool = False
    """Whether weight decay also acts on batch-norm's scale and shift."""

    @abstractmethod
    def create(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer: ...

    def build(self, learner: Learner) -> torch.optim.Optimizer:
        """Each parameter group says under `scheduled` whether the schedule sets its rate."""
        norms = [] if self.decay_batch_norm else [m for m in learner.modules() if isinstance(m, _BatchNorm)]
        exempt = {parameter for norm in norms for parameter in norm.parameters()}
        fixed = set(learner.fixed_rate_parameters())
        groups: dict[tuple[bool, bool], list[nn.Parameter]] = {}
        for parameter in trainable(learner):
            groups.setdefault((parameter in exempt, parameter in fixed), []).append(parameter)
        return self.create(
            [
                {
                    "params": members,
                    "weight_decay": 0.0 if spared else self.weight_decay,
                    "scheduled": not held,
                }
                for (spared, held), members in groups.items()
            ]
        )


def trainable(module: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


class Sgd(Optimizer):
    """Stochastic gradient descent with momentum."""

    name: ClassVar[str] = "sgd"

    lr: PositiveFloat = 0.1
    weight_decay: NonNegativeFloat = 1e-4
    momentum: Fraction = 0.9

    def create(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        return torch.optim.SGD(groups, lr=self.lr, momentum=self.momentum, fused=True)


class Adam(Optimizer):
    """Adam, with weight decay added to the gradient."""

    name: ClassVar[str] = "adam"

    lr: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.0
    beta1: Fraction = 0.9
    beta2: Fraction = 0.999
    eps: PositiveFloat = 1e-8

    def create(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        return torch.optim.Adam(groups, lr=self.lr, betas=(self.beta1, self.beta2), eps=self.eps, fused=True)


OPTIMIZERS: Registry[Optimizer] = Registry("optimizer", [Sgd, Adam])
