"""The two hosts of the training loop on Ray: Train's workers, and a Tune trial's own process."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import pyarrow.fs
import ray
import ray.train
import torch
from ray.data._internal.cluster_autoscaler.default_autoscaling_coordinator import (
    get_or_create_autoscaling_coordinator,
)
from ray.train.torch import TorchTrainer, get_device
from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError, WorkerHealthCheckFailedError
from ray.train.v2.api.config import FailureConfig
from ray.train.v2.api.exceptions import ControllerError, WorkerGroupError

from bitmill.cluster.environment import WAIT_MINUTES
from bitmill.cluster.rendezvous import RendezvousConfig
from bitmill.cluster.server import start_server
from bitmill.compression.aggregator import Aggregator, Reply
from bitmill.compression.arrays import Vector
from bitmill.runs.errors import LostContact
from bitmill.training.exchanges.exchange import LocalServer, Server
from bitmill.training.failures import brief, is_lost_contact
from bitmill.training.group import WorkerGroup
from bitmill.training.job import Job
from bitmill.training.loop import train

# Train waits a minute for room on a busy cluster, and would by default try again for ever.
_DEFAULT_WAIT_MINUTES = 3


@dataclass(frozen=True)
class ActorServer(Server):
    actor: Any

    def open(self, aggregator: Aggregator, timeout_seconds: float) -> None:
        _answer(self.actor.open.remote(aggregator, timeout_seconds))

    def average(self, turn: int, messages: Mapping[int, bytes]) -> Reply:
        return _answer(self.actor.average.remote(turn, messages))

    def residual(self) -> Vector | None:
        return _answer(self.actor.residual.remote())


def _answer(call: Any) -> Any:
    try:
        return ray.get(call)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error  # Its own text is a whole traceback.
    except ray.exceptions.RayActorError as error:
        raise LostContact("the parameter server's process died.") from error


_reused_actor = cache(start_server)


def train_in_trial(job: Job) -> None:
    """Train a one-worker job right here. The next trial of this process reuses the server's actor."""
    server = ActorServer(_reused_actor()) if job.experiment.exchange.needs_server else LocalServer()
    try:
        train(job, WorkerGroup(device=torch.device(job.placement.device)), server)
    except Exception:
        _reused_actor.cache_clear()  # It may be what died.
        raise


def fit(job: Job) -> None:
    """Train on a TorchTrainer. The run folder is the only checkpoint store, so Train is given none."""
    placement, minutes = job.placement, int(os.environ.get(WAIT_MINUTES, _DEFAULT_WAIT_MINUTES))
    server = ActorServer(start_server()) if job.experiment.exchange.needs_server else LocalServer()
    trainer = TorchTrainer(
        lambda: _work(job, server),
        torch_config=RendezvousConfig.on(placement.device),
        scaling_config=ray.train.ScalingConfig(
            num_workers=placement.workers,
            use_gpu=placement.device == "cuda",
            resources_per_worker=placement.worker_resources,
        ),
        run_config=ray.train.RunConfig(
            # Train would take a repeated name for a request to restore.
            name=f"{job.attempt.folder.path.name}-{job.attempt.token[:8]}",
            storage_path=str(job.stop_file.parent),
            storage_filesystem=pyarrow.fs.LocalFileSystem(),  # Else the path is parsed as a URI.
            failure_config=FailureConfig(max_failures=0, controller_failure_limit=minutes - 1),
        ),
    )
    # Train's controller would start this helper only once it is up itself, and then wait for it.
    get_or_create_autoscaling_coordinator()
    try:
        trainer.fit()
    except WorkerGroupError as error:
        raise _explained(error, job) from error
    except ControllerError as error:
        if not isinstance(error.controller_failure, WorkerGroupStartupTimeoutError):
            raise
        asked = f"{placement.workers} x {placement.worker_resources}"
        raise TimeoutError(f"the cluster had no room for {asked} within {minutes} minutes.") from error
    except ray.exceptions.RayActorError as error:
        raise LostContact("Train's controller died.") from error
    finally:
        if isinstance(server, ActorServer):
            ray.kill(server.actor)


def _explained(error: WorkerGroupError, job: Job) -> Exception:
    """A worker's own error if there is one, since the others' broken links follow from it."""
    failures = error.worker_failures
    dead = [rank for rank, each in failures.items() if isinstance(each, WorkerHealthCheckFailedError)]
    if own := [each for rank, each in failures.items() if rank not in dead and not is_lost_contact(each)]:
        return RuntimeError(brief(own[0], job.experiment))
    if dead:
        return LostContact(f"worker {dead[0]} died, or its node was lost.")
    told = [each for each in failures.values() if isinstance(each, LostContact)]
    return told[0] if told else LostContact("a worker died, or its node was lost.")


def _work(job: Job, server: Server) -> None:
    context, device = ray.train.get_context(), get_device()
    if device.type == "cuda":
        torch.cuda.set_device(device)
    train(job, WorkerGroup(context.get_world_rank(), context.get_world_size(), device), server)
