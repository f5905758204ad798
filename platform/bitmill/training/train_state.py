"""How far a run has come, and at what cost. All workers keep the same one, but for its times."""

import math
from collections import Counter
from dataclasses import dataclass, field

from bitmill.compression.senders import ERROR_UNIT
from bitmill.recipes.recipe import MEAN_UNIT, TALLY
from bitmill.runs.correctness import Packed
from bitmill.runs.folder import Metrics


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
