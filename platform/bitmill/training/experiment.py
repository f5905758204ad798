"""The schema of an experiment file."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator, model_validator

from bitmill.config.binding import bind
from bitmill.config.errors import InputError, Origin
from bitmill.config.nodes import Scalar, nest
from bitmill.config.settings import Incidental, Settings
from bitmill.config.sources import Assignment, Source
from bitmill.data.registry import SOURCES
from bitmill.data.source import Source as DataSource
from bitmill.models.model import Model
from bitmill.models.registry import MODELS
from bitmill.recipes.recipe import Recipe
from bitmill.recipes.registry import RECIPES
from bitmill.recipes.supervised import Supervised
from bitmill.runs.folder import run_id
from bitmill.training.exchanges.allreduce import AllReduce
from bitmill.training.exchanges.exchange import Exchange
from bitmill.training.exchanges.registry import EXCHANGES
from bitmill.training.optimizers import OPTIMIZERS, Optimizer, Sgd
from bitmill.training.schedules import SCHEDULES, Cosine, Schedule
from bitmill.training.users import Users

LOOP_REVISION = 1
"""Raise it when the loop's results change, or a top-level default does."""

_FOLDER_NAME = re.compile(r"[^./\\\x00-\x1f][^/\\\x00-\x1f]*")


class Experiment(Settings):
    name: Annotated[str, Incidental]
    recipe: Annotated[Recipe, RECIPES] = Supervised()
    data: Annotated[DataSource, SOURCES]
    model: Annotated[Model, MODELS]
    optimizer: Annotated[Optimizer, OPTIMIZERS] = Sgd()
    schedule: Annotated[Schedule, SCHEDULES] = Cosine()
    exchange: Annotated[Exchange, EXCHANGES] = AllReduce()
    epochs: Annotated[int, Field(ge=1, le=1_000_000)] = 10
    batch_size: PositiveInt = 128
    """The images of one optimizer step, whatever the workers or users."""
    seed: NonNegativeInt = 0
    workers: Annotated[PositiveInt, Incidental] = 1
    threads: Annotated[PositiveInt | None, Incidental] = None
    """Per worker. The default shares out the cores."""
    device: Annotated[Literal["auto", "cpu", "cuda"], Incidental] = "auto"
    checkpoint_minutes: Annotated[PositiveFloat, Incidental] = 5.0
    """The longest time between checkpoints within an epoch."""
    stop_after_steps: Annotated[PositiveInt | None, Incidental] = None
    """Checkpoint and stop after this many more steps. The schedule still spans all epochs."""

    @field_validator("name")
    @classmethod
    def _is_folder_name(cls, name: str) -> str:
        if not _FOLDER_NAME.fullmatch(name) or name != name.strip() or len(name.encode()) > 200:
            raise ValueError("must be a folder name of at most 200 bytes, without slashes or a leading dot")
        return name

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        users = self.users.count
        if users < self.workers:
            problem = f"is {users}, but each of the {self.workers} workers must host at least one user."
            raise InputError(problem, "exchange.users")
        if users > self.batch_size:
            key = "exchange.users" if self.exchange.users else "workers"
            raise InputError(f"a batch_size of {self.batch_size} cannot be cut into {users:,} shards.", key)
        if self.schedule.warmup_epochs > self.epochs:
            problem = f"is {self.schedule.warmup_epochs}, longer than the run's {self.epochs} epochs."
            raise InputError(problem, "schedule.warmup_epochs")
        return self

    @property
    def users(self) -> Users:
        return Users(self.exchange.users or self.workers, self.batch_size)

    def rate(self, epoch: int) -> float:
        return self.schedule.rate(self.optimizer.lr, epoch, self.epochs)

    def id(self, data_fingerprint: str) -> str:
        return run_id({"loop": LOOP_REVISION, "data": data_fingerprint, "settings": self.identity()})

    def for_run_folder(self) -> dict[str, Any]:
        """Settings that carry the run on to its end, from copies of its plug-ins in the run folder."""
        settings = self.resolved()
        del settings["stop_after_steps"]
        for key, plugin in self.plugins():
            block = settings
            for part in key.split("."):
                block = block[part]
            block["name"] = f"plugins/{key}/{plugin.path.name}:{plugin.function}"
        return settings


def read_experiment(source: Source, point: Iterable[Assignment] = ()) -> tuple[Experiment, dict[str, Origin]]:
    """The settings, at one point of a sweep if that is given, and where each was typed."""
    top = source.files[-1].origin
    default_name = nest(("name",), Scalar(source.default_name, top, quoted=True), top)
    experiment, origins = bind(Experiment, [default_name, *source.layers(point)], "", ["extends", "sweep"])
    # Written out, since the result depends on the users and must not on the workers.
    exchange = experiment.exchange.model_copy(update={"users": experiment.users.count})
    return experiment.model_copy(update={"exchange": exchange}), origins
