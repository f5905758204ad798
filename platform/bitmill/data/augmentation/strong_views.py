"""FixMatch's strong view of an image: RandAugment, then a grey square.

The operations are Pillow's, at the ranges of USB (Wang et al., 2022).
"""

from typing import Annotated, Literal, get_args

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from bitmill.config.settings import Settings
from bitmill.data import keyed
from bitmill.data.augmentation import strong_kernels, strong_on_torch

Operation = Literal[
    "identity",
    "autocontrast",
    "equalize",
    "brightness",
    "colour",
    "contrast",
    "sharpness",
    "posterize",
    "solarize",
    "rotate",
    "shear-x",
    "shear-y",
    "translate-x",
    "translate-y",
]
OPERATIONS: tuple[Operation, ...] = get_args(Operation)
"""The kernels know an operation by its place here."""

# The amount that changes nothing, the least and the most.
_RANGES: dict[str, tuple[float, float, float]] = {
    **dict.fromkeys(("identity", "autocontrast", "equalize"), (0, 0, 0)),
    **dict.fromkeys(("brightness", "colour", "contrast", "sharpness"), (1, 0.05, 0.95)),
    "posterize": (8, 4, 8),  # Bits kept, rounded down.
    "solarize": (256, 0, 256),  # Pixels from this level up are inverted.
    "rotate": (0, -30, 30),  # Degrees, anticlockwise.
    **dict.fromkeys(("shear-x", "shear-y", "translate-x", "translate-y"), (0, -0.3, 0.3)),
}
_NEUTRAL, _LEAST, _MOST = np.array([_RANGES[name] for name in OPERATIONS]).T


class StrongViews(Settings):
    operations: Annotated[int, Field(ge=0, le=16)] = 3
    """How many operations each image gets. They are drawn with replacement, each at a random strength."""
    choices: Annotated[tuple[Operation, ...], Field(min_length=1)] = OPERATIONS
    """The operations to draw from."""
    strength: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Scales how far an operation may go from the identity. Autocontrast and equalize have no range."""
    cutout: Annotated[float, Field(ge=0, le=1)] = 0.5
    """The grey square's side is uniform up to this share of the image's shorter side."""

    def __call__(self, images: Tensor, samples: keyed.Indices, key: int) -> Tensor:
        """From pixels of 0 to 255, which are rounded if they are floats, to new ones in uint8."""
        if len(samples) != len(images):  # The kernels check no bounds.
            raise ValueError(f"{len(images)} images came with {len(samples)} sample numbers")
        if images.is_floating_point():
            images = images.detach().round().clamp_(0, 255)
        views = images.to(torch.uint8, memory_format=torch.contiguous_format, copy=True)
        changes = *self.steps(samples, key), self.squares(samples, key, *images.shape[2:])
        if views.is_cpu:
            strong_kernels.distort(views.numpy(), *map(np.ascontiguousarray, changes))
        else:
            strong_on_torch.distort(views, *changes)
        return views

    def steps(self, samples: keyed.Indices, key: int) -> tuple[keyed.Indices, NDArray[np.float64]]:
        """Places in `OPERATIONS` and their amounts, both shaped (samples, operations)."""
        draws = keyed.uniform(keyed.derive(key, "operations"), samples, 2 * self.operations).T
        allowed = np.array([OPERATIONS.index(name) for name in self.choices], np.int64)
        chosen = allowed[(draws[:, 0::2] * len(allowed)).astype(np.int64)]
        full = _LEAST[chosen] + (_MOST - _LEAST)[chosen] * draws[:, 1::2]
        return chosen, _NEUTRAL[chosen] + self.strength * (full - _NEUTRAL[chosen])

    def squares(self, samples: keyed.Indices, key: int, height: int, width: int) -> keyed.Indices:
        """Rows of top, left and side.

        As in USB, a square is pushed inside at the top and the left, but may overhang the other edges.
        """
        down, across, size = keyed.uniform(keyed.derive(key, "cutout"), samples, 3)
        side = size * self.cutout * min(height, width)
        square = np.stack([down * height - side / 2, across * width - side / 2, np.ceil(side)], axis=1)
        return square.clip(min=0).astype(np.int64)
