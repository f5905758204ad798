"""How the server turns the users' mean update into a step. The weights then move by `lr` times that."""

from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field, PositiveFloat

from bitmill.compression.aggregator import State
from bitmill.compression.arrays import Vector
from bitmill.config.settings import Component, Registry

Fraction = Annotated[float, Field(ge=0, lt=1)]


class ServerOptimizer(Component):
    has_state: ClassVar[bool] = True
    keeps_local_state: ClassVar[bool] = False
    """Whether a user's own optimizer carries on where it left off, unless the experiment says otherwise."""

    lr: PositiveFloat = 1.0
    """The server's learning rate, by which it multiplies its step."""

    def direction(self, update: Vector, state: State) -> Vector:
        """It puts new arrays into `state`, which starts empty, and changes none."""
        return update


class FedAvg(ServerOptimizer):
    """The weights become the mean of the users' (McMahan et al.)."""

    name: ClassVar[str] = "fedavg"
    has_state: ClassVar[bool] = False


class FedAvgM(ServerOptimizer):
    """Momentum on the mean update (Hsu, Qi and Brown)."""

    name: ClassVar[str] = "fedavgm"

    momentum: Fraction = 0.9
    """The share of the server's last step that it adds to the next."""

    def direction(self, update: Vector, state: State) -> Vector:
        state["velocity"] = self.momentum * state.get("velocity", 0) + update
        return state["velocity"]


class DiLoCo(FedAvgM):
    """Nesterov momentum on the mean update, while users keep their optimizers' state (Douillard et al.)."""

    name: ClassVar[str] = "diloco"
    keeps_local_state: ClassVar[bool] = True

    lr: PositiveFloat = 0.7

    def direction(self, update: Vector, state: State) -> Vector:
        return update + self.momentum * super().direction(update, state)


class FedAdam(ServerOptimizer):
    """Adam on the mean update, without bias correction (Reddi et al.)."""

    name: ClassVar[str] = "fedadam"

    lr: PositiveFloat = 0.1
    beta1: Fraction = 0.9
    """The decay of the running mean of the updates."""
    beta2: Fraction = 0.99
    """The decay of the running mean of their squares."""
    tau: PositiveFloat = 1e-3
    """Is added to the root of that mean before dividing by it, like Adam's `eps`."""

    def direction(self, update: Vector, state: State) -> Vector:
        state["mean"] = self.beta1 * state.get("mean", 0) + (1 - self.beta1) * update
        state["square"] = self.beta2 * state.get("square", 0) + (1 - self.beta2) * update * update  # type: ignore[assignment]
        return np.divide(state["mean"], np.sqrt(state["square"]) + self.tau, dtype=np.float32)


SERVER_OPTIMIZERS: Registry[ServerOptimizer] = Registry(
    "server optimizer", [FedAvg, FedAvgM, FedAdam, DiLoCo]
)
