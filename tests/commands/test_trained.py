"""`eval`, `predict` and `load`."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

import bitmill
from bitmill.cli.main import app
from bitmill.weights.reader import read_starting_weights
from support.experiments import DROPOUT_NET, TRAINING_RECIPES, checkpoint, small_recipe, train, untimed, write
from support.photos import load_folder, pixels_of, write_classes, write_photo_set

FEW_IMAGES = {"name": "digits", "train_size": 24, "val_size": 10}


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def photo_run():
    return train(data=write_photo_set(), batch_size=8)


@pytest.mark.parametrize("recipe", TRAINING_RECIPES)
def test_eval_repeats_the_runs_own_scores(recipe):
    summary = train(recipe=small_recipe(recipe), model="cnn", exchange={"users": 2}, data=FEW_IMAGES)
    for split, line in (("test", summary["metrics"]), ("val", summary["best"])):
        scores = untimed(bitmill.evaluate(summary["run_dir"], ["threads=1"], split=split))
        scores = {key: each for key, each in scores.items() if not key.startswith("val/knn_top1_")}
        assert scores == {key: line[key] for key in scores}


def test_evals_latencies_say_that_they_are_a_batchs(photo_run):
    times = {name for name in bitmill.evaluate(photo_run["run_dir"]) if name.endswith("_ms")}
    assert times == {f"test/batch_latency_{each}_ms" for each in ("mean", "p95", "p99", "max")}


def test_a_checkpoint_is_scored_as_it_was_in_its_epoch():
    summary = train(recipe="binarized", model="cnn", checkpoints={"every_epochs": 1})
    scores = bitmill.evaluate(f"{summary['run_dir']}/checkpoints/epoch-0002.pt", split="val")
    second = json.loads(Path(summary["run_dir"], "metrics.jsonl").read_text().splitlines()[1])
    assert scores["val/loss"] == pytest.approx(second["val/loss"])


def test_other_data_is_labelled_by_class_name_and_scored_whole(photo_run):
    write_classes("new", "bc", count=5)
    result = command("eval", photo_run["run_dir"], "data.root=new", "--json")
    assert (json.loads(result.stdout)["test/top1"], json.loads(result.stdout)["test/count"]) == (100, 10)
    write_classes("new", "d")
    result = command("eval", photo_run["run_dir"], "data.root=new")
    assert (result.exit_code, "has the class 'd', and the model has not" in result.stderr) == (2, True)


def test_held_out_images_are_not_guessed_without_a_record_once_the_data_has_changed():
    write_classes("photos", count=10)
    summary = train(
        data={"name": "folder", "root": "photos", "image_size": 16, "loader_workers": 0}, batch_size=8
    )
    Path("photos/a/0.jpg").unlink(), Path(summary["run_dir"], "images.npz").unlink()
    with pytest.raises(bitmill.InputError, match="has changed since the run"):
        bitmill.evaluate(summary["run_dir"])


def test_predict_needs_only_the_checkpoint_and_prepares_images_as_validation_did(photo_run):
    data = load_folder()
    shutil.copy(f"{photo_run['run_dir']}/checkpoints/best.pt", "model.pt")
    Path("photos").rename("elsewhere"), shutil.rmtree("runs")
    files = sorted(Path("elsewhere/val").glob("*/*"))
    model = bitmill.load("model.pt")
    assert model.classes == ("a", "b", "c")
    assert torch.equal(
        model.prepare(files), load_folder("elsewhere").normalization(pixels_of(load_folder("elsewhere").val))
    )
    assert model.normalization == data.normalization

    answers = json.loads(command("predict", "model.pt", "elsewhere/val", "--json").stdout)
    assert [(each["image"], each["class"]) for each in answers] == [
        (str(each), each.parent.name) for each in files
    ]
    assert sum(each["probability"] for each in answers[0]["top"]) == pytest.approx(1)
    assert command("predict", "model.pt", files[0], "--top", 1).stdout.startswith(f"{files[0]}: a ")
    for bad in ("gone.jpg", write("text.jpg", "text")):
        result = command("predict", "model.pt", bad)
        assert (result.exit_code, str(bad) in result.stderr) == (2, True)


def test_another_programs_weights_need_their_model_and_data_named():
    summary = train(epochs=1)
    torch.save(checkpoint(summary, "best")["weights"], "plain.pt")
    with pytest.raises(bitmill.InputError, match="name its model and data"):
        bitmill.evaluate("plain.pt")
    with pytest.raises(bitmill.InputError, match="how its inputs were normalised"):
        bitmill.evaluate("plain.pt", ["model=fcn", "data=digits"])
    known = checkpoint(summary)["data"]
    named = ["model=fcn", "data=digits", f"data.mean={known['mean'][0]}", f"data.std={known['std'][0]}"]
    assert bitmill.evaluate("plain.pt", named)["test/top1"] == summary["metrics"]["test/top1"]
    with pytest.raises(bitmill.InputError, match="does not fit"):
        bitmill.evaluate("plain.pt", [*named, "data.image_size=16"])


def test_starting_weights_are_read_again_when_a_file_of_the_same_size_and_date_replaces_them():
    for value in (1.0, 2.0):
        torch.save({"weight": torch.tensor(value)}, "plain.pt")
        os.utime("plain.pt", ns=(0, 0))
        assert read_starting_weights(Path("plain.pt")).tensors["weight"] == value
        time.sleep(0.02)  # A file system's clock has coarse ticks.


def test_a_file_alone_never_runs_the_plugin_that_it_names():
    summary = train(model=f"{write('net.py', DROPOUT_NET)}:build", epochs=1)
    shutil.copy(f"{summary['run_dir']}/checkpoints/best.pt", "model.pt")
    with pytest.raises(bitmill.InputError, match="trained with a plug-in"):
        bitmill.load("model.pt")
    assert (
        bitmill.evaluate("model.pt", ["model=net.py:build"])["test/top1"] == summary["metrics"]["test/top1"]
    )
    Path("net.py").unlink()
    assert bitmill.evaluate(summary["run_dir"])["test/top1"] == summary["metrics"]["test/top1"]


def test_features_have_no_classes_to_predict():
    model = bitmill.load(train(recipe=small_recipe("simsiam"), epochs=1)["run_dir"])
    assert model.network(torch.zeros(3, 1, 8, 8)).shape == (3, 256)
    with pytest.raises(bitmill.InputError, match="features, not classes"):
        model.predict("any.jpg")


def test_another_root_replaces_named_splits_and_needs_only_the_scored_one():
    write_photo_set()
    data = {
        "name": "folder",
        "train": "photos/train",
        "val": "photos/val",
        "image_size": 16,
        "loader_workers": 0,
    }
    run_dir = train(data=data | {"val_size": 4, "train_size": 20}, batch_size=8)["run_dir"]
    write_classes("new/test", "ab", count=5)
    assert bitmill.evaluate(run_dir, ["data.root=new"])["test/count"] == 10
    write_classes("new/train"), write("new/train/a/bad.jpg", "")
    assert bitmill.evaluate(run_dir, ["data.root=new"])["test/count"] == 10
    Path("photos/train/a/0.jpg").unlink()
    assert bitmill.evaluate(run_dir, split="val")["val/count"] == 4


def test_training_images_are_scored_only_when_asked(photo_run, caplog):
    with pytest.raises(bitmill.InputError, match="none of the 24 test images can be scored"):
        bitmill.evaluate(photo_run["run_dir"], ["data.root=photos/train"])
    scores = bitmill.evaluate(photo_run["run_dir"], ["data.root=photos/train", "data.copies=keep"])
    assert scores["test/count"] == 24 and "That inflates the score" in caplog.text


def test_another_programs_weights_score_a_folder_without_splits_whole(photo_run):
    torch.save(checkpoint(photo_run, "best")["weights"], "plain.pt")
    data = {
        "name": "folder",
        "root": "photos/val",
        "image_size": 16,
        "loader_workers": 0,
        "mean": 0.4,
        "std": 0.3,
    }
    assert bitmill.evaluate("plain.pt", {"model": "fcn", "data": data})["test/count"] == 9


def test_an_override_is_applied_or_refused(photo_run):
    run_dir = photo_run["run_dir"]
    assert bitmill.evaluate(run_dir, ["data.std=9"])["test/loss"] > 2 * photo_run["metrics"]["test/loss"]
    assert bitmill.load(run_dir, ["data.std=9"]).normalization.std == (9,)
    for verb, override in (
        (bitmill.evaluate, "ema=0.9"),
        (bitmill.evaluate, "data.val_size=1"),
        (bitmill.load, "data.image_size=8"),
    ):
        with pytest.raises(bitmill.InputError, match="has no effect on trained weights"):
            verb(run_dir, [override])


def test_pixels_and_prepared_floats_are_never_mixed():
    write(
        "mine.py", "import torch\ndef build(): return [(torch.ones(3, 16, 16) * n, n % 3) for n in range(60)]"
    )
    floats_run = train(data={"name": "mine.py:build", "loader_workers": 0}, optimizer={"lr": 1e-9}, epochs=1)
    write_classes("numbered", "012")
    with pytest.raises(bitmill.InputError, match="gives pixels, and the model was trained on floats"):
        bitmill.evaluate(floats_run["run_dir"], ["data=folder", "data.root=numbered"])
