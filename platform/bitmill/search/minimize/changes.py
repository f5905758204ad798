"""The changes to an experiment of which ladders are made."""

import math

from bitmill.config.minimize_settings import BASELINE
from bitmill.experiment.schema import Experiment
from bitmill.search.minimize.ladder import Changes, Rungs

_FINE_TUNING_RATE = 0.3
_GRAPH_BYTES, _BYTES_A_LAYER = 3000, 100
"""About what an ONNX file holds beside its weights."""


def budget_for(weights: int, layers: int, bits: float) -> int:
    """The bytes of a file with so many bits a weight, to two digits."""
    return int(float(f"{weights * bits / 8 + _GRAPH_BYTES + _BYTES_A_LAYER * layers:.2g}"))


def resized(experiment: Experiment, side: int, size: int) -> Changes:
    """From images of `side` pixels, with the same crop."""
    resize = getattr(experiment.data, "val_resize", None)
    return {"data.image_size": size} | ({"data.val_resize": resize * size // side} if resize else {})


def post_training(experiment: Experiment, settings: Changes) -> Changes:
    if experiment.recipe.takes == "classifier" and experiment.is_trained:  # It starts from the float run.
        undone: Changes = {"max_bytes": None, "max_download_bytes": None}
        if "max_download_bytes" in settings:
            undone |= {"rounding": "gptq", "activation_bits": "auto", "per_channel": True, "grid": "zero"}
        elif experiment.resolved()["recipe"]["rounding"] == "nearest":
            undone |= {"rounding": "gptq"}
        return {"recipe": {"name": "post-training"} | undone | settings}
    changes: Changes = {"recipe": {"name": "post-training"} | settings}
    unused = (key for key in ("teacher", "max_bytes", "low_bit") if experiment.resolved()[key])
    return changes | {"init_from": BASELINE} | dict.fromkeys(unused)


def low_bit(experiment: Experiment, method: str, settings: Changes) -> Changes:
    """It keeps the baseline's loss."""
    key = experiment.low_bit_key
    if method == "quantized" and (experiment.resolved()[key] or {}).get("max_bytes"):
        settings = settings | {"max_bytes": None}
    return {key: {"name": method} | settings}


def fine_tuned(name: str, experiment: Experiment, method: str, settings: Changes) -> Rungs:
    """From the baseline's weights, for a third as long."""
    if not experiment.uses("epochs"):
        return
    schedule: Changes = {"name": "cosine", "per_step": True}
    if experiment.schedule.warmup_epochs:
        schedule |= {"warmup_epochs": 0, "warmup_share": None, "warmup_lr": None}
    training = {
        "init_from": BASELINE,
        "epochs": math.ceil(experiment.epochs / 3),
        "optimizer.lr": tidy(_FINE_TUNING_RATE * experiment.optimizer.lr),
        "schedule": schedule,
    }
    yield name, low_bit(experiment, method, settings) | training


def tidy(number: float) -> float:
    return float(f"{number:.6g}")
