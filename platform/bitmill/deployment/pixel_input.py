"""`--input pixels`: which models can have their preparation in their file, and the check of it."""

import io
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from bitmill.config.errors import InputError
from bitmill.data.images import Framing, ImageData, Split
from bitmill.data.pictures.decode import Picture, Pixels, decode, deep_values
from bitmill.data.pictures.framing import decode_for, plain_view
from bitmill.inference.formats.format import Preparation
from bitmill.inference.formats.onnx_file import OnnxNetwork
from bitmill.runs.errors import ExportFailed
from bitmill.weights.trained import Trained

_SAMPLED_FILES = 16
_MOST_GREY_LEVELS = 4
"""A JPEG's decoder rounds as it shrinks, in colours of its own."""
_MOST_PIXELS = 200_000_000
"""Of all the photos that a file is tried on."""


def _some_files(split: Split) -> list[str]:
    return split.subset(np.arange(0, len(split), -(-len(split) // _SAMPLED_FILES))).files


def framing_of(run: Trained, images: Split | None) -> Framing:
    """It has a `value_range` whenever its images are known to have more than 8 bits."""
    if run.framing.value_range or images is None:
        return run.framing
    deep = next(filter(None, map(deep_values, _some_files(images))), None)
    return replace(run.framing, value_range=(0.0, deep[2])) if deep else run.framing


def _are_jpegs(images: Split | None) -> bool:
    """Most pictures that are large enough for it to matter are, unless the run's own say otherwise."""
    kinds = []
    for file in _some_files(images) if images else ():
        with suppress(OSError), Image.open(file) as image:
            kinds.append(image.format in ("JPEG", "MPO"))
    return 2 * sum(kinds) >= len(kinds)


def preparation_for(run: Trained, data: ImageData | None) -> Preparation:
    images = data.val if data else None
    framing = framing_of(run, images)
    for is_so, cause in (
        (run.experiment.recipe.output != "classes", "gives features, not the probabilities of classes"),
        (
            run.about["data"]["prepared"],
            "was trained on floats that a plug-in Dataset prepared in its own way",
        ),
        (framing.shape[0] not in (1, 3), f"takes {framing.shape[0]} channels, which RGB pixels cannot give"),
        (framing.value_range, "was trained on images of more than 8 bits, which uint8 pixels cannot hold"),
    ):
        if is_so:
            raise InputError(f"cannot be pixels: this model {cause}. Export it without --input.", "--input")
    return Preparation(framing, run.normalization, _are_jpegs(images))


def _awkward_pictures(preparation: Preparation) -> Iterator[bytes]:
    """A small strip, one of about the model's size, and one that a JPEG's decoder would halve."""
    side, random = preparation.framing.resize, np.random.RandomState(0)
    half = side // 2 + 1
    kind = (
        {"format": "JPEG", "quality": 95, "subsampling": 0} if preparation.is_for_jpegs else {"format": "BMP"}
    )
    for size in ((half, 6 * half), (side * 3 // 2, side + 1), (2 * side + 3, 2 * side + 8)):
        # No colour is so strong that a decoder would cut it off.
        coarse = Image.fromarray(random.randint(40, 216, (half, half, 3), np.uint8))
        coarse.resize(size, Image.Resampling.BILINEAR).save(stream := io.BytesIO(), **kind)
        yield stream.getvalue()


def _all_pixels(picture: Picture, framing: Framing) -> Pixels:
    """As an application would hand them over."""
    return decode(picture, 3, 2 * _MOST_PIXELS, background=framing.background)[0]


def _is_near(pixels: Tensor, expected: Tensor) -> bool:
    """But for the last row and column. Of an odd side, a JPEG's decoder mixes its padding into them."""
    return bool(((pixels - expected)[..., :-1, :-1].abs() <= _MOST_GREY_LEVELS).all())


def check_preparation(network: OnnxNetwork, preparation: Preparation) -> None:
    """The file must prepare a picture as `predict` does, and give its network's answer for that."""
    framing = preparation.framing
    for content in _awkward_pictures(preparation):
        view = plain_view(decode_for(io.BytesIO(content), framing)[0], framing)
        expected = torch.tensor(view).permute(2, 0, 1)[None]
        prepared = network.prepared(pixels := _all_pixels(io.BytesIO(content), framing))
        is_right = (
            prepared.shape == expected.shape
            and _is_near(preparation.normalization.undo(prepared), expected)
            and torch.allclose(network.probabilities(pixels), network(prepared)[0].softmax(0), atol=0.01)
        )
        if not is_right:
            raise ExportFailed("its file does not prepare pictures as bitmill does, so nothing was written.")


def agreement_on_photos(
    network: OnnxNetwork, framing: Framing, files: list[str], outputs: Tensor
) -> dict[str, int]:
    """`outputs` are the network's for those files, as bitmill prepares them."""
    agreeing, left = [], _MOST_PIXELS
    for place in np.random.RandomState(0).permutation(len(files)):  # They are sorted by class.
        pixels = _all_pixels(files[place], framing)
        agreeing.append(bool(network.probabilities(pixels).argmax() == outputs[place].argmax()))
        if (left := left - pixels.size // 3) < 0:
            break
    return {"images": len(agreeing), "agreeing": sum(agreeing)}
