"""What trains, validates and tests, where photos have copies or groups."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import assume, given
from hypothesis import strategies as st

import bitmill
from bitmill.config.errors import InputError
from bitmill.data.photos.folder import Folder
from bitmill.data.splitting.division import Divider, Wish, plain_division
from bitmill.data.splitting.kinship import Kinship
from bitmill.data.splitting.sieve import Layout
from bitmill.runs.image_record import NOTHING, ImageRecord, marks_of
from support.experiments import folder_of, settings_of, train
from support.photos import load_folder, save, sizes_of, write_classes
from support.scenes import halved, left_out, scene, seeds_of, write_scenes

DATA = {"name": "folder", "root": "photos", "image_size": 8, "loader_workers": 0}


def test_a_pictures_versions_stay_on_one_side_and_are_scored_once():
    write_scenes("photos", range(40), versions=3)
    data = load_folder()
    trained, val, test = map(seeds_of, (data.train, data.val, data.test))
    assert sizes_of(data) == (96, 4, 4) and len({*trained, *val, *test}) == 32 + 4 + 4
    assert data.test.labels.tolist() == [0, 0, 1, 1] and data.test.groups is None
    assert left_out(data) == {("val", "repeat"): 8, ("test", "repeat"): 8}
    assert seeds_of(load_folder(image_size=64, copies="keep").test) == test


def write_own_splits():
    write_scenes("photos/train", range(12))
    write_scenes("photos/val", [20, 21, 22, 23])
    write_scenes("photos/test", [30, 31], versions=20)
    for split, seed in (("val", 0), ("test", 1), ("test", 2), ("test", 20)):
        save(f"photos/{split}/{'ab'[seed % 2]}/{seed}-small.png", halved(scene(seed)))
    write_scenes("photos/test", [32, 33])


def test_the_users_own_splits_lose_what_was_trained_or_validated_on_and_the_summary_says_so():
    write_own_splits()
    data = load_folder()
    assert seeds_of(data.val) == [20, 22, 21, 23] and seeds_of(data.test) == [30, 32, 31, 33]
    summary = train(data=DATA, batch_size=4, epochs=1)
    assert summary["metrics"]["test/count"] == 4
    assert left_out(summary) == {
        ("val", "copy_of_train"): 1,
        ("test", "copy_of_train"): 2,
        ("test", "copy_of_val"): 1,
        ("test", "repeat"): 38,
    }
    example = Path("photos/val/a/0-small.png").absolute()
    assert f"Left out 1 validation image ({example}): it is a copy of a training image." in summary["notices"]
    assert bitmill.check(summary["run_dir"])["notices"] == summary["notices"]
    for overrides in ([], ["data.root=photos"]):
        assert bitmill.evaluate(summary["run_dir"], overrides)["test/loss"] == pytest.approx(
            summary["metrics"]["test/loss"]
        )


def test_kept_copies_are_scored_as_given_and_named_and_count_once_in_intervals():
    write_own_splits()
    summary = train(data=DATA | {"copies": "keep"}, batch_size=4, epochs=1)
    scores = bitmill.evaluate(summary["run_dir"])
    assert summary["metrics"]["test/count"] == 45 == scores["test/count"] and scores["left_out"][0]["is_kept"]
    assert bitmill.evaluate(summary["run_dir"], ["data.copies=drop"])["test/count"] == 4
    assert sum("That inflates the score" in each for each in summary["notices"]) == 3
    assert load_folder(copies="keep").test.group_count == 7
    assert summary["id"] != bitmill.check(summary["run_dir"], ["data.copies=drop"])["id"]


@pytest.mark.parametrize("origin", ["train", "val"])
def test_a_test_split_of_copies_is_refused(origin):
    write_scenes("photos/train", range(12))
    write_scenes("photos/val", range(20, 32))
    shutil.copytree(f"photos/{origin}", "photos/test")
    write_scenes("photos/test", [40])
    with pytest.raises(InputError, match=r"only 1 of the 13 test images(.|\n)*a copy of a(.|\n)*copies=keep"):
        load_folder()


def test_copies_among_the_training_images_alone_change_nothing():
    write_scenes("photos/train", range(6), versions=2)
    write_scenes("photos/val", range(20, 24))
    data = load_folder()
    assert sizes_of(data) == (12, 4, 4) and "~" not in data.fingerprint and not data.left_out


def test_a_photo_in_two_classes_is_named_and_left_out():
    write_scenes("photos/train", range(6))
    write_scenes("photos/val", range(20, 24))
    save("photos/train/b/0-again.png", halved(scene(0)))
    data = load_folder()
    [found] = data.left_out
    assert sorted(seeds_of(data.train)) == [1, 2, 3, 4, 5] and (found.reason, found.images) == (
        "two_classes",
        2,
    )
    assert "a/0-0.jpg and " in found.sentence() and "b/0-again.png" in found.sentence()
    shutil.copytree("photos/train/a", "photos/train/b", dirs_exist_ok=True)
    with pytest.raises(
        InputError, match=r"every training image of 'a' is in another class too, such as .*jpg"
    ):
        load_folder()


def write_patients(rows):
    """A row is a patient, how many photos, and any more cells."""
    lines = []
    for patient, count, *more in rows:
        for _ in range(count):
            file = save(f"photos/{len(lines)}-{patient}.png", scene(len(lines), (24, 18)))
            lines.append(",".join([file.name, f"p{patient}", "ab"[patient % 2], *more]))
    header = "file,patient_id,label" + ",split" * bool(more)
    Path("photos/labels.csv").write_text("\n".join([header, *lines]))


def patients(split):
    return {Path(file).stem.partition("-")[2] for file in split.files}


def test_a_patient_stays_on_one_side_unasked_and_init_writes_that_down():
    write_patients((patient, 3) for patient in range(30))
    data = load_folder()
    assert sizes_of(data) == (72, 9, 9) and data.test.group_count == 3
    assert [len(patients(each)) for each in (data.train, data.val, data.test)] == [24, 3, 3]
    assert load_folder(group_column=False).test.groups is None
    found = bitmill.init("photos", "my.yaml", scratch=True)
    assert yaml.safe_load(Path("my.yaml").read_text())["data"]["group_column"] == "patient_id"
    assert found["resolution"]["test"] == pytest.approx(48, abs=1)
    summary = train(data=DATA, batch_size=8, epochs=1)
    groups = yaml.safe_load(folder_of(summary).correct_file.read_text())["test"]["groups"]
    assert np.bincount(groups).tolist() == [3, 3, 3] and "are of 3 groups" in summary["notices"][0]


def test_a_patient_who_crosses_the_users_splits_is_left_out_of_the_later_one():
    rows = [(0, 2, "train"), (1, 2, "train"), (1, 1, "val"), (2, 2, "val"), (3, 2, "val"), (0, 1, "test")]
    write_patients([*rows, (2, 1, "test"), (4, 2, "test"), (5, 1, "test")])
    data = load_folder()
    assert (patients(data.val), patients(data.test)) == ({"2", "3"}, {"4", "5"})
    assert left_out(data) == dict.fromkeys(
        [("val", "group_in_train"), ("test", "group_in_train"), ("test", "group_in_val")], 1
    )


@pytest.mark.parametrize(
    ("header", "cells", "groups"),
    [
        ("patient_id,visit_no", lambda row: f"{row // 6},{row % 6}", 10),
        ("MRN,study_id", lambda row: f"{row // 6},{row % 5}", 10),
        ("lesion_id,study_id", lambda row: f"{row // 6},{row % 5}", 10),
        ("lesion_id,case_id", lambda row: f"{row // 2},{row // 6}", 10),
        ("patient_name,lesion_id", lambda row: f"{row // 6 if row < 36 else ''},{row // 3}", 6 + 8),
        ("eye_id,study_id", lambda row: f"{'LR'[row % 2]},{row // 30}", 60),
    ],
)
def test_the_groups_are_the_patients_and_no_numbering_within_them(header, cells, groups):
    rows = [f"{save(f'photos/{row}.png').name},{'ab'[row // 6 % 2]},{cells(row)}" for row in range(60)]
    Path("photos/labels.csv").write_text("\n".join([f"file,label,{header}", *rows]))
    marks = Folder(root=Path("photos").absolute(), image_size=8).read().train.marks
    assert len(set(Kinship(marks).families)) == groups


@pytest.mark.parametrize(("header", "flags"), [("is_training_image", "01"), ("test", "10")])
def test_a_column_of_flags_sets_the_test_images_apart(header, flags):
    rows = [f"{save(f'photos/{row}.png').name},{'ab'[row % 2]},{flags[row > 5]}" for row in range(26)]
    Path("photos/labels.csv").write_text("\n".join([f"file,label,{header}", *rows]))
    assert sizes_of(load_folder()) == (18, 2, 6)


def test_features_are_not_learned_from_unlabelled_photos_of_a_scored_patient():
    write_patients((patient, 3) for patient in range(20))
    lines = Path("photos/labels.csv").read_text().splitlines()
    lines[1::3] = [line[:-1] for line in lines[1::3]]
    Path("photos/labels.csv").write_text("\n".join(lines))
    shutil.copytree("photos", "flat", ignore=shutil.ignore_patterns("*.csv"))
    recipe = {"name": "simsiam", "knn_data": {"name": "folder", "root": "photos"}}
    data = settings_of({"data": DATA | {"root": "flat"}, "recipe": recipe, "model": "cnn"}).load_data()
    assert len(data.train) == 48 and not patients(data.train) & (patients(data.val) | patients(data.test))


def test_weights_keep_the_classes_that_they_have_whatever_their_names():
    for name in ("lemon", "Lemon", "no_label", "lime"):
        write_classes("photos", [name], count=4)
    source = Folder(root=Path("photos").absolute(), image_size=8)
    known = ("Lemon", "lemon", "lime", "no_label")
    assert source.with_classes(known).read().classes == known


def test_one_group_for_each_class_is_refused():
    write_patients([(0, 10), (1, 10)])
    with pytest.raises(InputError, match="every class needs a group to train on"):
        load_folder(group_column="patient_id")


def test_unlabelled_copies_of_scored_photos_are_not_trained_on():
    write_scenes("photos/train", range(6))
    write_scenes("photos/val", range(20, 24))
    for seed in (0, 20, 50):
        save(f"more/{seed}-small.png", halved(scene(seed)))
    data = load_folder(unlabelled=Path("more").absolute())
    assert seeds_of(data.pool)[6:] == [0, 50] and left_out(data) == {("unlabelled", "scored"): 1}


def test_features_are_not_learned_from_the_photos_that_score_them():
    write_scenes("photos", range(20))
    for seed in range(30):
        save(f"more/{seed}-small.png", halved(scene(seed)))
    recipe = {"name": "simsiam", "knn_data": {"name": "folder", "root": "photos"}}
    data = settings_of({"data": DATA | {"root": "more"}, "recipe": recipe, "model": "cnn"}).load_data()
    assert sorted(seeds_of(data.train) + seeds_of(data.val) + seeds_of(data.test)) == [*range(30)]
    assert left_out(data) == {("train", "scored"): 4}


def test_a_dataset_of_the_users_is_searched_for_copies_too():
    write_scenes("photos", range(20), versions=2)
    code = "from torchvision.datasets import ImageFolder\ndef build(root): return ImageFolder(root)"
    Path("mine.py").write_text(code)
    data = settings_of({"data": DATA | {"name": "mine.py:build"}, "model": "cnn"}).load_data()
    assert sizes_of(data) == (32, 2, 2) and left_out(data) == {("val", "repeat"): 2, ("test", "repeat"): 2}


def test_every_class_keeps_a_training_image():
    for seed in range(11):
        save(f"photos/{seed % 10}/{seed}.png", scene(seed, (24, 18)))
    data = load_folder()
    assert data.train.labels.tolist() == [*range(10)] and len(data.test) == 1 and data.validates_on_test
    Path("photos/0/10.png").unlink()
    with pytest.raises(InputError, match="every class needs a picture to train on"):
        load_folder()


@given(
    st.integers(0, 10**6),
    st.sampled_from([(), ("val",), ("test",), ("val", "test")]),
    st.sampled_from([None, 0, 8]),
    st.booleans(),
    st.sampled_from([0, 0.02, 0.3]),
)
def test_no_family_is_on_two_sides_and_a_run_from_this_one_gets_the_same_splits(
    seed, own, val_size, grouped, share
):
    assume(not (val_size and len(own) == 2))
    random, count = np.random.default_rng(seed), 200 + 60 * len(own)
    marks = marks_of(range(1, count + 1))
    is_copy = random.random(count) < share / 2
    marks["picture"][is_copy] = random.choice(marks["picture"][~is_copy], is_copy.sum())
    marks["group"] = grouped * (1 + (np.arange(count) + 1) // 3)
    labels = (marks["picture"] % 3).astype(np.int64)
    rows = dict(zip(("train", *own), np.split(np.arange(count), [200, 260][: len(own)]), strict=True))
    layout, wish = (
        Layout(rows, labels, tuple("abc"), Kinship(marks), lambda row: None, False),
        Wish(val_size, True),
    )
    before = ImageRecord(marks[:200][random.random(200) < share])
    plain = plain_division(layout, wish)
    try:
        found = Divider(layout, wish, plain, before, keeps=False).division()
    except InputError:
        assert grouped and share == 0.3  # Nearly all are then related.
        return
    scored = [each for each in (found.val, found.test) if each is not None]
    families = [set(layout.kinship.families[each]) for each in (found.train, *scored)]
    assert sum(map(len, families)) == len(set().union(*families)) and set(labels[found.train]) == {0, 1, 2}
    assert not np.isin(marks["picture"][np.concatenate(scored)], before.trained["picture"]).any()
    assert not any(layout.kinship.are_repeats(each).any() for each in scored)
    if not (grouped or share):
        assert found.digest() == plain.digest()
    picked = NOTHING.picked if found.val is None else marks[found.val]
    after = before | ImageRecord(marks[found.train], picked)
    assert Divider(layout, wish, plain, after, keeps=False).division().digest() == found.digest()
