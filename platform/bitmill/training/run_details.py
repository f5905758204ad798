"""The content of a finished run's `details.json`."""

import hashlib
import math
from contextlib import suppress
from pathlib import Path

import numpy as np
from torch import nn

from bitmill.data.arrays.split import ArraySplit
from bitmill.data.images import Split
from bitmill.data.keyed import Indices
from bitmill.data.pictures.inspection import content_hash
from bitmill.data.pictures.thumbnail import thumbnail
from bitmill.lowbit.packed import Packed
from bitmill.recipes.recipe import Predictions
from bitmill.runs.details_file import Cells, Details, Layer, Mistake, Photo

_MOST_MISTAKES, _MOST_USERS = 12, 100


def stored_layers(network: nn.Module) -> list[Layer]:
    """The weight matrices, as a packed model file holds them."""
    packed, layers = Packed.of(network, {}), []
    for key, tensor in packed.state.items():
        count, levels = tensor.numel(), packed.levels.get(key)
        if levels:
            size = math.ceil(count * levels.bits / 8) + levels.step.nbytes
            layers.append(Layer(name=key, weights=count, bits=levels.bits, bytes=size))
        elif tensor.ndim > 1 and count > max(tensor.shape):
            layers.append(Layer(name=key, weights=count, bits=8 * tensor.itemsize, bytes=tensor.nbytes))
    return layers


def cells(rows: Indices, columns: Indices) -> Cells:
    pairs, counts = np.unique(np.column_stack([rows, columns]), axis=0, return_counts=True)
    return [
        (row, column, count) for (row, column), count in zip(pairs.tolist(), counts.tolist(), strict=True)
    ]


def describe_users(train: Split, owned: list[Indices]) -> Details:
    shown = owned[:_MOST_USERS]
    owners = np.repeat(np.arange(len(shown)), [len(each) for each in shown])
    return {"users": len(owned), "holdings": cells(owners, train.labels.numpy()[np.concatenate(shown)])}


def confident_mistakes(split: Split, found: Predictions, is_users_own: bool = False) -> list[Mistake]:
    """`is_users_own` is for files that may only have the format of a built-in data set."""
    wrong = np.flatnonzero(found.labels != found.predicted)
    mistakes = []
    for place in wrong[np.argsort(-found.probabilities[wrong], kind="stable")[:_MOST_MISTAKES]].tolist():
        mistake = Mistake(
            image=place,
            label=int(found.labels[place]),
            predicted=int(found.predicted[place]),
            probability=float(found.probabilities[place]),
        )
        if isinstance(split, ArraySplit):
            if not is_users_own:
                mistake["thumbnail"] = thumbnail(split.images[place].permute(1, 2, 0).numpy())
        elif (alone := split.subset(np.array([place]))).files:
            mistake["photo"] = _reference(alone)
        mistakes.append(mistake)
    return mistakes


def _reference(alone: Split) -> Photo:
    """Without a hash, if the file is no longer the one that was scored."""
    framing, photo = alone.framing, Photo(file=alone.files[0], bytes=0, sha256="")
    with suppress(OSError):
        content = Path(photo["file"]).read_bytes()
        if content_hash(content) == alone.content_hashes[0]:
            photo["bytes"], photo["sha256"] = len(content), hashlib.sha256(content).hexdigest()
    if framing.value_range:
        photo["value_range"] = framing.value_range[0], framing.value_range[1]
    if framing.background != "white":
        photo["background"] = framing.background
    return photo
