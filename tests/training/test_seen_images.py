"""No score rests on images that a run's starting weights or teacher were trained on."""

import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image

import bitmill
from bitmill.config.errors import InputError
from bitmill.config.sources import read_source
from bitmill.planning.planner import Planner
from bitmill.runs.image_record import RECORD_FILE
from support.experiments import TINY, checkpoint, train
from support.photos import save
from support.scenes import halved, left_out, seeds_of, write_scenes

PHOTOS = {"data": {"name": "folder", "root": "photos", "image_size": 8}, "batch_size": 8, "epochs": 1}


def loaded(**settings):
    planner = Planner(read_source(TINY | PHOTOS | settings), "runs", local=True)
    return planner.data(planner.plan().experiment)


def scored(data):
    return sorted(seeds_of(data.val)), sorted(seeds_of(data.test))


def move_a_photo(data):
    file = Path(data.train.files[0])
    file.rename(file.parents[1] / "b" / file.name)


@pytest.fixture
def first():
    write_scenes("photos", range(40))
    return train(**PHOTOS)


@pytest.mark.parametrize(
    ("key", "ending"), [("init_from", None), ("teacher", "safetensors"), ("init_from", "pt")]
)
def test_after_a_photo_changes_class_a_run_from_the_first_is_scored_on_what_that_held_out(first, key, ending):
    weights, before = first["run_dir"], loaded()
    if ending == "pt":
        weights = shutil.copy(Path(weights, "checkpoints/best.pt"), "best.pt")
    elif ending:
        weights = bitmill.export(weights, f"first.{ending}")["file"]
    assert loaded(**{key: weights}).fingerprint == before.fingerprint
    move_a_photo(before)
    assert scored(loaded()) != scored(before) == scored(loaded(**{key: weights}))


def test_that_holds_down_a_chain_of_runs_and_for_eval(first):
    before = loaded()
    move_a_photo(before)
    second = train(**PHOTOS | {"init_from": first["run_dir"], "data": PHOTOS["data"] | {"train_size": 8}})
    assert "holds out only images that its starting weights" in second["notices"][0]
    assert scored(loaded(init_from=second["run_dir"])) == scored(before)
    for run in (first, second):
        assert bitmill.evaluate(run["run_dir"])["test/loss"] == pytest.approx(run["metrics"]["test/loss"])
    Path(before.test.files[0]).unlink()
    assert left_out(bitmill.evaluate(first["run_dir"])) == {("test", "gone"): 1}


def test_it_holds_when_the_whole_folder_was_shrunk_and_renamed(first):
    before = loaded()
    for file in list(Path("photos").rglob("*.jpg")):
        save(file.with_name(f"0{int(file.stem[:-2]):03}-small.png"), halved(Image.open(file)))
        file.unlink()
    assert scored(loaded()) != scored(before) == scored(loaded(init_from=first["run_dir"]))
    scores = bitmill.evaluate(first["run_dir"], ["data.root=photos"])
    assert scores["test/count"] == 4
    assert left_out(scores) == {("test", "trained_before"): 32, ("test", "picked_before"): 4}
    assert bitmill.evaluate(first["run_dir"], ["data.root=photos", "data.copies=keep"])["test/count"] == 40


def test_a_damaged_record_falls_back_on_the_checkpoints_own_sample(first):
    before = loaded()
    Path(first["run_dir"], RECORD_FILE).write_bytes(b"PK")
    move_a_photo(before)
    data = loaded(init_from=first["run_dir"])
    assert not {*seeds_of(before.train)} & {*seeds_of(data.val), *seeds_of(data.test)}


def test_an_own_test_split_loses_what_the_weights_met_elsewhere(first):
    trained = seeds_of(loaded().train)
    write_scenes("other/train", range(100, 120))
    write_scenes("other/test", [*trained[:3], 200, 201, 202, 203])
    data = loaded(teacher=first["run_dir"], data=PHOTOS["data"] | {"root": "other"})
    assert scored(data)[1] == [200, 201, 202, 203] and left_out(data) == {("test", "trained_before"): 3}


def test_weights_that_have_met_every_photo_are_refused(first):
    write_scenes("seen", seeds_of(loaded().train))
    with pytest.raises(InputError, match=r"have met all of the images that could be held out for test"):
        loaded(init_from=first["run_dir"], data=PHOTOS["data"] | {"root": "seen"})
    with pytest.raises(InputError, match=r"none of the 32 test images can be scored"):
        bitmill.evaluate(first["run_dir"], ["data.root=seen"])


@pytest.mark.parametrize("is_trained", [False, True])
def test_a_published_set_validates_on_what_the_start_held_out_and_keeps_its_test(is_trained):
    small = TINY | {"data": {"name": "digits", "val_size": 50}, "epochs": 1, "max_steps_per_epoch": 1}
    Path("first.yaml").write_text(str(small))
    start = bitmill.run("first.yaml", local=True)["run_dir"] if is_trained else "first.yaml"
    found = bitmill.check(small | {"data": "digits", "init_from": start})["data"]
    assert (found["train"], found["val"], found["test"]) == (1387, 50, 360)


def foreign_weights(run):
    weights = {key.removeprefix("network."): each for key, each in checkpoint(run)["weights"].items()}
    torch.save(weights, "foreign.pt")
    return "foreign.pt"


def test_another_programs_classifier_validates_on_part_of_the_users_test_split(first):
    shutil.rmtree("photos")
    write_scenes("photos/train", range(40))
    write_scenes("photos/test", range(100, 112))
    data = loaded(init_from=foreign_weights(first))
    val, test = scored(data)
    assert len(data.train) == 40 and len(val) == 4 and sorted(val + test) == [*range(100, 112)]
    second = train(**PHOTOS | {"init_from": "foreign.pt"})
    assert "4 images of the test split validate" in second["notices"][0]
    assert loaded(init_from=second["run_dir"]).fingerprint == data.fingerprint
    assert bitmill.evaluate(second["run_dir"], split="val")["val/loss"] == pytest.approx(
        second["best"]["val/loss"]
    )
    assert bitmill.evaluate(second["run_dir"], ["data.root=photos"])["test/count"] == 8


def test_without_such_a_split_its_scores_are_doubted(first):
    second = train(**PHOTOS | {"init_from": foreign_weights(first)})
    assert "its validation and test scores are too high" in second["notices"][0]
    assert loaded(teacher=second["run_dir"]).may_be_seen == ("val", "test")
