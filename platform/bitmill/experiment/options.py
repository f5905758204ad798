"""The blocks of an experiment file that are no components."""

from typing import Annotated, Literal

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from bitmill.config.settings import Incidental, Settings


class Validation(Settings):
    per_epoch: NonNegativeInt = 1
    """How many evenly spaced validations an epoch has. With 0, the last weights are tested."""
    keep: Literal["best", "last"] = "best"
    """Which epoch's weights are tested and kept. A few validation images pick the best one by luck."""
    batch_size: Annotated[PositiveInt, Incidental] = 256
    """How many images each worker scores at once."""


class Checkpoints(Settings):
    enabled: bool = True
    """Without checkpoints a run cannot be resumed, and keeps no weights."""
    minutes: PositiveFloat = 5.0
    """The longest time between checkpoints within an epoch, in minutes."""
    every_epochs: PositiveInt | None = None
    """Also keep the checkpoint of every so many epochs."""
