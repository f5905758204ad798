"""`epochs: 0` scores weights as they are."""

from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

import bitmill
from bitmill.cli.main import app
from bitmill.config.errors import InputError
from support.experiments import TINY, checkpoint, settings_of, train
from support.photos import write_classes, write_photo_set

OWN = {"model": "cnn", "epochs": 0}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return train(tmp_path_factory.mktemp("source"), model="cnn", epochs=2)


def state_dict_of(summary):
    weights = checkpoint(summary, "best")["weights"]
    torch.save({key.removeprefix("network."): each for key, each in weights.items()}, "theirs.pt")
    data = checkpoint(summary)["data"]
    return "theirs.pt", TINY["data"] | {"mean": data["mean"], "std": data["std"]}


@pytest.mark.parametrize("kind", ["run", "export", "state dict"])
def test_it_is_a_finished_run_with_the_same_weights_and_scores(source, kind):
    start, data = source["run_dir"], TINY["data"]
    if kind == "export":
        start = bitmill.export(start, "m.safetensors")["file"]
    elif kind == "state dict":
        start, data = state_dict_of(source)
    scored = train(**OWN, init_from=start, data=data)
    weights = checkpoint(scored, "best")["weights"]
    torch.testing.assert_close(weights, checkpoint(source, "best")["weights"], rtol=0, atol=0)
    assert scored["metrics"]["test/top1"] == source["metrics"]["test/top1"]
    assert "train/loss" not in scored["metrics"] and Path(scored["run_dir"], "correct.json").is_file()
    assert bitmill.evaluate(scored["run_dir"])["test/top1"] == source["metrics"]["test/top1"]
    assert bitmill.export(scored["run_dir"], "again.safetensors")["check"]["largest_difference"] == 0
    shown = CliRunner().invoke(app, ["run", scored["run_dir"], "--local"]).output
    assert "Finished without training" in shown and len([*Path("runs/tiny").iterdir()]) == 1


def test_training_settings_do_not_count(source, undrawn):
    start = {"init_from": source["run_dir"]}
    others = {
        "recipe": "fixmatch",
        "optimizer": "adam",
        "schedule": {"name": "cosine", "warmup_epochs": 3},
        "batch_size": 5000,
        "teacher": "absent",
        "workers": 2,
        "ema": 0.9,
        "data": TINY["data"] | {"label_budget": 20},
    }
    assert train(**OWN, **start, **others)["id"] == train(**OWN, **start)["id"]
    assert not settings_of(TINY | OWN).is_trained and settings_of(TINY).is_trained
    assert bitmill.check(TINY | OWN | start, local=True)["settings"]["epochs"] == 0
    assert train(**OWN | {"epochs": 1}, **start)["steps"] == 4
    assert bitmill.compare("runs")


def test_it_serves_as_a_start_and_a_teacher_before_it_has_run(source):
    Path("own.yaml").write_text(str(TINY | OWN | {"init_from": source["run_dir"]}))
    rounded = bitmill.run("own.yaml", {"recipe": "post-training", "init_from": "own.yaml"}, local=True)
    assert rounded["metrics"]["test/source_top1"] == source["metrics"]["test/top1"]
    changes = {"model": "fcn", "epochs": 1, "init_from": None, "teacher": "own.yaml"}
    assert bitmill.run("own.yaml", changes, local=True)["settings"]["teacher"]


def test_two_training_images_are_enough(source):
    few = TINY["data"] | {"train_size": 2}
    scored = train(**OWN, init_from=source["run_dir"], data=few)
    assert scored["metrics"]["test/top1"] == source["metrics"]["test/top1"]


def test_post_training_calibrates_on_unlabelled_photos_too():
    data = write_photo_set(count=1)
    start = train(data=data, model="cnn", epochs=1, batch_size=3)["run_dir"]
    write_classes("more", count=6)
    few, more = (
        train(**OWN, data=data | each, recipe="post-training", init_from=start)
        for each in ({}, {"unlabelled": "more"})
    )
    assert few["weights_sha256"] != more["weights_sha256"]


def test_what_is_no_whole_classifier_is_refused(source):
    file, data = state_dict_of(source)
    weights = torch.load(file)
    torch.save(dict([*weights.items()][:-2]), "headless.pt")
    rounded = train(model="cnn", recipe="post-training", init_from=source["run_dir"])["run_dir"]
    for settings, problem in [
        ({}, "there are none"),
        ({"init_from": "headless.pt", "data": data, "init_partial": True}, "does not fit 2"),
        ({"init_from": file}, "data.mean: is required"),
        ({"init_from": rounded}, "has low-bit layers"),
        ({"init_from": file, "recipe": "quantized"}, "use recipe: post-training"),
        ({"init_from": file, "recipe": "simsiam"}, "gives features"),
    ]:
        with pytest.raises(InputError, match=problem):
            train(**OWN, **settings)


@pytest.mark.ray
def test_it_runs_on_ray_and_in_a_sweep(source, address, undrawn):
    own = TINY | OWN | {"init_from": source["run_dir"]}
    assert bitmill.run(own, address=address)["metrics"]["test/top1"] == source["metrics"]["test/top1"]
    swept = bitmill.sweep(own | {"name": "swept", "sweep": {"space": {"epochs": [0, 1]}}}, address=address)
    assert sorted((each["status"], each["steps"]) for each in swept) == [("finished", 1), ("finished", 4)]
