"""A low-bit run's scores against the classifier that it starts from."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import bitmill
from bitmill.cli.main import app
from bitmill.config.yaml_text import to_yaml
from bitmill.data.cache import data_home
from bitmill.runs.correctness import read_correct
from bitmill.stats.clear_loss import is_clear_loss
from bitmill.training import source_answers
from support.experiments import TINY, folder_of, outcome, settings_of, small_recipe, train, write
from support.photos import pixels_of, write_photo_set

ROUNDED = {"name": "post-training", "bits": 8}
RUINED = {"name": "post-training", "layer_bits": {"*": 1}, "rounding": "nearest"}
MODEL = """
    from torch import nn

    def build(num_classes, flipped=False):
        middle = nn.Threshold(1e9, 0) if flipped else nn.ReLU()
        return nn.Sequential(nn.Flatten(), nn.Linear(64, 32), middle, nn.Linear(32, num_classes))
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(tmp_path_factory.mktemp("float"), optimizer={"name": "adam", "lr": 3e-3})


def after(source, recipe=ROUNDED, run=train, **more):
    return run(**{"init_from": source["run_dir"], "recipe": recipe, "epochs": 2} | more)


def assert_shows_score_of(source, summary):
    assert summary["best"]["val/source_top1"] == source["best"]["val/top1"]
    assert summary["metrics"]["test/source_top1"] == source["metrics"]["test/top1"]


def has_source(summary):
    return any("source" in name or "agreement" in name for name in summary["metrics"])


@pytest.mark.parametrize(
    ("recipe", "more"),
    [
        (RUINED, {"data": TINY["data"] | {"mean": [0.7], "std": [0.2]}}),
        (small_recipe("quantized") | {"bits": 2}, {"ema": 0.9}),
        ("binarized", {"data": TINY["data"] | {"val_size": 0}}),
    ],
    ids=["post-training", "quantized", "binarized"],
)
def test_the_figures_are_those_of_the_two_networks_on_the_runs_images(trained, recipe, more):
    source = train(**more) if recipe == "binarized" else trained
    summary = after(source, recipe, **more)
    data = settings_of(Path(summary["run_dir"], "experiment.yaml")).load_data()
    judged = "val_ema" if "ema" in more else "val"
    for prefix, split, line in ((judged, data.val, summary["best"]), ("test", data.test, summary["metrics"])):
        images = data.normalization(pixels_of(split))
        own, theirs = (bitmill.load(each["run_dir"]).network(images).argmax(1) for each in (summary, source))
        for name, other in (("source_top1", split.labels), ("agreement", own)):
            assert line[f"{prefix}/{name}"] == pytest.approx(100 * float((theirs == other).double().mean()))
    assert summary["metrics"]["test/agreement"] < 100
    assert all("val/agreement" in line for line in folder_of(summary).metrics())


def test_they_leave_the_run_alone_on_any_workers_and_after_a_resume(trained, pool, monkeypatch):
    settings = {"exchange": {"name": "ring", "users": 2}, "validation": {"batch_size": 16}}
    settings |= {"recipe": small_recipe("quantized")}

    def on_two(**settings):
        return pool.train(2, **settings)

    whole = after(trained, **settings)
    assert_shows_score_of(trained, whole)
    shutil.rmtree(data_home() / "cache")
    after(trained, run=on_two, out="broken", stop_after_steps=5, **settings)
    assert outcome(after(trained, run=on_two, out="broken", **settings)) == outcome(whole)
    monkeypatch.setattr("bitmill.training.loop.may_have_source", lambda *_: False)
    without = after(trained, out="without", **settings)
    assert not has_source(without)
    assert all(without[key] == whole[key] for key in ("id", "weights_sha256"))


def test_the_source_is_scored_once_for_its_weights_and_images(monkeypatch):
    built, build = [], source_answers.source_learner
    monkeypatch.setattr(source_answers, "source_learner", lambda *given: built.append(1) or build(*given))
    data = write_photo_set()
    first, second = (train(data=data, batch_size=8, epochs=1, seed=seed) for seed in (0, 1))
    after(first, data=data)
    after(first, ROUNDED | {"bits": 3}, data=data, seed=5)
    assert len(built) == 1
    for file in (data_home() / "cache").glob("*.classes"):
        file.write_bytes(b"\x02" + file.read_bytes()[1:])
    assert_shows_score_of(first, after(first, data=data, out="damaged"))
    after(second, data=data)
    after(first, data=data | {"std": [9]})
    Path("photos/test/a/0.jpg").unlink()
    assert after(first, data=data)["metrics"]["test/count"] == 5 and len(built) == 5


def test_a_source_is_scored_as_it_was_run(trained):
    """Its latent weights, or its weights in the new run's model, would score otherwise."""
    coarse = after(trained, RUINED)
    for place in (coarse["run_dir"], bitmill.export(coarse["run_dir"], "m.safetensors")["file"]):
        assert_shows_score_of(coarse, after({"run_dir": place}, small_recipe("quantized")))
    model = {"name": f"{write('net.py', MODEL)}:build"}
    own = train(model=model)
    assert_shows_score_of(own, after(own, model=model | {"flipped": True}))
    alone = bitmill.export(own["run_dir"], "plugin.safetensors")["file"]
    assert_shows_score_of(own, after({"run_dir": alone}, model=model))


def test_only_a_whole_classifier_before_a_low_bit_run_is_a_source(trained, pool):
    weights, recipe = bitmill.load(trained["run_dir"]).network.state_dict(), small_recipe("quantized")
    torch.save(weights, "whole.pt")
    assert "test/agreement" in after({"run_dir": "whole.pt"}, recipe)["metrics"]
    torch.save({key: each for key, each in weights.items() if "classifier" in key}, "head.pt")
    partial = pool.train(2, init_from="head.pt", init_partial=True, recipe=recipe, epochs=1)
    assert partial["status"] == "finished" and not has_source(partial)
    features = train(model="cnn", recipe=small_recipe("simsiam"), epochs=1)
    exported = bitmill.export(features["run_dir"], "features.safetensors")["file"]
    assert not has_source(after({"run_dir": exported}, recipe, model="cnn"))
    assert not has_source(after(trained, "supervised"))


def test_a_plug_ins_own_agreement_stays_its_own(trained):
    text = """
        from torch.nn.functional import cross_entropy

        class Own:
            def loss(self, network, images, labels):
                return cross_entropy(network(images), labels)

            def evaluate(self, network, images, labels):
                return {"agreement": 0.5}
    """
    last = after(trained, f"{write('own.py', text)}:Own", low_bit=small_recipe("quantized"))["metrics"]
    assert last["val/agreement"] == 0.5 and "val/source_top1" not in last


def test_post_training_that_loses_clearly_is_warned_of():
    trained = train(data=(data := TINY["data"] | {"val_size": 400}))
    assert after(trained, data=data)["warnings"] == []
    for split, name, more in (("val", "validation", {}), ("test", "test", {"validation": {"per_epoch": 0}})):
        summary = after(trained, RUINED, data=data, **more)
        own, theirs = (100 * read_correct(folder_of(each), split).mean() for each in (summary, trained))
        [warning] = summary["warnings"]
        assert f"{own:.1f}% on the {name} images, and the source {theirs:.1f}%. Try" in warning


@pytest.mark.parametrize(
    ("lost", "gained", "images", "group_size", "is_clear"),
    [
        (5, 0, 300, 1, True),
        (4, 0, 300, 1, False),
        (90, 0, 10_000, 1, False),
        (30, 20, 300, 1, False),
        (0, 50, 300, 1, False),
        (20, 0, 300, 10, False),
        (50, 0, 1000, 10, True),
        (100, 0, 300, 100, True),
        (2, 0, 6, 1, False),
    ],
)
def test_a_clear_loss_is_over_a_point_and_no_luck(lost, gained, images, group_size, is_clear):
    places = np.arange(images)
    groups = 7 * (places // group_size) if group_size > 1 else None
    assert is_clear_loss(places >= lost, places < images - gained, groups) == is_clear


def test_the_terminal_shows_them_for_a_run_and_a_sweep(trained):
    settings = TINY | {"init_from": trained["run_dir"], "recipe": ROUNDED}
    file = str(write("e.yaml", to_yaml(settings | {"sweep": {"space": {"recipe.bits": [8]}}})))
    val, test = f"{trained['best']['val/top1']:.2f}", f"{trained['metrics']['test/top1']:.2f}"
    run, sweep = (
        " ".join(CliRunner().invoke(app, [command, file, "--local"]).stdout.split())
        for command in ("run", "sweep")
    )
    assert f"val/source_top1 {val} {val} {test} val/agreement 100.00 100.00" in run
    assert "val/source_top1 val/agreement" in sweep and f"{val} 100.00" in sweep
