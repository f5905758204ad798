"""Files that the release 32fb2c1 wrote, by way of `write_format_2.py`, open whole."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import bitmill
from bitmill.config.sources import read_source
from bitmill.planning.planner import Planner
from bitmill.report.analysis.index import list_runs
from support.experiments import assert_close, folder_of
from support.photos import load_folder

RELEASED = Path(__file__).with_name("format-2")


@pytest.fixture(autouse=True)
def _released_files(_own_folder):
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)


def released(name):
    return list_runs(Path("runs", name))


def assert_scores_as(old, scores, split="test"):
    then = old["metrics"] if split == "test" else old["best"]
    assert scores[f"{split}/count"] == then[f"{split}/count"]
    assert scores[f"{split}/loss"] == pytest.approx(then[f"{split}/loss"], rel=1e-3)


def test_a_run_on_clean_photos_keeps_its_id_and_its_result():
    [old] = released("photos")
    assert bitmill.run("photos.yaml", local=True) == old
    new = bitmill.run("photos.yaml", local=True, out="anew")
    for key in ("scored_on", "model_bytes", "layers", "id"):
        assert new[key] == old[key]
    assert_scores_as(old, new["metrics"])


def test_post_training_gets_a_new_id_and_with_the_earlier_defaults_its_old_result():
    [old] = released("rounded")
    new = bitmill.run("rounded.yaml", ["recipe.rounding=nearest", "recipe.activation_bits=8"], local=True)
    for key in ("scored_on", "model_bytes", "layers"):
        assert new[key] == old[key]
    assert new["id"] != old["id"] and old in released("rounded")
    assert_scores_as(old, new["metrics"])


@pytest.mark.parametrize(
    ("name", "root", "split"),
    [("photos", "photos", "val"), ("copied", "copied", "test"), ("copied", "copied", "val")],
)
def test_a_photo_run_is_scored_on_the_images_that_it_held_out(name, root, split):
    [old] = released(name)
    assert_scores_as(old, bitmill.evaluate(old["run_dir"], [f"data.root={root}"], split=split), split)


def test_a_run_that_was_tested_on_copies_is_trained_again_and_its_old_score_is_doubted(caplog):
    [old] = released("copied")
    new = bitmill.run("copied.yaml", local=True)
    assert new["id"] != old["id"] and new["scored_on"] != old["scored_on"] and old in released("copied")
    bitmill.evaluate(old["run_dir"], ["data.root=copied"])
    assert "was scored on 3 copies of training images" in caplog.text


def test_a_run_from_an_old_one_avoids_its_training_images_after_the_folder_has_changed():
    [old] = released("photos")
    trained = {Path(file).name for file in load_folder(val_size=6).train.files}
    Path("photos/a/0.png").rename("photos/b/0.png")
    planner = Planner(read_source("photos.yaml", {"init_from": old["run_dir"]}), "runs")
    now = planner.data(planner.plan().experiment)
    assert len(now.test) == 3 and not trained & {Path(file).name for file in now.val.files + now.test.files}


def test_a_post_training_run_and_both_exports_score_as_they_did():
    [old] = released("rounded")
    assert_scores_as(old, bitmill.evaluate(old["run_dir"], ["data.root=photos"]))
    assert_scores_as(old, bitmill.evaluate("rounded.safetensors", ["data.root=photos", "model=net.py:build"]))
    assert_scores_as(old, bitmill.evaluate("rounded.onnx", ["data.root=photos"]))
    bitmill.export(old["run_dir"], "again.safetensors")
    then, now = (bitmill.load(f"{each}.safetensors", ["model=net.py:build"]) for each in ("rounded", "again"))
    torch.testing.assert_close(then.network.state_dict(), now.network.state_dict())


def test_a_stopped_federated_run_goes_on_from_its_round():
    [old] = released("federated")
    lines = folder_of(old).metrics()
    resumed = bitmill.run("federated.yaml", local=True)
    assert resumed["id"] == old["id"] and folder_of(resumed).metrics()[:1] == lines
    assert [each["first_step"] for each in resumed["provenance"]["attempts"]] == [0, 3]
    assert_close(resumed, bitmill.run("federated.yaml", local=True, out="whole"))


def test_a_finished_search_is_reported_and_repeats_only_its_post_training():
    old = json.loads(Path("runs/minimized/minimize.json").read_text())["result"]
    runs = {each["id"]: each["updated"] for each in released("minimized")}
    assert old["sentence"] in json.dumps(bitmill.compare("runs/minimized"), ensure_ascii=False)
    settings = json.loads(Path("minimized.yaml").read_text())
    settings["minimize"]["ladder"]["4 bits"]["recipe"] |= {"rounding": "nearest", "activation_bits": 8}
    Path("minimized.yaml").write_text(json.dumps(settings))
    again = bitmill.minimize("minimized.yaml", local=True)
    new = [each for each in released("minimized") if each["updated"] != runs.get(each["id"])]
    assert {each["settings"]["recipe"] for each in new} == {"post-training"}
    assert runs.keys().isdisjoint(each["id"] for each in new)
    for key in ("confirmed", "tested", "saving", "difference"):
        assert again[key] == old[key]
    assert again["confirmations"] == old["confirmations"] + 1
