"""A run as Tune trains it: each step gives the next epoch of its curve."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from typing import Any

import ray
from ray import tune
from ray.tune.result import RESULT_DUPLICATE

from bitmill.cluster.autoscaling import node_with
from bitmill.cluster.capacity import Capacity
from bitmill.cluster.tune.run_trial import as_result
from bitmill.config.errors import InputError
from bitmill.runs.folder import Metrics, RunFolder
from bitmill.runs.placement import Placement

Curve = Generator[tuple[RunFolder, Metrics], None, None]
Resources = tune.PlacementGroupFactory

# A trial that only drives a TorchTrainer must reserve something, and a CPU would be one that its
# workers then wait for.
_DRIVER_RESOURCES = {"memory": 1_000_000.0}


def trial_resources(placement: Placement | None) -> Resources:
    is_trained_in_trial = placement and placement.workers == 1
    return Resources([placement.worker_resources if placement and is_trained_in_trial else _DRIVER_RESOURCES])


def cluster_capacity() -> Capacity:
    return Capacity(
        tuple(node_with(node["Resources"]) for node in ray.nodes() if node["Alive"]), "the cluster"
    )


class RunTrainable(tune.Trainable, ABC):
    """Between two steps the run waits at a checkpoint, so Tune may stop it at any time."""

    @abstractmethod
    def curve(self, config: dict[str, Any]) -> Curve:
        """Every epoch from the first, training those that are new. Closing it stops the run."""

    def setup(self, config: dict[str, Any]) -> None:
        self._curve, self._own_config = self.curve(config), config
        self._epoch, self._seconds = 0, 0.0

    def step(self) -> dict[str, Any]:
        for folder, line in self._curve:
            if line["epoch"] > self._epoch:
                spent, self._epoch, self._seconds = (
                    line["seconds"] - self._seconds,
                    int(line["epoch"]),
                    line["seconds"],
                )
                return as_result(folder, line) | {"time_this_iter_s": spent}
        return {RESULT_DUPLICATE: True}  # The end, without another line in the curve.

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.setup(new_config)
        return True

    def cleanup(self) -> None:
        self._curve.close()

    def save_checkpoint(self, checkpoint_dir: str) -> dict[str, Any]:
        """Only how much Tune has heard. The weights stay in the run folder."""
        return {"config": self._own_config, "epoch": self._epoch, "seconds": self._seconds}

    def load_checkpoint(self, checkpoint: Any) -> None:
        if checkpoint["config"] != self._own_config:
            raise InputError("a trial cannot take over another's checkpoint: another config is another run.")
        self._epoch, self._seconds = checkpoint["epoch"], checkpoint["seconds"]
