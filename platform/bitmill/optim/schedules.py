"""Learning-rate schedules. The rate is a function of the step alone, so a resume cannot bend it."""

import math
import re
from abc import abstractmethod
from collections.abc import Iterator
from fractions import Fraction
from itertools import pairwise
from typing import Annotated, ClassVar, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from bitmill.config.errors import InputError
from bitmill.config.settings import Component, Incidental, Registry

Factor = Annotated[float, Field(gt=0, le=1)]


class Schedule(Component):
    warmup_epochs: NonNegativeInt = 0
    """The rate rises in equal steps over this many epochs."""
    warmup_lr: PositiveFloat | None = None
    """A constant rate for the warm-up epochs, in place of a rising one."""
    warmup_share: Annotated[Annotated[float, Field(gt=0, lt=1)] | None, Incidental] = None
    """`warmup_epochs` as a share of the run, so that it follows `epochs`."""
    per_step: bool = False
    """Change the rate at every step, in the warm-up too, and not once an epoch."""

    def rate(self, base: float, epoch: int, epochs: int, step: int = 0, steps: int = 1) -> float:
        """At one of the epoch's `steps`. All count from 0."""
        start, end = (
            epoch + Fraction(step + each, steps) if self.per_step else epoch + each for each in (0, 1)
        )
        if epoch < self.warmup_epochs:
            return self.warmup_lr or base * end / self.warmup_epochs
        return float(self.rate_after_warmup(base, start, epochs))

    def with_defaults(self, epochs: int) -> Self:
        """With a share written out in whole epochs. A run of one epoch then has no warm-up."""
        if not self.warmup_share:
            return self
        whole = min(epochs - 1, max(1, round(self.warmup_share * epochs)))
        return self.model_copy(update={"warmup_epochs": whole, "warmup_share": None})

    def doubts(self, base: float, epochs: int) -> Iterator[str]:
        """Sentences on settings that have no effect, or not the usual one."""
        if self.warmup_epochs == epochs and not isinstance(self, Constant):
            yield f"The {self.name} schedule has no effect: the warm-up lasts the whole run."

    def check(self, epochs: int) -> None:
        """Raise an `InputError` if the schedule makes no sense for a run of this length."""
        if self.warmup_share and self.warmup_epochs:
            raise InputError("cannot be given beside warmup_epochs. Keep one.", "schedule.warmup_share")
        if self.warmup_lr and not (self.warmup_epochs or self.warmup_share):
            raise InputError("has no effect without warmup_epochs.", "schedule.warmup_lr")
        if self.warmup_epochs > epochs:
            raise InputError(
                f"is {self.warmup_epochs}, longer than the run's {epochs} epochs.", "schedule.warmup_epochs"
            )

    @abstractmethod
    def rate_after_warmup(self, base: float, epoch: Fraction | int, epochs: int) -> float: ...


class Constant(Schedule):
    """The optimizer's rate throughout."""

    name: ClassVar[str] = "constant"

    def rate_after_warmup(self, base: float, epoch: Fraction | int, epochs: int) -> float:
        return base


class Step(Schedule):
    """At each milestone the rate is multiplied by `gamma`, or set to the next of `rates`."""

    name: ClassVar[str] = "step"

    milestones: tuple[int | str, ...] = (30, 60, 80)
    """Numbers of finished epochs, or shares of the run such as `75%`. Warm-up does not shift them."""
    gamma: PositiveFloat = 0.1
    """What the rate is multiplied by at each milestone."""
    rates: tuple[PositiveFloat, ...] | None = None
    """The rate after each milestone, in place of `gamma`."""

    @field_validator("milestones")
    @classmethod
    def _are_epochs_or_shares(cls, milestones: tuple[int | str, ...]) -> tuple[int | str, ...]:
        for each in milestones:
            if not (
                each > 0
                if isinstance(each, int)
                else re.fullmatch(r"(?=.*[1-9])\d{1,2}(\.\d{1,9})? ?%", each)
            ):
                raise ValueError("must be epochs from 1, or shares between 0% and 100%")
        return tuple(each if isinstance(each, int) else each.replace(" ", "") for each in milestones)

    @model_validator(mode="after")
    def _has_a_rate_for_each(self) -> Self:
        if self.rates is not None and len(self.rates) != len(self.milestones):
            raise InputError(f"has {len(self.rates)} rates for {len(self.milestones)} milestones.", "rates")
        if self.rates is not None and self.gamma != Step.model_fields["gamma"].default:
            raise InputError("has no effect beside rates. Keep one.", "gamma")
        return self

    def _places(self, epochs: int) -> list[Fraction]:
        return [
            Fraction(each) if isinstance(each, int) else Fraction(each[:-1]) * epochs / 100
            for each in self.milestones
        ]

    def check(self, epochs: int) -> None:
        super().check(epochs)
        if any(earlier >= later for earlier, later in pairwise(self._places(epochs))):
            raise InputError(
                f"must be in rising order, each one once, in a run of {epochs} epochs.", "schedule.milestones"
            )
        if self.rates is None and len(self.milestones) * math.log10(self.gamma) > 100:
            raise InputError("makes the rate overflow.", "schedule.gamma")

    def doubts(self, base: float, epochs: int) -> Iterator[str]:
        yield from super().doubts(base, epochs)
        last = Fraction(epochs) - Fraction(1, 10**9) if self.per_step else epochs - 1
        if late := [
            str(each)
            for each, place in zip(self.milestones, self._places(epochs), strict=True)
            if place > last
        ]:
            problem = f"schedule.milestones: {', '.join(late)} will not be reached in {epochs} epochs."
            yield f"{problem} A share such as 75% follows the run's length."

    def rate_after_warmup(self, base: float, epoch: Fraction | int, epochs: int) -> float:
        passed = sum(place <= epoch for place in self._places(epochs))
        return base * self.gamma**passed if self.rates is None else (base, *self.rates)[passed]


class Linear(Schedule):
    """A straight line from the optimizer's rate towards 0."""

    name: ClassVar[str] = "linear"

    def rate_after_warmup(self, base: float, epoch: Fraction | int, epochs: int) -> float:
        return base * (1 - (epoch - self.warmup_epochs) / (epochs - self.warmup_epochs))


class Exponential(Schedule):
    """The rate shrinks by one factor every `every_epochs` epochs."""

    name: ClassVar[str] = "exponential"

    gamma: Factor | None = None
    """The factor. By default it is the one that brings the rate to `end_factor` by the end of the run."""
    end_factor: Factor = 0.001
    """Without `gamma`, the share of the starting rate that is left at the end of the run."""
    every_epochs: PositiveInt = 1
    """How many epochs pass between two changes of the rate."""

    def doubts(self, base: float, epochs: int) -> Iterator[str]:
        yield from super().doubts(base, epochs)
        if self.gamma and self.end_factor != Exponential.model_fields["end_factor"].default:
            yield "schedule.end_factor has no effect beside schedule.gamma."
        if self.every_epochs >= epochs - self.warmup_epochs > 1 and not self.per_step:
            yield f"schedule.every_epochs is {self.every_epochs}, so the rate never drops in {epochs} epochs."

    def rate_after_warmup(self, base: float, epoch: Fraction | int, epochs: int) -> float:
        drops = max(1, (epochs - self.warmup_epochs) // self.every_epochs)
        gamma = self.gamma or self.end_factor ** (1 / drops)
        elapsed = Fraction(epoch - self.warmup_epochs) / self.every_epochs
        return base * gamma ** (float(elapsed) if self.per_step else int(elapsed))


class Cosine(Schedule):
    """Half a cosine from the optimizer's rate towards `end_lr`."""

    name: ClassVar[str] = "cosine"

    end_lr: NonNegativeFloat = 0.0
    """The rate that the epoch after the last would have."""

    def doubts(self, base: float, epochs: int) -> Iterator[str]:
        yield from super().doubts(base, epochs)
        if self.end_lr >= base:
            yield f"schedule.end_lr is {self.end_lr:g} and the rate starts at {base:g}, so it does not fall."

    def rate_after_warmup(self, base: float, epoch: Fraction | int, epochs: int) -> float:
        elapsed = (epoch - self.warmup_epochs) / (epochs - self.warmup_epochs)
        return self.end_lr + (base - self.end_lr) * (1 + math.cos(math.pi * elapsed)) / 2


SCHEDULES: Registry[Schedule] = Registry("schedule", [Constant, Step, Linear, Cosine, Exponential])
