"""The keys of the `sweep` block, but for its axes."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from bitmill.config.settings import Component, Registry, Settings


class Asha(Component):
    """Asynchronous successive halving (Li and others, arXiv 1810.05934)."""

    name: ClassVar[str] = "asha"

    grace_epochs: PositiveInt = 1
    """The first judgement comes after this many epochs, or later if a point is not ready to be judged."""
    reduction: Annotated[int, Field(ge=2, le=100)] = 3
    """One point in this many goes on, to this many times the epochs."""


class SweepSettings(Settings):
    seeds: int | tuple[NonNegativeInt, ...] = 1
    """How many seeds, counted up from the experiment's `seed`, or a list of them."""
    metric: str | None = None
    """What ranks the points. The default is the recipe's validation metric."""
    mode: Literal["max", "min"] | None = None
    """The default is `min` for losses, bytes and seconds, and otherwise `max`."""
    baseline: str | None = None
    """The variant that the report compares the others with."""
    search: Literal["random", "optuna"] = "random"
    samples: PositiveInt | None = None
    """How often the distributions are drawn from, or how many points Optuna suggests."""
    search_seed: NonNegativeInt = 0
    early_stopping: Annotated[Asha | None, Registry("early-stopping rule", [Asha])] = None
    max_trials: PositiveInt | None = None
    """The most runs, seeds included. Whole points are left out."""
    max_minutes: Annotated[PositiveFloat, Field(le=1e7)] | None = None
    """After this long, the command checkpoints its trials and ends."""
    concurrency: PositiveInt | None = None
    """The most trials at once. The default is as many as fit."""

    @field_validator("seeds")
    @classmethod
    def _has_distinct_seeds(cls, seeds: int | tuple[int, ...]) -> int | tuple[int, ...]:
        if seeds < 1 if isinstance(seeds, int) else not seeds or len(set(seeds)) < len(seeds):
            raise ValueError("must be a count of at least 1, or a list of different seeds")
        return seeds

    @property
    def seed_count(self) -> int:
        return self.seeds if isinstance(self.seeds, int) else len(self.seeds)
