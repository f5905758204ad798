"""Optimizers, as settings."""

import inspect
from abc import abstractmethod
from fnmatch import fnmatchcase
from functools import cache
from typing import Annotated, Any, ClassVar, Self, TypeVar, cast

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn

from bitmill.config.errors import InputError, fold
from bitmill.config.settings import Component, Registry
from bitmill.models.group_norm import is_or_replaces_batch_norm
from bitmill.optim.fine_tuning import rate_factors
from bitmill.recipes.recipe import Learner

Fraction = Annotated[float, Field(ge=0, lt=1)]
OptimizerT = TypeVar("OptimizerT", bound=torch.optim.Optimizer)


@cache
def _eager(kind: type[OptimizerT]) -> type[OptimizerT]:
    """Without the wrappers that keep `torch.compile` out of an optimizer.

    They import the compiler, which takes seconds, and only networks are ever compiled.
    """
    names = ("add_param_group", "state_dict", "load_state_dict", "zero_grad", "step")
    methods = {name: torch.no_grad()(inspect.unwrap(getattr(kind, name))) for name in names}
    return cast(type[OptimizerT], type(kind.__name__, (kind,), methods))


class Optimizer(Component):
    lr: PositiveFloat
    """The learning rate, before the schedule changes it."""
    lr_batch_size: PositiveInt | None = None
    """The batch size that `lr` is meant for. The rate is then scaled in proportion to `batch_size`."""
    lr_factors: dict[str, PositiveFloat] = Field(default={})
    """Multiplies the rate of some parts of the model, by pattern, as `{backbone: 0.1}`."""
    weight_decay: NonNegativeFloat
    """How strongly weights are pulled towards zero. See also `no_decay`."""
    no_decay: tuple[str, ...] = ("batch-norm",)
    """What weight decay spares: module types, or the ends of parameters' names, with `*` for any text."""
    clip_norm: PositiveFloat | None = None
    """The mean gradient is scaled down to at most this 2-norm."""

    @abstractmethod
    def create(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer: ...

    def build(self, learner: Learner) -> torch.optim.Optimizer:
        return self.create(self.parameter_groups(learner))

    def parameter_groups(self, learner: Learner) -> list[dict[str, Any]]:
        """Each says under `scheduled` whether the schedule sets its rate."""
        exempt = {parameter for pattern in self.no_decay for parameter in _matching(learner, pattern)}
        exempt |= set(learner.low_bit.undecayed_parameters())
        fixed = set(learner.fixed_rate_parameters())
        factors = rate_factors(learner, self.lr_factors)
        groups: dict[tuple[bool, bool, float], list[nn.Parameter]] = {}
        for each in trainable(learner):
            groups.setdefault((each in exempt, each in fixed, factors.get(each, 1.0)), []).append(each)
        return [
            {
                "params": members,
                "weight_decay": 0.0 if spared else self.weight_decay,
                "scheduled": not held,
                "lr_factor": factor,
            }
            for (spared, held, factor), members in groups.items()
        ]


def _matching(learner: Learner, pattern: str) -> list[nn.Parameter]:
    kind = fold(pattern).replace("_", "")
    if kind == "batchnorm":  # The default, so a model without any is no mistake.
        return [
            each
            for module in learner.modules()
            if is_or_replaces_batch_norm(module)
            for each in module.parameters()
        ]
    found = [each for name, each in learner.named_parameters() if fnmatchcase(f".{name}", f"*.{pattern}")]
    for name, module in learner.named_modules():
        if fnmatchcase(f".{name}", f"*.{pattern}") or any(
            base.__name__.lower() == kind for base in type(module).__mro__
        ):
            found += module.parameters()
    if not found:
        raise InputError(
            f"'{pattern}' is no module type, module or parameter of this model.", "optimizer.no_decay"
        )
    return found


def trainable(module: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def clear_gradients(parameters: list[nn.Parameter]) -> None:
    for parameter in parameters:
        parameter.grad = None


def all_gradients(parameters: list[nn.Parameter]) -> list[Tensor]:
    """A parameter that was not used gets zeros, so that all exchanges update it alike."""
    for parameter in parameters:
        if parameter.grad is None:
            parameter.grad = torch.zeros_like(parameter)
    return cast(list[Tensor], [parameter.grad for parameter in parameters])


def load_moments(optimizer: torch.optim.Optimizer, state: dict[str, Any]) -> None:
    optimizer.load_state_dict(state)
    for parameter, moments in optimizer.state.items():
        for name, moment in moments.items():
            # Fused optimizers walk memory, and the state may have been saved in another layout.
            if isinstance(moment, Tensor) and moment.ndim and moment.shape == parameter.shape:
                moments[name] = torch.empty_like(parameter).copy_(moment)


class Sgd(Optimizer):
    """Stochastic gradient descent with momentum."""

    name: ClassVar[str] = "sgd"

    lr: PositiveFloat = 0.1
    weight_decay: NonNegativeFloat = 1e-4
    momentum: Fraction = 0.9
    """The share of the last step that is added to the next."""
    nesterov: bool = False
    """Use Nesterov's form of momentum."""

    @model_validator(mode="after")
    def _nesterov_has_momentum(self) -> Self:
        if self.nesterov and not self.momentum:
            raise InputError("needs a momentum above 0.", "nesterov")
        return self

    def create(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        return _eager(torch.optim.SGD)(
            groups, lr=self.lr, momentum=self.momentum, nesterov=self.nesterov, fused=True
        )


class _Lars(torch.optim.SGD):
    trust: float

    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            decay = group["decay_before_scaling"]
            for weight in (each for each in group["params"] if each.grad is not None):
                size, slope = weight.norm(), weight.grad.norm()
                factor = self.trust * size / (slope + decay * size + 1e-8)
                scaled = weight.grad.add(weight, alpha=decay).mul_(factor)
                weight.grad.copy_(torch.where((size > 0) & (slope > 0), scaled, weight.grad))
        return inspect.unwrap(torch.optim.SGD.step)(self, closure)


class Lars(Optimizer):
    """SGD with each tensor's gradient scaled to a share of the tensor's own norm, for large batches."""

    name: ClassVar[str] = "lars"

    lr: PositiveFloat = 0.1
    weight_decay: NonNegativeFloat = 0.0
    momentum: Fraction = 0.9
    """The share of the last step that is added to the next."""
    trust: PositiveFloat = 0.001
    """Each tensor's gradient is scaled to this share of the tensor's own norm."""

    def create(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        groups = [
            each | {"decay_before_scaling": each["weight_decay"], "weight_decay": 0.0} for each in groups
        ]
        optimizer = _eager(_Lars)(groups, lr=self.lr, momentum=self.momentum)
        optimizer.trust = self.trust
        return optimizer


class Rmsprop(Optimizer):
    """RMSprop with momentum, not centred."""

    name: ClassVar[str] = "rmsprop"

    lr: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 1e-4
    momentum: Fraction = 0.9
    """The share of the last step that is added to the next."""
    alpha: Fraction = 0.9
    """The decay of the running mean of the squared gradients."""
    eps: PositiveFloat = 1e-3
    """Keeps the divisor away from zero."""

    def create(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        return _eager(torch.optim.RMSprop)(
            groups, self.lr, self.alpha, self.eps, momentum=self.momentum, foreach=True
        )


class Adam(Optimizer):
    """Adam, with weight decay added to the gradient."""

    name: ClassVar[str] = "adam"
    kind: ClassVar[Any] = torch.optim.Adam

    lr: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.0
    beta1: Fraction = 0.9
    """The decay of the running mean of the gradients."""
    beta2: Fraction = 0.999
    """The decay of the running mean of the squared gradients."""
    eps: PositiveFloat = 1e-8
    """Keeps the divisor away from zero."""

    def create(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        return _eager(self.kind)(groups, lr=self.lr, betas=(self.beta1, self.beta2), eps=self.eps, fused=True)


class AdamW(Adam):
    """Adam, with weight decay applied to the weights directly."""

    name: ClassVar[str] = "adamw"
    kind: ClassVar[Any] = torch.optim.AdamW

    weight_decay: NonNegativeFloat = 0.01


OPTIMIZERS: Registry[Optimizer] = Registry("optimizer", [Sgd, Lars, Rmsprop, Adam, AdamW])
