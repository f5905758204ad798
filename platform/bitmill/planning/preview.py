"""A picture of what the model will see."""

import math
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from bitmill.config.errors import InputError
from bitmill.data import keyed
from bitmill.data.loader import make_batch
from bitmill.runs.files import replacing
from bitmill.training.replicas.replica import Replica

_COLUMNS, _ROWS = 8, 4
_TILE_SIDE = 128
_GAP, _PAIR_GAP = 8, 2


def write_preview(replica: Replica, file: Path) -> None:
    """The run's first training images, as the model gets them. The two views of a pair touch."""
    learner, data = replica.learner, replica.data
    key = keyed.derive("augment", replica.experiment.seed, 0)
    sampling, views = learner.sampling(key), list[Tensor]()
    for samples in replica.first_samples():
        batch = make_batch(learner.training_split, learner.draw(samples, key), sampling)
        views.append(learner.views(learner.inputs(batch, key)))
        if sum(map(len, views)) >= (wanted := _COLUMNS * _ROWS // views[0].shape[1]):
            break
    inputs = torch.cat(views)[:wanted]
    if data.train.is_prepared:  # Their scale is the plug-in's own.
        pixels = 255 * (inputs - inputs.min()) / (inputs.max() - inputs.min()).clamp(min=1e-12)
    else:
        pixels = data.normalization.undo(inputs)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with replacing(file) as stream:
            _sheet(pixels).save(stream, "png", optimize=True)
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror}.", "--preview") from None


def _sheet(pixels: Tensor) -> Image.Image:
    """`pixels` are (samples, views, channels, height, width)."""
    samples, views, channels, height, width = pixels.shape
    scale = _TILE_SIDE / max(height, width)
    scale = math.floor(scale) or scale  # Small images keep their pixels square and sharp.
    tile = max(1, round(width * scale)), max(1, round(height * scale))
    cell, across = (views * (tile[0] + _PAIR_GAP) - _PAIR_GAP + _GAP, tile[1] + _GAP), _COLUMNS // views
    sheet = Image.new("RGB", (across * cell[0] + _GAP, math.ceil(samples / across) * cell[1] + _GAP), "white")
    rgb = pixels if channels == 3 else pixels.mean(2, keepdim=True).expand(-1, -1, 3, -1, -1)
    arrays = rgb.round().clamp(0, 255).byte().permute(0, 1, 3, 4, 2).numpy()
    for sample, view in np.ndindex(samples, views):
        filter_ = Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.LANCZOS
        left = _GAP + sample % across * cell[0] + view * (tile[0] + _PAIR_GAP)
        sheet.paste(
            Image.fromarray(arrays[sample, view]).resize(tile, filter_),
            (left, _GAP + sample // across * cell[1]),
        )
    return sheet
