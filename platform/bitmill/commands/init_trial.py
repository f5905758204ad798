"""Trying a user's model on a few photos, to test what `bitmill init --model` has assumed."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch

from bitmill.commands.init_model import OwnModel
from bitmill.config.sources import read_source
from bitmill.data import keyed
from bitmill.data.images import ImageData, Normalization
from bitmill.data.keyed import Indices
from bitmill.data.loader import make_batch
from bitmill.data.photos.folder import Folder
from bitmill.data.seeding import borrowed_globals
from bitmill.models.forward import outputs_of
from bitmill.planning.planner import Planner
from bitmill.stats.clear_loss import is_clear_loss
from bitmill.weights.learners import build_learner

_MOST_PHOTOS = 64
_NORMALIZATIONS = {
    "values from -1 to 1": Normalization((0.5,), (0.5,)),
    "values from 0 to 1": Normalization((0.0,), (1.0,)),
    "values from 0 to 255": Normalization((0.0,), (0.00392157,)),
}
_LOW, _CLEAR_GAIN = 0.6, 0.25
_MOST_NAMED = 5


@dataclass(frozen=True)
class Trial:
    data: ImageData
    """As the experiment's run will divide it."""
    better: dict[str, Any]
    """Settings under `data` with which the model did clearly better than with the assumed ones."""
    remarks: list[str]


def try_model(settings: dict[str, Any], own: OwnModel, typed: Folder) -> Trial:
    """It refuses what a run would. No test photo is scored."""
    planner = Planner(read_source(settings), "runs", local=True)
    planner.try_out(run := planner.resolve())
    data, assumed = run.data, own.assumed.keys() - typed.model_fields_set
    name, split = ("training", data.train) if data.validates_on_test else ("validation", data.val)
    batch = make_batch(split, keyed.permutation(keyed.derive("trial"), len(split))[:_MOST_PHOTOS])
    ways = {"": data.normalization} | (_NORMALIZATIONS if {"mean", "std"} <= assumed else {})
    with borrowed_globals(), torch.no_grad():
        network = build_learner(run.experiment, data, run.start).eval().network
        answers = {
            way: outputs_of(network, each(batch.images)).argmax(1).numpy() for way, each in ways.items()
        }
    labels = batch.labels.numpy()
    right = {way: each == labels for way, each in answers.items()}
    best = max(right, key=lambda way: right[way].sum())
    best = best if is_clear_loss(right[""], right[best], None) else ""
    remarks = [f"The model gets {right[best].sum()} of {len(labels)} {name} photos right."]
    if best:
        remarks.append(
            f"Its file does not say how to normalise the pixels. It seems to take {best}, since with the "
            f"usual mean and deviation it gets only {right[''].sum()} right. Check data.mean and data.std."
        )
        assumed -= {"mean", "std"}
    if own.is_foreign:
        remarks += _assumptions(assumed, run.experiment.data, typed, data)
    if right[best].mean() < _LOW:
        remarks.append(_why_so_low(labels, answers[best], data.classes, own.is_foreign))
    if own.is_foreign or data.may_be_seen:
        remarks.append(_on_unknown_training("test" in data.may_be_seen))
    return Trial(data, asdict(ways[best]) if best else {}, [*remarks, *data.notices])


def _assumptions(assumed: set[str], source: Any, typed: Folder, data: ImageData) -> list[str]:
    framing, more = data.train.framing, " and so on" * (len(data.classes) > _MOST_NAMED)
    size = framing.shape[1]
    guesses = [f"{size} pixels (data.image_size)"] * ("image_size" in assumed)
    if assumed & {"mean", "std"}:
        guesses.append(
            f"a mean of {list(source.mean)} and a deviation of {list(source.std)} (data.mean, data.std)"
        )
    if typed.model_fields_set.isdisjoint(("view", "val_resize", "crop_pct")):
        centre = (
            f"the central {size / framing.resize:.0%} of a photo's shorter side (data.crop_pct, data.view)"
        )
        guesses.append(centre if framing.view == "centre" else "photos stretched to a square (data.view)")
    guesses.append(f"outputs in the order {', '.join(map(repr, data.classes[:_MOST_NAMED]))}{more}")
    return [f"The model's file does not tell these, so they are assumed: {'; '.join(guesses)}."]


def _why_so_low(labels: Indices, answers: Indices, classes: tuple[str, ...], is_foreign: bool) -> str:
    from scipy.optimize import linear_sum_assignment  # SciPy is slow to import.

    if not is_foreign:
        return "That is few, so these photos may differ from those that it was trained on."
    outputs, named = np.unique(answers), np.unique(labels)
    counts = (answers == outputs[:, None]).astype(int) @ (labels[:, None] == named)
    rows, columns = linear_sum_assignment(counts, maximize=True)
    share = counts[rows, columns].sum() / len(labels)
    if share < max(_LOW, np.mean(labels == answers) + _CLEAR_GAIN):
        return "That is few, so one of these assumptions is probably wrong. Correct it before you go on."
    pairs = [
        f"{output} is {classes[label]!r}" for output, label in zip(outputs[rows], named[columns], strict=True)
    ]
    return (
        f"Its outputs seem to be in another order, in which it would get {share:.0%} right: output "
        f"{', '.join(pairs[:_MOST_NAMED])}. Rename the classes to sort like that, as in 00_cat and 01_dog."
    )


def _on_unknown_training(holds_test_out: bool) -> str:
    unknown = "Nothing says which photos the model was trained on."
    if not holds_test_out:
        return f"{unknown} The test photos are taken to be new to it."
    return (
        f"{unknown} A score on those would be too high, so minimize needs new ones, named with data.test. "
        "If all of these are new to it, put most of them in a folder test, and a few dozen in a folder train."
    )
