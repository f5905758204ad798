"""What a run will cost, from a few of its steps."""

from dataclasses import dataclass
from typing import Any

import torch

from bitmill.config.errors import located
from bitmill.data.images import ImageData
from bitmill.data.seeding import borrowed_globals
from bitmill.exchanges.exchange import LocalServer
from bitmill.exchanges.group import WorkerGroup
from bitmill.experiment.schema import Experiment
from bitmill.lowbit.costs import layer_costs
from bitmill.lowbit.packed import pack
from bitmill.planning.plan import Plan
from bitmill.runs.placement import Placement
from bitmill.training.replicas.choice import replica_class
from bitmill.training.replicas.replica import Replica
from bitmill.weights.learners import model_errors
from bitmill.weights.model_file import about_coming_model
from bitmill.weights.pretrained import read_start
from bitmill.weights.teacher import read_teacher


@dataclass(frozen=True)
class RunEstimate:
    experiment: Experiment
    """With what its finished probe runs have chosen."""
    replica: Replica
    """The one that took the steps."""
    seconds: float
    """Of the training steps alone."""
    bytes_per_step: dict[str, int]
    model_bytes: int

    @property
    def layers(self) -> list[dict[str, Any]]:
        learner = self.replica.learner
        return layer_costs(learner.network, learner.task.example.to(self.replica.group.device))


def estimate_run(
    plan: Plan, data: ImageData, placement: Placement, device: torch.device, takes_steps: bool = True
) -> RunEstimate:
    """Without steps, it has no seconds and no bytes per step."""
    settings = (plan if plan.unfinished_prerequisites() else plan.with_choices()).experiment
    alone = settings.reset(("sync_batch_norm", "compile"))
    if settings.sync_batch_norm and settings.users.smallest_part == 1:  # Alone, batch-norm needs two images.
        alone = alone.changed({"batch_size": min(len(data.train), 2 * settings.batch_size)})
    teacher = None if plan.is_provisional else read_teacher(settings.teacher)
    has_own_layers = settings.recipe.takes == "frozen layers" and not plan.is_provisional
    start = read_start(settings, plan.out) if has_own_layers else None  # No other would change the costs.
    with borrowed_globals(placement.threads), located(plan.origins), model_errors(settings, data):
        replica = replica_class(alone)(alone, data, WorkerGroup(device=device), LocalServer(), start, teacher)
        learner, seconds, traffic = replica.learner, 0.0, dict[str, int]()
        learner.low_bit.calibrate([learner.task.example.to(device)])
        if takes_steps:
            with replica.loader:
                replica.start_epoch(0)
                seconds, traffic = replica.estimate()
        learner.start_epoch(settings.epochs - 1)
        size = len(pack(learner.network, about_coming_model(settings, data)))
    return RunEstimate(settings, replica, seconds / placement.workers, traffic, size)
