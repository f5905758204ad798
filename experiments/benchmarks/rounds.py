"""What the benchmarks of federated rounds share."""

from pathlib import Path
from typing import Any

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def fedavg(root: Path | None, users: int, rounds: int, **exchange: Any) -> dict[str, Any]:
    """The 2NN on MNIST, with 10 users a round. It stops unfinished, so it neither validates nor tests."""
    return {
        "name": "rounds",
        "data": {"name": "mnist", "root": root},
        "model": "mlp-200-200",
        "optimizer": {"name": "sgd", "lr": 0.1, "momentum": 0, "weight_decay": 0},
        "schedule": "constant",
        "batch_size": 10,
        "exchange": {"name": "federated", "users": users, "participation": 10 / users} | exchange,
        "epochs": 1000,
        "max_steps_per_epoch": 10,
        "stop_after_steps": rounds,
        "validation": {"per_epoch": 0},
        "device": "cpu",
    }


def round_ends(summary: dict[str, Any]) -> tuple[list[float], float]:
    """When each round ended, and the last loss. The run's own `seconds` would leave the checkpoints out."""
    events = EventAccumulator(str(Path(summary["run_dir"], "tensorboard"))).Reload()
    losses = events.Scalars("train/batch_loss")
    return [each.wall_time for each in losses], losses[-1].value


def steady_seconds(ends: list[float], skipped: int) -> float:
    """The mean of the rounds after the first `skipped`."""
    return (ends[-1] - ends[skipped - 1]) / (len(ends) - skipped)
