"""The content of a finished run's `details.json`."""

import hashlib
import json
import math
from contextlib import suppress
from pathlib import Path

import numpy as np

from bitmill.data.arrays.split import ArraySplit
from bitmill.data.images import Split
from bitmill.data.keyed import Indices
from bitmill.data.pictures.inspection import content_hash
from bitmill.data.pictures.thumbnail import thumbnail
from bitmill.recipes.recipe import Predictions
from bitmill.runs.details_file import Cells, Details, Layer, Mistake, Photo

_MOST_MISTAKES, _MOST_USERS = 12, 100


def stored_layers(model_file: bytes) -> list[Layer]:
    """The weight matrices of a packed model file, as its own header measures them, in no order."""
    tensors = json.loads(model_file[8 : 8 + int.from_bytes(model_file[:8], "little")])
    packed = json.loads(tensors.pop("__metadata__")["bitmill"])["weights"]
    sizes = {key: each["data_offsets"][1] - each["data_offsets"][0] for key, each in tensors.items()}
    layers: list[Layer] = []
    for key, layout in packed.items():
        size = sizes.pop(f"{key}.codes") + sizes.pop(f"{key}.step")
        layers.append(Layer(name=key, weights=math.prod(layout["shape"]), bits=layout["bits"], bytes=size))
    for key, size in sizes.items():
        if len(shape := tensors[key]["shape"]) > 1 and (count := math.prod(shape)) > max(shape):
            layers.append(Layer(name=key, weights=count, bits=8 * size // count, bytes=size))
    return layers


def _cells(rows: Indices, columns: Indices) -> Cells:
    pairs, counts = np.unique(np.column_stack([rows, columns]), axis=0, return_counts=True)
    return [
        (row, column, count) for (row, column), count in zip(pairs.tolist(), counts.tolist(), strict=True)
    ]


def describe_users(train: Split, owned: list[Indices]) -> Details:
    shown = owned[:_MOST_USERS]
    owners = np.repeat(np.arange(len(shown)), [len(each) for each in shown])
    return {"users": len(owned), "holdings": _cells(owners, train.labels.numpy()[np.concatenate(shown)])}


def confusion(found: Predictions) -> Cells:
    return _cells(found.labels, found.predicted)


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
