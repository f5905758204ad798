"""The content of a finished run's `details.json`."""

import base64
import io
import json
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from bitmill.data.images import Split
from bitmill.data.keyed import Indices
from bitmill.data.loader import make_batch
from bitmill.runs.details_file import Cells, Details, Layer, Mistake

_MOST_MISTAKES, _MOST_USERS = 12, 100
_THUMBNAIL_SIDE = 96


class Predictions(NamedTuple):
    """For each image of a split."""

    labels: Indices
    predicted: Indices
    probabilities: NDArray[np.float32]
    """Of the predicted class."""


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


def confident_mistakes(split: Split, found: Predictions) -> list[Mistake]:
    wrong = np.flatnonzero(found.labels != found.predicted)
    worst = wrong[np.argsort(-found.probabilities[wrong], kind="stable")[:_MOST_MISTAKES]]
    return [
        Mistake(
            image=place,
            label=int(found.labels[place]),
            predicted=int(found.predicted[place]),
            probability=float(found.probabilities[place]),
            thumbnail=_thumbnail(image, split.is_prepared),
        )
        for place, image in zip(
            worst.tolist(), make_batch(split, worst).images if len(worst) else (), strict=True
        )
    ]


def _thumbnail(image: Tensor, is_prepared: bool) -> str:
    pixels = image.float().permute(1, 2, 0).numpy()
    if is_prepared:  # The user's own floats have no known black and white.
        pixels = 255 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)
    pixels = pixels.clip(0, 255).astype(np.uint8)
    picture = Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[:, :, 0])
    picture.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    kind = "jpeg" if max(picture.size) > 32 else "png"  # JPEG's blocks would hide a tiny image.
    picture.save(content := io.BytesIO(), kind)
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
