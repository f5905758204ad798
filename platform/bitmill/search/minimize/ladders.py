"""For each cost, the best ways that bitmill has to lower it.

Of settings that cost the same, the one that is quicker to train comes first. The other is tried only if that
one loses too much.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from bitmill.config.minimize_settings import BASELINE, Cost, Setting
from bitmill.config.sources import read_source
from bitmill.data.images import ImageData
from bitmill.exchanges.allreduce import AllReduce
from bitmill.experiment.label_budget import label_counts
from bitmill.experiment.schema import Experiment
from bitmill.optim.optimizers import Sgd
from bitmill.planning.plan import Plan
from bitmill.recipes.fixmatch import FixMatch
from bitmill.recipes.low_bit import LowBit
from bitmill.recipes.quantized import Quantization
from bitmill.recipes.supervised import Supervised

Changes = dict[str, Any]
Ladder = Iterator[tuple[str, Changes]]

_SMALL_SHARE = 0.02
"""A first or last layer with less of the weights keeps more bits, which then cost little."""
_FINE_TUNING_RATE = 0.3
_KEPT_ONE_IN = (10, 25, 50, 100, 300, 1000)
_SPARSE_ENOUGH_FOR_SIGNS = 100
_TIMES_FEWER_LABELS = (2, 4, 10, 20, 50, 100, 200)


@dataclass(frozen=True)
class Baseline:
    plan: Plan
    data: ImageData
    layer_sizes: list[int]
    """The weights of each layer that can have fewer bits, frozen or not."""


def built_in_ladder(cost: Cost, baseline: Baseline) -> list[Setting]:
    """Some of its settings may not suit the baseline. Planning them tells which."""
    return [Setting(name, read_source({}, changes).overrides) for name, changes in _LADDERS[cost](baseline)]


def _fewer_bits(baseline: Baseline) -> Ladder:
    experiment, large = baseline.plan.experiment, _large_ends(baseline.layer_sizes or [0])
    for bits in (8, 6, 4, 3, 2):
        widths = {"bits": bits} | ({"layer_bits": dict.fromkeys(large, bits)} if large and bits < 8 else {})
        rounding = {"rounding": "learned" if bits <= 4 else "nearest"}
        yield f"{bits} bits, post-training", _post_training(experiment, widths | rounding)
        if bits <= 4:
            # In training, `layer_bits` also sets a layer's input, and the first one's is the image.
            inputs = {"activation_bits": 32 if "first" in large else 8, "per_channel": True}
            yield from _fine_tuned(f"{bits} bits, trained", experiment, "quantized", widths | inputs)
    small = [end for end in ("first", "last") if end not in large]
    signs = {"order": "all", "scale": True, "keep_float": small}
    yield from _fine_tuned("binary weights", experiment, "binarized", signs)


def _large_ends(sizes: list[int]) -> list[str]:
    ends = {"first": sizes[0], "last": sizes[-1]}
    return [end for end, size in ends.items() if size > _SMALL_SHARE * sum(sizes)]


def _post_training(experiment: Experiment, settings: Changes) -> Changes:
    changes: Changes = {"recipe": {"name": "post-training"} | settings}
    if experiment.recipe.converts_classifier:  # It already starts from the float run.
        return changes | {"recipe.max_bytes": None}
    unused = (key for key in ("teacher", "max_bytes", "low_bit") if getattr(experiment, key))
    return changes | {"init_from": BASELINE} | dict.fromkeys(unused)


def _low_bit(experiment: Experiment, method: str, settings: Changes) -> Changes:
    """It keeps the baseline's loss."""
    is_spelled_as_recipe = isinstance(experiment.recipe, LowBit) or experiment.recipe == Supervised()
    key = "recipe" if is_spelled_as_recipe and not experiment.low_bit else "low_bit"
    if method == Quantization.name and getattr(experiment.low_bit_method, "max_bytes", None):
        settings = settings | {"max_bytes": None}
    return {key: {"name": method} | settings}


def _fine_tuned(name: str, experiment: Experiment, method: str, settings: Changes) -> Ladder:
    """From the baseline's weights, for a third as long."""
    if not experiment.recipe.trains:
        return
    schedule = {
        "name": "cosine",
        "per_step": True,
        "warmup_epochs": 0,
        "warmup_share": None,
        "warmup_lr": None,
    }
    training = {
        "init_from": BASELINE,
        "epochs": math.ceil(experiment.epochs / 3),
        "optimizer.lr": _tidy(_FINE_TUNING_RATE * experiment.optimizer.lr),
        "schedule": schedule if experiment.schedule.warmup_epochs else {"name": "cosine", "per_step": True},
    }
    yield name, _low_bit(experiment, method, settings) | training


def _fewer_bytes(baseline: Baseline) -> Ladder:
    experiment = baseline.plan.experiment
    server: Changes = (
        {"exchange.name": "parameter-server"} if isinstance(experiment.exchange, AllReduce) else {}
    )
    yield "qsgd, 4 bits", server | {"exchange.compressor": "qsgd"}
    for ratio in _KEPT_ONE_IN:
        codec: Changes = {"exchange.compressor": {"name": "stc", "ratio": ratio}, "exchange.bypass_size": 0}
        name = f"sparse ternary, 1 in {ratio:,}"
        if ratio < _SPARSE_ENOUGH_FOR_SIGNS:
            codec = {
                "exchange.compressor": {
                    "name": "topk",
                    "ratio": ratio,
                    "value_bits": 4,
                    "positions": "golomb",
                }
            }
            name = f"top-k, 1 in {ratio:,}"
        changes = server | codec | _feedback(experiment)
        yield name, changes
        yield f"{name}, at half the rate", changes | {"optimizer.lr": _tidy(experiment.optimizer.lr / 2)}


def _feedback(experiment: Experiment) -> Changes:
    """Momentum after sparsifying would amplify stale entries, so under `dgc` the users apply it before."""
    optimizer = experiment.optimizer
    key = "momentum" if type(optimizer) is Sgd else "beta1"
    if getattr(experiment.exchange, "error_feedback", None) == "dgc":
        return {}
    if experiment.is_federated or not (momentum := getattr(optimizer, key, 0)):
        return {"exchange.error_feedback": True}
    moved = {"exchange.error_feedback": "dgc", "exchange.feedback_momentum": momentum, f"optimizer.{key}": 0}
    return moved | ({"optimizer.nesterov": False} if getattr(optimizer, "nesterov", False) else {})


def _fewer_labels(baseline: Baseline) -> Ladder:
    experiment, data = baseline.plan.experiment, baseline.data
    recipe, has_features = experiment.recipe, baseline.plan.start_fingerprint is not None
    shared: Changes = {}
    if not experiment.data.label_budget:  # The default, `balanced`, would read labels that nobody paid for.
        shared["data.label_choice"] = "typical" if has_features and recipe.uses_labels else "uniform"
    training: Changes = {}
    if recipe.trains:  # As long as the baseline, and without the validation labels that pick an epoch.
        training = {"validation.keep": "last"} | {key: None for key in ("patience",) if experiment.patience}
        training |= {"stop_at_target": False} if experiment.stop_at_target else {}
    if recipe.trains and not experiment.is_federated:
        training["steps_per_epoch"] = experiment.epoch_steps(data)
        training |= {"max_steps_per_epoch": None} if experiment.max_steps_per_epoch else {}
    labels = int(label_counts(experiment, data).get("labels", 0))
    budgets = (labels // times for times in _TIMES_FEWER_LABELS)
    for budget in (each for each in budgets if each >= len(data.classes)):
        changes, name = shared | {"data.label_budget": budget}, f"{budget:,} labels"
        if has_features and recipe.uses_labels and not recipe.learns_unlabelled:
            yield f"{name}, propagated", changes | {"recipe": "label-propagation"}
        yield name, changes | training
        if not has_features and type(recipe) is Supervised:
            yield f"{name}, FixMatch", changes | training | {"recipe": FixMatch.name}


def _less_time(baseline: Baseline) -> Ladder:
    """Fewer than 8 bits run on the same integer kernels, and are no faster until they are binary."""
    experiment, side = baseline.plan.experiment, baseline.data.image_shape[1]
    yield "8 bits, post-training", _post_training(experiment, {"bits": 8})
    for size in (side * 3 // 4, side // 2):
        smaller: Changes = {"data.image_size": size}
        if resize := getattr(experiment.data, "val_resize", None):
            smaller["data.val_resize"] = resize * size // side
        yield f"{size} pixels", smaller
        if experiment.recipe.trains:
            integers = _low_bit(experiment, "quantized", {"bits": 8, "grid": "zero", "per_channel": True})
            yield f"{size} pixels, 8 bits", smaller | integers
    signs = {"activations": "binary", "order": "all"}
    yield from _fine_tuned("binary weights and inputs", experiment, "binarized", signs)


def _tidy(number: float) -> float:
    return float(f"{number:.6g}")


_LADDERS: dict[Cost, Callable[[Baseline], Ladder]] = {
    "model_bytes": _fewer_bits,
    "bytes/up": _fewer_bytes,
    "labels": _fewer_labels,
    "latency_ms": _less_time,
}
