"""What training leaves for a run's page."""

import base64
import io
import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import bitmill
from bitmill.config.sources import read_source
from bitmill.data.loader import make_batch
from bitmill.experiment.reading import read_experiment
from bitmill.report.dashboard.live import Live
from bitmill.runs.details_file import read_details
from support.experiments import train, write
from support.photos import picture, save


def pictures(summary):
    return Live(Path(summary["run_dir"])).run(".")["pictures"]


def test_they_are_of_the_exported_weights_on_validation_also_after_a_resume():
    settings = {
        "model": "mlp-200-200",
        "recipe": {"name": "quantized", "bits": 2},
        "epochs": 2,
        "optimizer": {"lr": 1e-12},
    }
    summary = train(**settings)
    found, model = pictures(summary), bitmill.load(summary["run_dir"])
    assert summary["best"]["epoch"] == 1
    sizes = {each["name"]: each for each in found["layers"]}
    weights = {name: each.weight.numel() for name, each in model.network.named_modules() if name in sizes}
    assert [(name, each["weights"]) for name, each in sizes.items()] == list(weights.items())
    assert any(each["bits"] == 2 and each["bytes"] == each["weights"] // 4 + 4 for each in sizes.values())
    assert found["other_bytes"] + sum(each["bytes"] for each in sizes.values()) == summary["model_bytes"]

    data = read_experiment(read_source(summary["run_dir"]))[0].load_data()
    batch = make_batch(data.val, np.arange(len(data.val)))
    with torch.no_grad():
        probabilities, predicted = model.network(data.normalization(batch.images)).softmax(1).max(1)
    expected = np.zeros((10, 10), int)
    np.add.at(expected, (batch.labels, predicted), 1)
    assert found["confusion"]["counts"] == expected.tolist()
    worst = probabilities[predicted != batch.labels].sort(descending=True).values[:12]
    assert [each["probability"] for each in found["mistakes"]] == pytest.approx(worst.tolist(), abs=1e-5)
    first = found["mistakes"][0]
    thumbnail = Image.open(io.BytesIO(base64.b64decode(first["thumbnail"].partition(",")[2])))
    assert np.array_equal(thumbnail, batch.images[first["image"], 0].to(torch.uint8))
    assert first["label"] == data.classes[batch.labels[first["image"]]]

    train(out="resumed", stop_after_epochs=1, **settings)
    assert pictures(train(out="resumed", **settings)) == found


def test_a_run_refers_to_its_photos_and_only_those_are_shown():
    for split, count in (("train", 8), ("val", 12), ("test", 2)):
        for number in range(count):
            # Each validation photo has the other class's colour.
            colour = (200, 40, 40) if (number % 2) == (split == "val") else (40, 40, 200)
            name = os.fsdecode(b"%d \xff.png" % number)
            save(f"photos/{split}/{'ab'[number % 2]}/{name}", picture(count + 20 * number, colour))
    data = {"name": "folder", "root": "photos", "image_size": 16}
    summary = train(data=data, recipe="logistic-probe", model="cnn")
    details = Path(summary["run_dir"], "details.json")
    assert "base64" not in details.read_text()
    files = [Path(each["file"]) for each in pictures(summary)["mistakes"]]
    for each, file in zip(pictures(summary)["mistakes"], files, strict=True):
        thumbnail = Image.open(io.BytesIO(base64.b64decode(each["thumbnail"].partition(",")[2])))
        assert np.array_equal(thumbnail, Image.open(file)) and each["label"] == file.parent.name

    for name in ("photos", "runs"):
        os.renames(name, f"moved/{name}")
    moved = pictures({"run_dir": Path("moved/runs/tiny", summary["id"])})["mistakes"]
    assert [each["file"] for each in moved if "thumbnail" in each] == [
        str(Path.cwd() / "moved" / each.relative_to(Path.cwd())) for each in files
    ]
    for name in ("photos", "runs"):
        os.renames(f"moved/{name}", name)

    files[0].unlink()
    files[1].write_bytes(files[1].read_bytes()[:-1] + b"!")
    written, private = json.loads(details.read_text()), save("private.png").absolute()
    os.mkfifo("pipe")
    written["mistakes"][2]["photo"] |= {"file": str(private), "bytes": private.stat().st_size}
    written["mistakes"][3]["photo"] |= {"file": "pipe", "bytes": 0}
    details.write_text(json.dumps(written))
    mistakes = pictures(summary)["mistakes"]
    assert [each["absence"] for each in mistakes[:4]] == ["The photo is gone"] + [
        "The photo has changed since"
    ] * 3
    assert ["thumbnail" in each for each in mistakes] == [False] * 4 + [True] * 8


def test_a_plug_ins_images_stay_out_of_the_run_folder():
    write(
        "mine.py",
        """
        import torch
        def build():
            return [(torch.full((1, 8, 8), number, dtype=torch.uint8), number % 3) for number in range(200)]
        """,
    )
    mistakes = pictures(train(data="mine.py:build", epochs=1))["mistakes"]
    assert mistakes and all(each["absence"] == f"Validation image {each['image']}" for each in mistakes)


def test_the_thumbnails_that_a_release_wrote_are_shown():
    runs = Path(__file__).parents[1] / "compatibility/format-2/runs"
    file = next(each for each in sorted(runs.glob("*/*/details.json")) if "base64" in each.read_text())
    written = [each["thumbnail"] for each in json.loads(file.read_text())["mistakes"]]
    assert [each["thumbnail"] for each in pictures({"run_dir": file.parent})["mistakes"]] == written


def test_users_holdings_add_up_and_a_damaged_file_costs_only_the_pictures():
    summary = train(epochs=1, exchange={"name": "federated", "users": 5, "partition": "shards"})
    counts = np.array(pictures(summary)["holdings"]["counts"])
    assert counts.shape == (10, 5) and (counts == 0).mean() > 0.5
    assert counts.sum() == summary["metrics"]["labels/training"]
    file = write(Path(summary["run_dir"], "details.json"), '{"layers": 3}')
    assert read_details(file) == {} and pictures(summary)["layers"] == []
