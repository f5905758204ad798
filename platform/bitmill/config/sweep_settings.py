"""The keys of the `sweep` block, but for its axes."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from bitmill.config.settings import Component, Settings
from bitmill.config.sweep_components import CALLBACKS, SEARCHES, STOPPING_RULES, RandomSearch


class SweepSettings(Settings):
    seeds: int | tuple[NonNegativeInt, ...] = 1
    """How many seeds, counted up from the experiment's `seed`, or a list of them."""
    metric: str | None = None
    """What ranks the points. The default is the recipe's validation metric."""
    mode: Literal["max", "min"] | None = None
    """Whether the highest or the lowest `metric` wins. By default, the lowest loss or cost does."""
    baseline: str | None = None
    """The variant that the report compares the others with, at each value of the other swept keys."""
    latency: bool = False
    """Whether the finished runs' latency is measured at the end. `metric: latency_ms` implies it."""
    search: Annotated[Component, SEARCHES] = RandomSearch()
    """How points are chosen: from lists and random draws, or by a searcher that learns from scores."""
    samples: PositiveInt | None = None
    """How often the distributions are drawn from, or how many points a searcher suggests."""
    search_seed: NonNegativeInt = 0
    """Decides the draws from the distributions, and a searcher's suggestions."""
    early_stopping: Annotated[Component | None, STOPPING_RULES] = None
    """Stops the points that score worst in the first epochs."""
    callbacks: Annotated[tuple[Component, ...], CALLBACKS] = ()
    """Ray Tune callbacks that follow the trials, such as `mlflow`."""
    max_trials: PositiveInt | None = None
    """The most runs, seeds included. To fit, it lowers `samples` or drops randomly chosen points.
    A larger budget keeps the points of a smaller one."""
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
