"""No score rests on images that a run's starting weights or teacher were trained on."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from safetensors.torch import save_file

import bitmill
from bitmill.config.errors import InputError
from bitmill.config.sources import read_source
from bitmill.planning.planner import Planner
from bitmill.runs.image_record import RECORD_FILE
from support.experiments import TINY, checkpoint, train
from support.photos import save
from support.scenes import halved, left_out, scene, seeds_of, with_grain, write_scenes

FOLDER = {"name": "folder", "root": "photos", "image_size": 8, "loader_workers": 0}
PHOTOS = {"data": FOLDER, "batch_size": 8, "epochs": 1}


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


def foreign_weights(run, file="foreign.pt"):
    weights = {key.removeprefix("network."): each for key, each in checkpoint(run)["weights"].items()}
    (torch.save if file.endswith(".pt") else save_file)(weights, file)
    return file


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
    second = train(**PHOTOS | {"init_from": foreign_weights(first, "in-another-order.safetensors")})
    assert "its validation and test scores are too high" in second["notices"][0]
    assert loaded(teacher=second["run_dir"]).may_be_seen == ("val", "test")


def test_an_export_finds_its_runs_record_or_says_that_it_has_none(monkeypatch):
    write_scenes("photos", range(40))
    bitmill.export(train(out="elsewhere", **PHOTOS)["run_dir"], "model.safetensors")
    write_scenes("photos", [40])
    assert bitmill.evaluate("model.safetensors", ["data.root=photos"])["test/count"] == 4 + 1
    monkeypatch.setenv("BITMILL_DATA", str(Path("another-machine").absolute()))
    [notice] = bitmill.evaluate("model.safetensors", ["data.root=photos"])["notices"]
    assert "Nothing records which images" in notice


def test_a_record_knows_copies_of_pictures_with_lookalikes_but_not_a_cameras_new_shots():
    def page(number):
        image = scene(0)
        ImageDraw.Draw(image).text((4 + 9 * (number % 8), 4 + 11 * (number // 8)), "x", "black")
        return image

    for number in range(40):
        save(f"photos/{'ab'[number % 2]}/{number}.png", page(number))
        save(f"copies/{'ab'[number % 2]}/{number}.bmp", page(number))
        for folder, seed in (("shots", number), ("new", 100 + number)):
            save(
                f"{folder}/{'ab'[number % 2]}/{number}.png", with_grain(scene(0), np.random.default_rng(seed))
            )
    assert bitmill.evaluate(train(**PHOTOS)["run_dir"], ["data.root=copies"])["test/count"] == 4
    shots = train(**PHOTOS | {"data": PHOTOS["data"] | {"root": "shots"}})
    assert bitmill.evaluate(shots["run_dir"], ["data.root=new"])["test/count"] == 40


def test_new_photos_of_training_patients_are_left_out_however_the_column_is_spelled():
    for root, header, count in (("photos", "patient_id", 60), ("later", "PatientID", 24)):
        rows = [f"{row}.png,{row % 30},{'ab'[row % 2]}" for row in range(count)]
        for row in range(count):
            save(f"{root}/{row}.png", scene(count + row * 100, (24, 18)))
        Path(root, "labels.csv").write_text("\n".join([f"file,{header},label", *rows]))
    tested = {int(Path(file).stem) % 30 for file in loaded().test.files} & {*range(24)}
    scores = bitmill.evaluate(train(**PHOTOS)["run_dir"], ["data.root=later"])
    assert left_out(scores) == {("test", "group_met_before"): 24 - len(tested)}


def test_a_test_split_that_validated_the_start_is_named():
    write_scenes("photos/train", range(20))
    write_scenes("photos/val", range(20, 26))
    first = train(**PHOTOS | {"data": PHOTOS["data"] | {"train_size": 16}})
    data = loaded(init_from=first["run_dir"], data=PHOTOS["data"] | {"val_size": 2})
    assert "validated on these test images" in data.notices[-1]


def test_an_export_without_its_run_is_doubted_after_a_class_is_added(first):
    bitmill.export(first["run_dir"], "model.safetensors")
    shutil.rmtree("runs")
    for seed in range(50, 60):
        save(f"photos/c/{seed}.png", scene(seed))
    assert loaded(init_from="model.safetensors").may_be_seen == ("val", "test")


def test_another_programs_weights_are_not_scored_on_copies_of_the_training_split(first):
    for split in ("train", "test"):
        write_scenes(f"other/{split}", range(4))
    settings = {"model": "fcn", "data": PHOTOS["data"] | {"root": "other", "mean": [0.5], "std": [0.2]}}
    with pytest.raises(InputError, match="none of the 4 test images"):
        bitmill.evaluate(foreign_weights(first), settings)
