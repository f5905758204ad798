"""Which of a run's settings had a part in its result."""

from typing import Any

from bitmill.runs.folder import Summary

TRAINING_KEYS = (
    *("optimizer", "schedule", "exchange", "epochs", "batch_size", "workers", "accumulate", "compile"),
    *("steps_per_epoch", "max_steps_per_epoch", "precision", "loss_scale", "sync_batch_norm", "ema"),
    *("patience", "stop_at_target", "init", "freeze", "data.augment", "validation.keep"),
)
"""Those that mean nothing to a result which is computed without an optimizer."""


def _unused_keys(run: Summary) -> list[Any]:
    if isinstance(keys := run.get("unused_settings"), list):
        return keys
    # Earlier releases did not say. Their runs logged a rate if they had an optimizer.
    return list(TRAINING_KEYS) if run["metrics"] and "lr" not in run["metrics"] else []


def has_optimizer(run: Summary) -> bool:
    return "optimizer" not in _unused_keys(run)


def used_settings(run: Summary) -> dict[str, Any]:
    blocks = tuple(f"{key}." for key in _unused_keys(run))
    return {key: value for key, value in run["settings"].items() if not f"{key}.".startswith(blocks)}
