"""How far a run has come, and at what cost. All workers keep the same one, but for its times."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from bitmill.compression.senders import ERROR_UNIT
from bitmill.costs import smaller_is_better
from bitmill.experiment.schema import Experiment
from bitmill.recipes.recipe import MEAN_UNIT, TALLY
from bitmill.runs.correctness import Packed
from bitmill.runs.folder import Metrics, of_average

_RECORDED = ("step", "round", "bytes/up", "bytes/down", "seconds")


@dataclass
class TrainState:
    step: int = 0
    history: list[Metrics] = field(default_factory=list)
    """A line for each finished epoch."""
    mid_epoch: list[Metrics] = field(default_factory=list)
    """A line for each validation within an epoch."""
    best: Metrics | None = None
    best_correct: Packed | None = None
    """Which validation images it got right then."""
    traffic: dict[str, int] = field(default_factory=dict)
    seconds: float = 0.0
    first_loss: float | None = None
    epoch_sums: dict[str, float] = field(default_factory=dict)
    """Over the current epoch's steps so far."""

    @property
    def validated_step(self) -> int:
        return max((int(lines[-1]["step"]) for lines in (self.history, self.mid_epoch) if lines), default=0)

    def add(self, counts: Counter[str] | dict[str, float]) -> None:
        for name, amount in counts.items():
            totals = self.traffic if name.startswith("bytes/") else self.epoch_sums
            totals[name] = totals.get(name, 0) + amount  # type: ignore[assignment]

    def training_metrics(self, images: float) -> Metrics:
        """Of the current epoch so far, which has trained on that many."""
        sums = {name: each for name, each in self.epoch_sums.items() if not name.startswith(TALLY)}
        steps, seconds, data_seconds = sums.pop("steps"), sums.pop("seconds"), sums.pop("data_seconds")
        metrics = {"train/loss": sums.pop("loss") / steps} if "loss" in sums else {}
        for name in ("top1", "top5"):
            if name in sums:
                metrics[f"train/{name}"] = 100 * sums.pop(name) / images
        for name in [key.removeprefix("sum:") for key in sorted(sums) if key.startswith("sum:")]:
            metrics[f"train/{name}"] = sums.pop(f"sum:{name}") / (sums.pop(f"images:{name}") * MEAN_UNIT)
        if "exchange/error" in sums:
            sums["exchange/error"] *= ERROR_UNIT / steps
        return (
            metrics
            | {name if "/" in name else f"train/{name}": count for name, count in sorted(sums.items())}
            | {
                "train/images_per_s": images / seconds,
                "train/seconds": seconds,
                "train/data_seconds": data_seconds,
                "train/compute_seconds": seconds - data_seconds,
            }
        )

    def is_out_of_patience(self, patience: int | None) -> bool:
        """Epochs count only from the first that could be the best."""
        return self.best is not None and len(self.history) - self.best["epoch"] >= (patience or math.inf)

    def warnings(self) -> list[str]:
        """A network with exploding weights can still score well enough to pass for a result."""
        loss, first = self.history[-1].get("train/loss", 0) if self.history else 0, self.first_loss or 0
        if loss <= 3 * max(first, 1) or "lr" not in self.history[-1]:
            return []
        return [f"Training is unstable: its loss rose from {first:.3g} at the start to {loss:.3g}."]


def target_metrics(experiment: Experiment, state: TrainState, line: Metrics) -> Metrics:
    """For a new line: the costs at the first validation that met all of the target, if any has."""
    if reached := _reached(state):
        return reached
    for name, goal in experiment.target.items():
        value = line.get(of_average(name), line.get(name))
        if value is None or (value > goal if smaller_is_better(name) else value < goal):
            return {}
    return {f"target/{name}": line[name] for name in _RECORDED if name in line and experiment.target}


def _reached(state: TrainState) -> Metrics:
    latest = (lines[-1] for lines in (state.history, state.mid_epoch) if lines)
    return {name: each for line in latest for name, each in line.items() if name.startswith("target/")}


def is_out_of_bytes(experiment: Experiment, state: TrainState) -> bool:
    spent = state.traffic.get("bytes/up", 0) + state.traffic.get("bytes/down", 0)
    return experiment.max_bytes is not None and spent >= experiment.max_bytes


def ended_by(experiment: Experiment, state: TrainState) -> Literal["target", "max_bytes"] | None:
    """Once the step at which it must end has been validated."""
    if experiment.stop_at_target and _reached(state):
        return "target"
    return "max_bytes" if is_out_of_bytes(experiment, state) and state.validated_step == state.step else None
