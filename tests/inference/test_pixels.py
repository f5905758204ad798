"""The preparation in a graph, against bitmill's own."""

import io
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

from bitmill.data.images import Framing, Normalization
from bitmill.deployment.pixel_input import check_preparation
from bitmill.inference.formats.format import Preparation
from bitmill.inference.formats.onnx_file import OnnxNetwork
from bitmill.inference.onnx_export.pixels import with_pixels
from bitmill.runs.errors import ExportFailed
from support.runtimes import as_predict_prepares, linear_model, scene

COLOUR, GREY = Normalization((0.485, 0.456, 0.406), (0.229, 0.224, 0.25)), Normalization((0.4,), (0.3,))
FRAMINGS = {
    "centre": (Framing((3, 16, 16), 19), COLOUR),
    "bicubic": (Framing((3, 16, 16), 21, "bicubic"), GREY),
    "whole": (Framing((3, 16, 16), 16, "bicubic", view="whole"), COLOUR),
    "grey": (Framing((1, 16, 16), 18), GREY),
    "oblong": (Framing((1, 12, 20), 12), GREY),
}
SIZES = [
    (1, 1),
    (5, 40),
    (16, 16),
    (19, 23),
    (20, 16),
    (31, 27),
    (201, 21),
    (45, 61),
    (38, 52),
    (90, 97),
    (333, 250),
]


def wrapped(preparation):
    return OnnxNetwork(Path("m.onnx"), with_pixels(linear_model(preparation.framing), preparation))


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
@pytest.mark.parametrize("name", FRAMINGS)
def test_a_picture_of_any_size_is_prepared_as_predict_does(name, kind):
    framing, normalization = FRAMINGS[name]
    network = wrapped(preparation := Preparation(framing, normalization, kind == "JPEG"))
    onnx.checker.check_model(with_pixels(linear_model(framing), preparation), full_check=True)
    for size in SIZES:
        scene(*size, cell=max(3, min(size) // 8)).save(file := io.BytesIO(), kind, quality=95, subsampling=0)
        pixels, expected = np.asarray(Image.open(file)), as_predict_prepares(file, framing, normalization)
        levels = (normalization.undo(network.prepared(pixels)) - normalization.undo(expected)).abs()
        assert levels.max() < (3.5 if kind == "JPEG" else 2.5) and levels.mean() < 0.7, size
        torch.testing.assert_close(
            network.probabilities(pixels), network(expected)[0].softmax(0), atol=0.01, rtol=0
        )


def test_the_network_within_is_the_one_that_was_wrapped():
    framing, normalization = FRAMINGS["centre"]
    inner, plain = (
        wrapped(Preparation(framing, normalization, True)),
        OnnxNetwork(Path("m"), linear_model(framing)),
    )
    images = torch.randn(5, 3, 16, 16)
    assert torch.equal(inner(images), plain(images)) and inner.image_shape(5) == (3, 16, 16)
    assert inner.takes_pixels and not plain.takes_pixels and inner.about == plain.about


@pytest.mark.parametrize(
    "other",
    [
        Preparation(Framing((3, 16, 16), 20), COLOUR, True),
        Preparation(Framing((3, 16, 16), 19, "bicubic"), COLOUR, True),
        Preparation(Framing((3, 16, 16), 19), GREY, True),
    ],
)
def test_the_check_finds_another_preparation(other):
    network = wrapped(own := Preparation(Framing((3, 16, 16), 19), COLOUR, True))
    check_preparation(network, own)
    with pytest.raises(ExportFailed, match="does not prepare pictures as bitmill does"):
        check_preparation(network, other)


@pytest.mark.parametrize("side", [96, 128])
def test_a_view_without_a_margin_passes_the_check(side):
    preparation = Preparation(Framing((3, side, side), side, "bicubic"), COLOUR, True)
    assert check_preparation(wrapped(preparation), preparation) is None
