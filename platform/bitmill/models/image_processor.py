"""What a transformers image processor does to a pixel's values.

It is measured, since each processor reads its settings in its own way, and ignores some of them.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from PIL import Image

from bitmill.config.errors import InputError

_COLOURS = ((0, 0, 0), (255, 0, 0), (0, 255, 0), (0, 0, 255), (51, 102, 204))
_BICUBIC = 3


@dataclass(frozen=True)
class Preparation:
    mean: list[float]
    """Of red, green and blue, as is `std`."""
    std: list[float]
    channels: list[int]
    """For red, green and blue, the model's input channel that gets it."""
    interpolation: str

    @classmethod
    def of(cls, processor: Any) -> Self:
        images = [Image.new("RGB", (64, 64), colour) for colour in _COLOURS]
        inputs = processor(images, return_tensors="np").get("pixel_values", np.zeros(0))
        unfit = InputError("has an image processor that does more than bitmill can repeat.", "model")
        if inputs.ndim != 4 or inputs.shape[1] != 3:
            raise unfit
        black, *primaries, mixed = inputs[:, :, inputs.shape[2] // 2, inputs.shape[3] // 2].astype(float)
        gains = np.array(primaries) - black
        channels = gains.argmax(1)
        if not np.allclose(black + np.array(_COLOURS[-1]) / 255 @ gains, mixed, atol=1e-3):
            raise unfit
        measured = np.stack([-black[channels], np.ones(3)]) / gains.max(1)
        # Where the written values are the true ones, they are taken to their last digit.
        written: list[Any] = [getattr(processor, key, None) for key in ("image_mean", "image_std")]
        known = ([written] if all(np.shape(each) == (3,) for each in written) else []) + [[[0.0], [1.0]]]
        mean, std = next(
            (each for each in known if np.allclose(each, measured, atol=1e-5)), measured.round(5).tolist()
        )
        is_bicubic = getattr(processor, "resample", None) == _BICUBIC
        return cls(list(mean), list(std), channels.tolist(), "bicubic" if is_bicubic else "bilinear")
