"""The two hosts of the training loop on Ray: Train's workers, and a Tune trial's own process."""

from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from itertools import cycle, islice

import pyarrow.fs
import ray
import ray.train
import torch
from ray.train import ControllerError, WorkerGroupError
from ray.train.torch import TorchTrainer, get_device
from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError, WorkerHealthCheckFailedError
from ray.train.v2.api.config import FailureConfig

from bitmill.cluster.actor_server import ActorServer
from bitmill.cluster.allocator import keep_freed_memory
from bitmill.cluster.environment import wait_minutes
from bitmill.cluster.rendezvous import RendezvousConfig
from bitmill.cluster.server import own_node, start_shard
from bitmill.exchanges.exchange import Exchange, LocalServer, Server
from bitmill.exchanges.group import WorkerGroup
from bitmill.experiment.failures import brief, is_lost_contact, record_error
from bitmill.runs.errors import LostContact, RayFailed
from bitmill.runs.folder import Metrics, RunFolder
from bitmill.training.job import Job
from bitmill.training.loop import train, train_epochs

_SECONDS_BETWEEN_LOOKS = 0.2


# The next trial of this process reuses the server's actors.
_reused_shard = cache(lambda number: start_shard(own_node()))


def train_in_trial(job: Job) -> Generator[Metrics, None, None]:
    """Like `train_epochs`. One worker trains right here, and several on a TorchTrainer."""
    if job.placement.workers > 1:
        yield from _fit_and_follow(job)
        return
    keep_freed_memory()
    shards = [_reused_shard(number) for number in range(job.experiment.exchange.server_count(1))]
    server = ActorServer(shards) if shards else LocalServer()
    try:
        yield from train_epochs(job, WorkerGroup(device=torch.device(job.placement.device)), server)
    except Exception:
        _reused_shard.cache_clear()  # One of them may be what died.
        raise


def trial_curve(job: Job) -> Generator[tuple[RunFolder, Metrics], None, None]:
    """Its errors need no torch to be read, since Ray's driver may have none loaded."""
    folder, failure = job.attempt.folder, None
    try:
        yield from ((folder, line) for line in train_in_trial(job))
    except Exception as error:
        if not is_lost_contact(error):
            record_error(job.attempt, job.experiment, error)
        failure = (LostContact if is_lost_contact(error) else RayFailed)(brief(error, job.experiment))
    if not isinstance(failure, LostContact):
        yield from ((folder, line) for line in folder.curve())
    if failure:
        raise failure


def _fit_and_follow(job: Job) -> Generator[Metrics, None, None]:
    """The workers do not wait for the reader. A line is yielded once they have trained beyond it."""
    folder, yielded, known_epoch = job.attempt.folder, 0, 0
    with ThreadPoolExecutor(1) as thread:
        fitting = thread.submit(fit, job)
        try:
            while not wait([fitting], _SECONDS_BETWEEN_LOOKS).done:
                progress = folder.progress()
                if progress and progress["activity"] == "training" and progress["epoch"] > known_epoch:
                    known_epoch = progress["epoch"]
                    yield from (lines := folder.metrics()[yielded : known_epoch - 1])
                    yielded += len(lines)
        except GeneratorExit:
            job.request_stop("stopped")  # And wait, so that they free their resources.
            raise
    fitting.result()


def fit(job: Job) -> None:
    """Train on a TorchTrainer. The run folder is the only checkpoint store, so Train is given none."""
    placement, minutes = job.placement, wait_minutes()
    trainer = TorchTrainer(
        lambda: _work(job),
        torch_config=RendezvousConfig.on(placement.device),
        scaling_config=ray.train.ScalingConfig(
            num_workers=placement.workers,
            use_gpu=placement.device == "cuda",
            resources_per_worker=placement.worker_resources,
        ),
        run_config=ray.train.RunConfig(
            # Train would take a repeated name for a request to restore.
            name=f"{job.attempt.folder.path.name}-{job.attempt.token[:8]}",
            storage_path=str(job.scratch),
            storage_filesystem=pyarrow.fs.LocalFileSystem(),  # Else the path is parsed as a URI.
            # Train waits a minute for room on a busy cluster, and would by default try again for ever.
            failure_config=FailureConfig(max_failures=0, controller_failure_limit=minutes - 1),
        ),
    )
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


def _work(job: Job) -> None:
    keep_freed_memory()
    context, device = ray.train.get_context(), get_device()
    if device.type == "cuda":
        torch.cuda.set_device(device)
    group = WorkerGroup(context.get_world_rank(), context.get_world_size(), device)
    train(job, group, _start_server(job.experiment.exchange, group))


def _start_server(exchange: Exchange, group: WorkerGroup) -> Server:
    """Only now is it known where the workers are. The leader owns the actors, so they end with it."""
    if not exchange.server_count(1):
        return LocalServer()
    nodes = list(dict.fromkeys(group.gather(own_node())))
    places = islice(cycle(nodes), exchange.server_count(len(nodes)))
    return ActorServer(group.from_leader([start_shard(node) for node in places if group.leads]))
