"""Running a sweep's trials through Ray Tune."""

import pickle
import uuid
from pathlib import Path
from typing import Any

import pyarrow.fs
from ray import tune

from bitmill.runs.placement import Placement

# A trial that only drives a TorchTrainer must reserve something, and a CPU would be one that its
# workers then wait for.
_DRIVER_RESOURCES = {"memory": 1_000_000.0}


def run_trials(trials: list[bytes], placement: Placement, scratch: Path) -> list[str | None]:
    """Call each pickled callable in a trial, and return its error, if any.

    They stay pickled on the way, so that only the trial actors import torch. Those are reused,
    so they do it once.
    """
    resources = placement.worker_resources if placement.workers == 1 else _DRIVER_RESOURCES
    trainable = tune.with_parameters(_run_trial, trials=trials)
    tuner = tune.Tuner(
        tune.with_resources(trainable, tune.PlacementGroupFactory([resources])),
        param_space={"trial": tune.grid_search(list(range(len(trials))))},
        tune_config=tune.TuneConfig(reuse_actors=True, max_concurrent_trials=placement.concurrency),
        run_config=tune.RunConfig(
            name=f"sweep-{uuid.uuid4().hex[:8]}",
            storage_path=str(scratch),
            storage_filesystem=pyarrow.fs.LocalFileSystem(),  # Else the path is parsed as a URI.
            verbose=0,
        ),
    )
    errors: list[str | None] = [None] * len(trials)
    results = tuner.fit()
    for result in (results[index] for index in range(len(results))):
        if result.config and result.error:
            errors[result.config["trial"]] = _cause(result.error)
    return errors


def _run_trial(config: dict[str, int], trials: list[bytes]) -> dict[str, Any]:
    return pickle.loads(trials[config["trial"]])()


def _cause(error: Exception) -> str:
    cause = getattr(error, "cause", None) or error
    return " ".join(str(cause).split())[-400:]
