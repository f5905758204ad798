"""The settings of federated rounds. `training.federated` carries them out."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from bitmill.compression.federated.optimizers import SERVER_OPTIMIZERS, FedAvg, ServerOptimizer
from bitmill.compression.federated.participation import Participation
from bitmill.compression.scheme import Scheme, Shape
from bitmill.config.errors import InputError
from bitmill.config.settings import Incidental
from bitmill.exchanges.exchange import Footprint
from bitmill.exchanges.parameter_server import ParameterServer
from bitmill.optim.optimizers import Optimizer
from bitmill.optim.precision import Precision

# How far a round may move every weight when updates are signs. Weights are near 0.05.
_LONGEST_SIGN_STEP = 0.05


class Federated(ParameterServer):
    """Each round, some users train on their own images, and the server averages their updates."""

    name: ClassVar[str] = "federated"

    participation: Annotated[float, Field(ge=1e-6, le=1)] = 1.0
    """The share of the users that each round chooses. With 0.1, an epoch has ten rounds."""
    local_epochs: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """How often a user goes through its images in a round. The default is once."""
    local_steps: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    """How many steps a user takes in a round, in place of `local_epochs`."""
    proximal: NonNegativeFloat = 0.0
    """FedProx's mu. It pulls a user's weights towards those that the round began with."""
    server_optimizer: Annotated[ServerOptimizer, SERVER_OPTIMIZERS] = FedAvg()
    """How the server applies the mean of the users' updates."""
    keep_local_state: bool | None = None
    """Keep each user's optimizer state between rounds. The default is true only under `diloco`."""
    dropout: Annotated[float, Field(ge=0, le=1)] = 0.0
    """The chance that a chosen user downloads the model, and then fails to answer."""
    user_memory_mb: Annotated[NonNegativeFloat, Incidental] = 1000.0
    """How many MB of the users' residuals and optimizer states a worker holds. The rest is on disk."""
    checkpoint_rounds: Annotated[PositiveInt, Incidental] = 1
    """A checkpoint follows every so many rounds."""

    @model_validator(mode="after")
    def _is_sound(self) -> Self:
        if self.local_epochs and self.local_steps:
            raise InputError(
                "cannot be given beside local_epochs. Keep one, or set that to null.", "local_steps"
            )
        if self.error_feedback == "dgc" and self.server_optimizer.has_state:
            problem = f"is dgc, whose momentum {self.server_optimizer.name} would apply a second time."
            raise InputError(f"{problem} Use server_optimizer: fedavg.", "error_feedback")
        stride = round(self.server_optimizer.lr / (1 - getattr(self.server_optimizer, "momentum", 0)), 9)
        if not self.compressor.keeps_scale and stride > _LONGEST_SIGN_STEP:
            problem = f"is too large: with signs for updates, a round moves every weight by up to {stride:g}."
            raise InputError(f"{problem} Use about 0.002, or the scaled form of sign.", "server_optimizer.lr")
        return self

    @property
    def rounds_per_epoch(self) -> int:
        return round(1 / self.participation)

    def participation_for(self, seed: int) -> Participation:
        return Participation(self.users or 1, self.participation, self.dropout, seed)

    def with_defaults(self, users: int) -> Self:
        written_out: dict[str, Any] = {"local_epochs": None if self.local_steps else self.local_epochs or 1}
        if self.keep_local_state is None:
            written_out["keep_local_state"] = self.server_optimizer.keeps_local_state
        return super().with_defaults(users).model_copy(update=written_out)

    def scheme(self, shapes: tuple[Shape, ...], seed: int = 0) -> Scheme:
        return replace(super().scheme(shapes, seed), single_round=True)

    def check_training(self, optimizer: Optimizer, precision: Precision) -> None:
        self.check_momentum(optimizer)
        if precision == "fp16":
            problem = "needs a loss scale that each user would have to find anew in every round."
            raise InputError(f"{problem} Use bf16.", "precision")

    def dry_run(self, shapes: tuple[Shape, ...]) -> Footprint:
        return Footprint(stored=super().dry_run(shapes).residual)
