"""`bitmill init --model`."""

import shutil
from pathlib import Path

import pytest
import torch
from torch import nn
from typer.testing import CliRunner

import bitmill
from bitmill.cli.main import app
from bitmill.config.errors import InputError
from support.experiments import checkpoint, train, write
from support.onnx_files import Around, write_onnx
from support.photos import NO_LOADER, write_classes, write_photo_set

SHAPE = (1, 3, 16, 16)


def by_colour(order=(0, 1, 2), bias=(0, 0, 0)):
    """It answers with the strongest channel, which is right for the test photos."""
    last = nn.Linear(3, 3)
    last.load_state_dict({"weight": torch.eye(3)[list(order)], "bias": torch.tensor(bias)})
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), last)


def init(model, *overrides):
    return bitmill.init("photos", "my.yaml", [NO_LOADER, *overrides], model=model)


def scores(file="my.yaml", *overrides):
    return bitmill.run(file, ["threads=1", *overrides], local=True)["metrics"]


def test_an_onnx_file_gives_its_size_and_the_rest_is_said_to_be_assumed():
    for split, count in (("train", 1), ("val", 2), ("test", 2)):
        write_classes(f"project/photos/{split}", count=count)
    write_onnx(by_colour(), "project/mine.onnx", SHAPE)
    arguments = ["init", "project/photos", NO_LOADER, "--model", "project/mine.onnx", "-o", "project/my.yaml"]
    shown = CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
    text = Path("project/my.yaml").read_text()
    for part in ("6 of 6 validation", "0.485", "data.crop_pct", "'a', 'b', 'c'", "which photos the model"):
        assert part in " ".join(shown.split()) and part in " ".join(text.replace("#", "").split())
    assert "image_size: 16" in text and "epochs: 0" in text
    shutil.move("project", "moved")
    assert scores("moved/my.yaml")["test/top1"] == 100


def test_a_normalisation_that_does_clearly_better_is_taken():
    write_photo_set()
    keras = Around(by_colour(bias=(20, 0, 0)), before=lambda x: x.permute(0, 3, 1, 2))
    found = init(write_onnx(keras, shape=(1, 16, 16, 3)))
    assert found["settings"]["data"]["std"] == [0.00392157] and "0 to 255" in " ".join(found["remarks"])
    assert "0.485" not in " ".join(found["remarks"]) and scores()["test/top1"] == 100


def test_another_order_of_classes_and_photos_that_may_be_known_are_pointed_out():
    write_classes("photos", count=12)
    remarks = " ".join(init(write_onnx(by_colour((1, 2, 0)), shape=SHAPE))["remarks"])
    assert "output 0 is 'b', 1 is 'c', 2 is 'a'" in remarks and "data.test" in remarks


@pytest.mark.parametrize("kind", ["run", "m.safetensors", "m.onnx"])
def test_bitmills_own_model_tells_everything(kind):
    write_classes("photos", count=12)
    data = {"name": "folder", "root": "photos", "image_size": 12, "val_resize": 17, "loader_workers": 0}
    data |= {"interpolation": "bicubic", "val_size": 9}
    source = train(data=data, model="cnn", epochs=1, batch_size=4, group_norm=2)
    found = init(source["run_dir"] if kind == "run" else bitmill.export(source["run_dir"], kind)["file"])
    assert "assumed" not in " ".join(found["remarks"])
    scored = bitmill.run("my.yaml", ["threads=1"], local=True)
    assert checkpoint(scored)["data"] == checkpoint(source)["data"]
    assert scored["metrics"]["test/loss"] == pytest.approx(source["metrics"]["test/loss"], abs=1e-4)


def test_a_state_dict_needs_its_architecture():
    write_photo_set()
    torch.save(by_colour().state_dict(), "mine.pt")
    with pytest.raises(InputError, match="not their architecture"):
        init("mine.pt")
    with pytest.raises(InputError, match="has nothing for this model"):
        init("mine.pt", "model=cnn", "data.image_size=16")
    assert not Path("my.yaml").exists()
    code = "nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, num_classes))"
    write("net.py", f"from torch import nn\ndef build(num_classes): return {code}")
    found = init("mine.pt", "model=net.py:build")
    assert "224 pixels" in " ".join(found["remarks"])
    assert (found["settings"]["model"], found["settings"]["init_from"]) == ("net.py:build", "mine.pt")
    assert scores()["test/top1"] == 100
