"""Learning-rate schedules. The rate is a function of the epoch alone, so a resume cannot bend it."""

import math
from abc import abstractmethod
from itertools import pairwise
from typing import ClassVar

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from bitmill.config.settings import Component, Registry


class Schedule(Component):
    warmup_epochs: NonNegativeInt = 0
    """The rate rises in equal steps over this many epochs."""

    def rate(self, base: float, epoch: int, epochs: int) -> float:
        """The rate of an epoch counted from 0."""
        if epoch < self.warmup_epochs:
            return base * (epoch + 1) / self.warmup_epochs
        return self.rate_after_warmup(base, epoch, epochs)

    @abstractmethod
    def rate_after_warmup(self, base: float, epoch: int, epochs: int) -> float: ...


class Constant(Schedule):
    """The optimizer's rate throughout."""

    name: ClassVar[str] = "constant"

    def rate_after_warmup(self, base: float, epoch: int, epochs: int) -> float:
        return base


class Step(Schedule):
    """The rate is multiplied by `gamma` at each milestone."""

    name: ClassVar[str] = "step"

    milestones: tuple[PositiveInt, ...] = (30, 60, 80)
    """The numbers of finished epochs at which the rate drops. Warm-up does not shift them."""
    gamma: PositiveFloat = 0.1

    @field_validator("milestones")
    @classmethod
    def _rise(cls, milestones: tuple[int, ...]) -> tuple[int, ...]:
        if any(earlier >= later for earlier, later in pairwise(milestones)):
            raise ValueError("must be in rising order, each one once")
        return milestones

    def rate_after_warmup(self, base: float, epoch: int, epochs: int) -> float:
        return base * self.gamma ** sum(milestone <= epoch for milestone in self.milestones)


class Cosine(Schedule):
    """Half a cosine from the optimizer's rate towards `end_lr`."""

    name: ClassVar[str] = "cosine"

    end_lr: NonNegativeFloat = 0.0
    """The rate that the epoch after the last would have."""

    def rate_after_warmup(self, base: float, epoch: int, epochs: int) -> float:
        elapsed = (epoch - self.warmup_epochs) / (epochs - self.warmup_epochs)
        return self.end_lr + (base - self.end_lr) * (1 + math.cos(math.pi * elapsed)) / 2


SCHEDULES: Registry[Schedule] = Registry("schedule", [Constant, Step, Cosine])
