"""What training leaves for a run's page."""

import base64
import io
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import bitmill
from bitmill.config.sources import read_source
from bitmill.data.loader import make_batch
from bitmill.report.live import Live
from bitmill.runs.details_file import read_details
from bitmill.training.experiment import read_experiment
from support.experiments import train, write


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


def test_users_holdings_add_up_and_a_damaged_file_costs_only_the_pictures():
    summary = train(epochs=1, exchange={"name": "federated", "users": 5, "partition": "shards"})
    counts = np.array(pictures(summary)["holdings"]["counts"])
    assert counts.shape == (10, 5) and (counts == 0).mean() > 0.5
    assert counts.sum() == summary["metrics"]["labels/training"]
    file = write(Path(summary["run_dir"], "details.json"), '{"layers": 3}')
    assert read_details(file) == {} and pictures(summary)["layers"] == []
