"""The programs on a model card, run as they are written."""

import gzip
import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from bitmill.data.images import Framing, Normalization
from bitmill.deployment.card_snippets import Usage, in_browser, in_python
from bitmill.inference.formats.format import Preparation
from bitmill.inference.formats.onnx_file import OnnxNetwork
from bitmill.inference.onnx_export.pixels import with_pixels
from support.browser import browser, page  # noqa: F401
from support.runtimes import as_predict_prepares, linear_model, scene, web  # noqa: F401

CLASSES = ('"]; window.hacked = 1; //', "</script>`${hacked = 1}`\\", "Äpfel\n\u2028'''")
COLOUR, GREY = Normalization((0.485, 0.456, 0.406), (0.229, 0.224, 0.25)), Normalization((0.4,), (0.3,))
USAGES = [
    Usage('it\'s #1 "?".onnx', CLASSES, Framing((3, 16, 16), 19), COLOUR, True),
    Usage("grey.onnx.gz", CLASSES, Framing((1, 16, 16), 18, background="grey"), GREY, True),
    Usage("floats.onnx", CLASSES, Framing((3, 16, 16), 19, "bicubic"), COLOUR, False),
    Usage(
        "unpacked.onnx.gz", CLASSES, Framing((3, 16, 16), 16, view="whole", background="black"), GREY, False
    ),
    Usage("features.onnx", None, Framing((1, 12, 20), 12), GREY, False),
]


def write_photo():
    """It is turned by its EXIF tag, and partly transparent."""
    photo, exif = scene(31, 44).convert("RGBA"), Image.Exif()
    photo.paste((255, 0, 0, 0), (8, 14, 18, 24))
    exif[0x0112] = 6
    photo.save("photo.jpg", "PNG", exif=exif)


def write_model(usage):
    """Returns what `predict` would make of the photo."""
    content = plain = linear_model(usage.framing, CLASSES)
    if usage.takes_pixels:
        content = with_pixels(content, Preparation(usage.framing, usage.normalization, False))
    Path(usage.file_name).write_bytes(gzip.compress(content) if usage.is_gzipped else content)
    [outputs] = OnnxNetwork(Path(), plain)(
        as_predict_prepares("photo.jpg", usage.framing, usage.normalization)
    )
    return (outputs.softmax(0) if usage.classes else outputs).numpy()


def run_python(usage):
    Path("use.py").write_text(in_python(usage), encoding="utf-8")
    return runpy.run_path("use.py")["probabilities" if usage.classes else "features"]


@pytest.mark.parametrize("usage", USAGES, ids=lambda usage: usage.file_name)
def test_python_gives_predicts_answer(usage, capsys):
    write_photo()
    expected = write_model(usage)
    assert run_python(usage) == pytest.approx(expected, abs=0.005)
    assert not usage.classes or capsys.readouterr().out.startswith(CLASSES[expected.argmax()])


def test_python_reads_16_bits_and_large_jpegs_as_predict_does():
    usage = Usage("m.onnx", CLASSES, Framing((1, 16, 16), 18, value_range=(500.0, 4000.0)), GREY, False)
    for photo, kind in (
        (Image.fromarray(np.asarray(scene(31, 44))[..., 0].astype(np.uint16) * 20), "PNG"),
        (scene(91, 123), "JPEG"),
    ):
        photo.save("photo.jpg", kind)
        expected = write_model(usage)
        assert run_python(usage) == pytest.approx(expected, abs=0.005)


def test_a_browser_gives_predicts_answer(web):  # noqa: F811
    write_photo()
    for number, usage in enumerate(USAGES):
        expected, name = write_model(usage), "classify" if usage.classes else "features"
        call = f'{name}(await (await fetch("photo.jpg")).blob())'
        # As the parser of a page would read it.
        html = f'<script type="module">{in_browser(usage)}\nwindow.answer{number} = await {call};</script>'
        web.evaluate(
            "(html) => document.body.append(document.createRange().createContextualFragment(html))", html
        )
        answer = json.loads(web.wait_for_function(f"JSON.stringify(window.answer{number})").json_value())
        if usage.classes:
            best = {
                "name": CLASSES[expected.argmax()],
                "probability": pytest.approx(expected.max(), abs=0.005),
            }
            assert answer == best, usage.file_name
        else:
            assert list(answer.values()) == pytest.approx(expected, abs=0.01)
