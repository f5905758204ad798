"""The other networks that a search trains: small architectures, and smaller images."""

import math
from collections.abc import Iterator
from typing import Any

from bitmill.config.minimize_settings import BASELINE, MinimizeSettings
from bitmill.config.settings import Component, Settings
from bitmill.costs import LATENCY
from bitmill.data.images import ImageData
from bitmill.experiment.schema import Experiment
from bitmill.experiment.small_models import LARGE, SMALL, TINY, SmallModel, fine_tuning
from bitmill.search.minimize.changes import resized
from bitmill.search.minimize.file.copies import AMPLE_BITS, FEWEST_BITS, SIZE
from bitmill.search.minimize.file.network import Network
from bitmill.search.minimize.ladder import Changes, Rungs

_SMALLEST_SIDE, _USUAL_SIDE = 64, 224
"""These networks shrink an image 32-fold, and were trained on the larger side."""
_LIGHTER, _FAR_LIGHTER = 2, 5
"""How many times a student must be, to earn its training. A user's own model needs no training otherwise."""
_SHARES_OF_SIDE, _SHARES_OF_A_STUDENTS = (7 / 8, 3 / 4, 5 / 8), (2 / 3, 1 / 2)
_RESIZING_RATE = 5e-4
_TAUGHT: Changes = {"distillation": {"weight": 0.7, "temperature": 2}}
_KEPT = (
    *("name", "data", "seed", "workers", "threads", "device", "gpu_share", "max_restarts", "precision"),
    *("loss_scale", "checkpoints", "init_from", "teacher"),
)
"""What a student takes over from the baseline. The last two are always named anew."""


def is_pretrained(baseline: Experiment) -> bool:
    return bool(baseline.weights_origin) or not baseline.is_trained


def students_of(
    baseline: Network, data: ImageData, goal: MinimizeSettings, cost: str, is_roundable: bool
) -> Rungs:
    """Taught by the baseline, the largest first."""
    suits = baseline.side >= _SMALLEST_SIDE and data.train.files and is_pretrained(baseline.experiment)
    if goal.students is False or not (goal.students or suits):
        return
    for model in _worth_training(baseline, goal, cost, is_roundable):
        # A larger image makes up for fewer weights, and adds no byte to the file.
        side = max(baseline.side, _SMALLEST_SIDE)
        side = min(side if model is LARGE else 32 * math.ceil(1.5 * side / 32), _USUAL_SIDE)
        settings = model.settings() | fine_tuning(len(data.train), len(data.val), model.rate) | _TAUGHT
        settings["model"] = {"pretrained": True, "stages": None} | settings[
            "model"
        ]  # Or the baseline's count.
        changes = _in_place_of(baseline.experiment, settings) | {"init_from": None, "teacher": BASELINE}
        prepared = resized(baseline.experiment, baseline.side, side) | {"data.mean": None, "data.std": None}
        yield model.title, changes | prepared


def _worth_training(
    baseline: Network, goal: MinimizeSettings, cost: str, is_roundable: bool
) -> Iterator[SmallModel]:
    limits = {name: limit for name, limit in goal.limits.items() if name in FEWEST_BITS}

    def has_room(weights: int, bits: dict[str, float]) -> bool:
        return all(weights * bits[name] / 8 <= limit for name, limit in limits.items())

    wants_speed = LATENCY.name in (cost, *goal.limits)
    is_met = is_roundable and has_room(baseline.weights, AMPLE_BITS)
    is_optional = is_met and not (baseline.experiment.is_trained or goal.students)
    for model in (LARGE, SMALL, TINY):
        if is_met and (model is TINY or (goal.seeks_accuracy and not wants_speed)):
            return
        is_smaller = model.weights * (_FAR_LIGHTER if is_optional else _LIGHTER) <= baseline.weights
        is_faster = wants_speed and model.multiplications * _LIGHTER <= baseline.multiplications
        if not is_roundable:  # Its own layers may be hidden or low-bit, and it cannot get any smaller.
            is_smaller = _LIGHTER * model.weights * AMPLE_BITS[SIZE] / 8 <= baseline.file_bytes
        if (has_room(model.weights, FEWEST_BITS) or model is TINY) and (is_smaller or is_faster):
            yield model
            is_met |= has_room(model.weights, AMPLE_BITS)


def smaller_images(network: Network, baseline: Network, data: ImageData, is_last: bool) -> Rungs:
    """For speed. A pretrained network gets used to them in a short run, and any other is trained anew."""
    if not is_pretrained(network.experiment):
        for side in (network.side * 3 // 4, network.side // 2):
            yield f"{side} pixels", resized(network.experiment, network.side, side)
        return
    is_heavy = network.multiplications > _LIGHTER * LARGE.multiplications and not is_last
    if (
        is_heavy or network.experiment.own_onnx
    ):  # That has no batch-norms left, and these rates would wreck it.
        return
    training = fine_tuning(len(data.train), len(data.val), _RESIZING_RATE)
    training |= {"epochs": training["epochs"] // 2, "distillation": {"weight": 0.9, "temperature": 1}}
    changes = network.changes | _in_place_of(baseline.experiment, training, kept=("freeze", "group_norm"))
    shares = _SHARES_OF_SIDE if network.name == BASELINE else _SHARES_OF_A_STUDENTS
    for side in dict.fromkeys(16 * round(network.side * share / 16) for share in shares):
        if _SMALLEST_SIDE <= side < network.side:
            name = f"{side} pixels" if network.name == BASELINE else f"{network.name}, {side} pixels"
            start = {"init_from": network.name, "teacher": BASELINE}
            yield name, changes | resized(network.experiment, network.side, side) | start


def _in_place_of(experiment: Experiment, settings: Changes, kept: tuple[str, ...] = ()) -> Changes:
    """These settings, and the defaults for all else that says how the experiment is trained."""
    changes = dict(settings)
    for key, field in Experiment.model_fields.items():
        if key in (*_KEPT, *kept, "model"):
            continue
        theirs, ours = getattr(experiment, key), settings.get(key)
        if isinstance(ours, dict):
            is_merged = not isinstance(theirs, Component) or theirs.name == ours["name"]
            changes[key] = (_undoing(theirs, type(theirs).model_construct()) if is_merged else {}) | ours
        elif ours is None and theirs != field.default:
            changes[key] = _undoing(theirs, field.default)
    return changes


def _undoing(value: Any, default: Any) -> Any:
    """The change that turns it into the default. Blocks are merged, so each of their keys is undone."""
    if isinstance(default, Component) and type(value) is not type(default):
        return default.name
    if isinstance(default, Settings):
        return {
            key: _undoing(getattr(value, key), each) for key, each in default if getattr(value, key) != each
        }
    return dict.fromkeys(value) if isinstance(value, dict) else default
