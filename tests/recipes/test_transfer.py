"""From pre-training to a classifier."""

import json
from collections import OrderedDict
from pathlib import Path

import pytest
import torch
import torchvision
from PIL import Image
from torch import nn
from typer.testing import CliRunner

import bitmill
from bitmill import InputError
from bitmill.cli.main import app
from bitmill.config.yaml_text import to_yaml
from bitmill.optim.optimizers import Lars
from bitmill.recipes import linear_probe
from bitmill.weights.learners import build_learner
from bitmill.weights.reader import read_starting_weights
from support.experiments import (
    TINY,
    assert_close,
    checkpoint,
    folder_of,
    outcome,
    settings_of,
    small_recipe,
    train,
    write,
)
from support.photos import write_classes

PRETRAINING = {"name": "pre", "recipe": small_recipe("simsiam"), "model": "cnn", "epochs": 1}
SYNTHETIC = {"name": "synthetic", "image_size": 32, "size": 50, "classes": 5}


@pytest.fixture(scope="module")
def before(tmp_path_factory):
    return train(tmp_path_factory.mktemp("pre"), **PRETRAINING)


def backbone(summary, which="last"):
    weights = checkpoint(summary, which)["weights"]
    return {key: each for key, each in weights.items() if key.startswith("network.features")}


@pytest.mark.parametrize(
    ("optimizer", "augment"), [("sgd", {"crop_padding": 1}), ({"name": "lars", "lr": 50.0}, {})]
)
def test_a_probe_learns_and_leaves_the_backbone_bit_identical(before, optimizer, augment):
    data = {"name": "digits", "augment": augment}
    probe = train(
        recipe="linear-probe", model="cnn", init_from=before["run_dir"], optimizer=optimizer, data=data
    )
    torch.testing.assert_close(backbone(probe), backbone(before, "best"), rtol=0, atol=0)
    assert probe["metrics"]["test/top1"] > 50
    assert probe["metrics"]["bytes/up"] == 4 * (256 * 10 + 10) * probe["steps"]
    assert bitmill.evaluate(probe["run_dir"])["test/top1"] == probe["metrics"]["test/top1"]
    bitmill.export(probe["run_dir"], "probe.safetensors")
    assert bitmill.evaluate("probe.safetensors")["test/top1"] == probe["metrics"]["test/top1"]


def test_cached_features_are_computed_once_and_change_nothing(monkeypatch, pool):
    images, features = [], linear_probe.FrozenClassifier.features
    monkeypatch.setattr(
        linear_probe.FrozenClassifier,
        "features",
        lambda self, some: images.append(len(some)) or features(self, some),
    )
    settings = {"recipe": "linear-probe", "model": "cnn", "exchange": {"name": "ring", "users": 2}}
    cached = train(**settings)
    assert sum(images) == 2 + 100 + 50  # The rehearsal, training and validation.
    assert outcome(pool.train(2, out="two", **settings)) == outcome(cached)
    monkeypatch.setattr(linear_probe, "_MOST_CACHED_VALUES", 0)
    assert_close(train(out="uncached", **settings), cached)


def test_lars_follows_its_formula():
    weight, zero = nn.Parameter(torch.tensor([3.0, 4.0])), nn.Parameter(torch.zeros(1))
    optimizer = Lars(lr=2.0).create([{"params": [weight, zero], "weight_decay": 0.0}])
    weight.grad, zero.grad = torch.tensor([0.0, 10.0]), torch.ones(1)
    optimizer.step()
    assert [*weight.tolist(), zero.item()] == pytest.approx([3, 4 - 2 * 0.001 * 5, -2])


@pytest.mark.parametrize("recipe", ["supervised", "binarized", "quantized"])
def test_fine_tuning_starts_from_the_backbone_and_its_normalisation(before, recipe):
    settings = {"recipe": small_recipe(recipe), "model": "cnn", "optimizer": {"lr": 1e-20}}
    data = {"name": "digits", "train_fraction": 0.1}
    after = train(**settings, init_from=before["run_dir"], data=data)
    assert after["steps"] == 4 * (124 // 24)
    assert checkpoint(after)["data"]["mean"] == checkpoint(before)["data"]["mean"]
    assert (
        checkpoint(after)["data"]["mean"] != settings_of(TINY | {"data": data}).load_data().normalization.mean
    )
    key = "network.features.0.weight"
    torch.testing.assert_close(backbone(after)[key], backbone(before)[key])
    assert bitmill.run(after["run_dir"], local=True) == after


def published_checkpoint():
    """As the SimSiam and FPS scripts save one."""
    encoder = torchvision.models.resnet18(num_classes=64)
    hidden = [
        each for _ in range(2) for each in (nn.Linear(512, 512, bias=False), nn.BatchNorm1d(512), nn.ReLU())
    ]
    encoder.fc = nn.Sequential(*hidden, encoder.fc, nn.BatchNorm1d(64, affine=False))
    predictor = nn.Sequential(nn.Linear(64, 16, bias=False), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 64))
    model = nn.Sequential(OrderedDict(encoder=encoder, predictor=predictor))
    model(torch.randn(4, 3, 32, 32))
    state = {f"module.{key}": each for key, each in model.state_dict().items()}
    torch.save(
        {"epoch": 10, "arch": "resnet18", "state_dict": state, "optimizer": {}}, "checkpoint_0010.pth.tar"
    )
    return model.eval(), Path("checkpoint_0010.pth.tar")


def test_a_published_checkpoint_loads_with_or_without_its_heads(caplog):
    (theirs, file), images = published_checkpoint(), torch.randn(3, 3, 32, 32)

    def learner(recipe):
        settings = settings_of({"recipe": recipe, "data": SYNTHETIC, "model": "torchvision/resnet18"})
        return build_learner(settings, settings.load_data(), read_starting_weights(file)).eval()

    ours = learner({"name": "simsiam", "dim": 64})
    torch.testing.assert_close(ours.predictor(ours.projector(ours.network(images))), theirs(images))
    assert torch.equal(
        learner("linear-probe").network.layer4[1].bn2.weight, theirs.encoder.layer4[1].bn2.weight
    )
    assert not caplog.text
    learner({"name": "simsiam", "dim": 32})
    assert "start anew" in caplog.text

    named = {
        "model": "torchvision/resnet18",
        "data": SYNTHETIC | {"mean": 0.5, "std": 0.2},
        "recipe": "simsiam",
    }
    scores = bitmill.evaluate(file, named)
    assert "test/knn_top1" in scores and "test/spread" not in scores


def test_one_command_chains_pretraining_fine_tuning_and_export():
    write("pre.yaml", to_yaml(TINY | PRETRAINING))
    tuning = TINY | {"recipe": small_recipe("quantized"), "model": "cnn", "init_from": "pre.yaml"}
    write("tune.yaml", to_yaml(tuning))
    assert bitmill.check("tune.yaml")["id"] is None and not Path("runs").exists()
    result = CliRunner().invoke(app, ["run", "tune.yaml", "--local", "--json", "--export", "m.safetensors"])
    summary, before = json.loads(result.stdout), bitmill.run("pre.yaml", local=True)
    assert summary["export"]["bytes"] == Path("m.safetensors").stat().st_size == summary["model_bytes"]
    assert len(before["provenance"]["attempts"]) == 1
    assert summary["id"] == bitmill.check("tune.yaml", {"init_from": before["run_dir"]})["id"]

    variants = {"tuned": {}, "scratch": {"init_from": None}}
    swept = bitmill.sweep("tune.yaml", {"sweep.variants": variants}, out="swept", local=True)
    assert len({each["id"] for each in swept}) == 2 and summary["id"] in {each["id"] for each in swept}


@pytest.mark.parametrize(
    ("changes", "part"),
    [
        ({"init_from": "tune.yaml"}, "starting from itself"),
        ({"model": "fcn"}, "does not fit|has nothing for"),
    ],
)
def test_a_chain_that_cannot_work_is_refused_before_any_training(changes, part):
    write("pre.yaml", to_yaml(TINY | PRETRAINING | changes))
    with pytest.raises(InputError, match=part):
        bitmill.run(write("tune.yaml", to_yaml(TINY | {"model": "cnn", "init_from": "pre.yaml"})), local=True)
    assert not Path("runs").exists()


@pytest.mark.parametrize("recipe", ["supervised", "simsiam", "linear-probe"])
def test_a_preview_shows_the_first_training_images(recipe):
    bitmill.check(TINY | {"recipe": small_recipe(recipe)}, preview="a/p.png")
    sheet = Image.open("a/p.png")
    assert sheet.size == ((1072, 552) if recipe == "simsiam" else (1096, 552))
    if recipe != "simsiam":
        settings = settings_of(TINY)
        data = settings.data.load()
        first = data.train.images[settings.sampler(data).samples(0, 0)[0]]
        tile = sheet.crop((8, 8, 136, 136)).resize((8, 8), Image.Resampling.NEAREST).convert("L")
        assert tile.tobytes() == first.numpy().tobytes()
    with pytest.raises(InputError, match=r"\.png"):
        bitmill.check(TINY, preview="p.yaml")


@pytest.mark.parametrize("recipe", ["binarized", "quantized"])
def test_a_low_bit_network_is_not_probed_as_a_float_one(recipe):
    before = train(recipe=small_recipe(recipe), epochs=2, max_steps_per_epoch=1)
    with pytest.raises(InputError, match="low-bit"):
        train(recipe="linear-probe", init_from=before["run_dir"])


def test_a_run_repeats_what_is_doubtful_in_its_starting_weights():
    write_classes("photos", count=20)
    data = {"name": "folder", "root": "photos", "image_size": 16, "loader_workers": 0}
    before = train(**PRETRAINING, data=data | {"labels": False})
    folder_of(before).summary_file.write_text(json.dumps(before | {"warnings": ["It collapsed."]}))
    first, second = train(model="cnn", epochs=1, data=data, init_from=before["run_dir"])["notices"]
    assert "teacher have not met" in first and "It collapsed." in second
