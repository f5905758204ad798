"""Photos without labels that only a final test sees."""

import logging
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import bitmill
from bitmill import ImagesChanged, InputError
from bitmill.data.arrays.synthetic import Synthetic
from bitmill.data.photos.folder import Folder
from bitmill.data.photos.unlabelled_test import read_unlabelled_test
from bitmill.data.pictures import inspection
from bitmill.runs.image_record import NOTHING
from support.experiments import train
from support.photos import pixels_of, save
from support.scenes import halved, left_out, scene, seeds_of, write_scenes


def source_of(folder="new", root="photos", **settings):
    places = {key: each for key, each in settings.items() if key in ("train", "unlabelled")}
    places |= {"root": root, "unlabelled_test": folder}
    places = {key: each and Path(each).absolute() for key, each in places.items()}
    return Folder(**{"image_size": 16} | settings | places)


def read(folder="new", seen=NOTHING, **settings):
    source = source_of(folder, **settings)
    return read_unlabelled_test(source, source.load(seen))


def write_flat(folder, seeds):
    for seed in seeds:
        save(f"{folder}/{seed}.jpg", scene(seed), quality=95)


def seeds_in(photos):
    return [int(Path(path).stem) for path in photos.paths]


def reasons_of(photos):
    assert {each.split for each in photos.left_out} <= {"unlabelled_test"}
    return {reason: count for (_, reason), count in left_out(photos).items()}


def write_splits():
    for split, seeds in (("train", range(8)), ("val", range(10, 14)), ("test", range(20, 24))):
        write_scenes(f"photos/{split}", seeds)


def test_a_source_without_the_folder_has_none():
    write_splits()
    assert read(None) is None
    assert read_unlabelled_test(Synthetic(), source_of(None).load()) is None


def test_copies_of_anything_known_are_left_out_and_counted_even_if_the_splits_keep_theirs():
    write_splits()
    write_flat("more", [30, 31])
    write_flat("new", range(40, 44))
    for seed in (0, 1, 10, 20, 30, 40):
        save(f"new/small/{seed}.png", halved(scene(seed)))
    shutil.copy("photos/train/a/2-0.jpg", "new/2.jpg")
    photos = read(unlabelled="more", copies="keep")
    assert seeds_in(photos) == [40, 41, 42, 43] and len(photos) == 4 and photos.groups is None
    assert photos.paths[0] == str(Path("new/40.jpg").absolute())
    assert photos.hashes[0] == inspection.content_hash(Path("new/40.jpg").read_bytes())
    counts = {"copy_of_train": 3, "copy_of_val": 1, "copy_of_test": 1, "copy_of_unlabelled": 1, "repeat": 1}
    assert reasons_of(photos) == counts
    assert photos.left_out[0].sentence().startswith("Left out 3 unlabelled test images (such as")


def test_what_the_starting_weights_met_elsewhere_is_left_out():
    write_splits()
    write_scenes("earlier", range(50, 70))
    earlier = source_of(None, "earlier").load()
    trained, picked, tested = (seeds_of(each)[0] for each in (earlier.train, earlier.val, earlier.test))
    for seed in (trained, picked, tested):
        save(f"new/{seed}.png", halved(scene(seed)))
    photos = read(seen=earlier.record)
    assert seeds_in(photos) == [tested] and reasons_of(photos) == {"trained_before": 1, "picked_before": 1}


@pytest.mark.parametrize(
    ("layout", "folder"),
    [
        ("classes", "photos/new"),
        ("classes", "photos/test"),
        ("classes", "photos/a/new"),
        ("classes", "more/new"),
        ("splits", "photos/new"),
        ("splits", "photos/train/new"),
        ("table", "photos/new"),
        ("table", "photos/a/new"),
    ],
)
def test_wherever_the_folder_lies_the_data_is_as_without_it(layout, folder, caplog):
    write_splits() if layout == "splits" else write_scenes("photos", range(20))
    if layout == "table":
        rows = (f"{each.name},{each.parent.name}\n" for each in sorted(Path("photos").glob("*/*")))
        Path("photos/labels.csv").write_text(f"path,label\n{''.join(rows)}")
    write_flat("more", [30, 31])
    settings = {"unlabelled": "more"} | ({"train": "photos/labels.csv"} if layout == "table" else {})
    before = source_of(None, **settings).load()
    write_flat(folder, [40, 41])
    save(f"{folder}/0-0.jpg", scene(42))  # As a labelled photo is called.
    with caplog.at_level(logging.WARNING):
        data = (source := source_of(folder, **settings)).load()
        assert len(read_unlabelled_test(source, data)) == 3
    assert (data.fingerprint, data.left_out, caplog.text) == (before.fingerprint, (), "")


def test_of_a_partly_labelled_folder_it_takes_the_rest_and_none_of_that_trains(caplog):
    write_flat("photos", range(26))
    rows = (f"{seed}.jpg,{'ab'[seed % 2] * (seed < 20)}\n" for seed in range(23))
    Path("labels.csv").write_text(f"path,label\n{''.join(rows)}")
    source = source_of("photos", None, train="labels.csv")
    with caplog.at_level(logging.WARNING):
        data = source.load()
    assert data.pool is None and not data.left_out and not caplog.text
    assert seeds_in(read_unlabelled_test(source, data)) == [*range(20, 26)]


@pytest.mark.parametrize("folder", ["more", "."])
def test_it_may_not_hold_the_unlabelled_training_photos(folder):
    with pytest.raises(InputError, match="which are trained on"):
        source_of(folder, unlabelled="more")


def test_a_run_and_its_file_are_the_same_with_the_key_and_need_no_such_folder():
    write_splits()
    data = {"name": "folder", "root": "photos", "image_size": 8, "loader_workers": 0}
    files, ids = [], []
    for name, more in (("plain", {}), ("keyed", {"unlabelled_test": "secret"})):
        summary = train(name=name, data=data | more, batch_size=4, epochs=1)
        bitmill.export(summary["run_dir"], file := Path(f"{name}.safetensors"))
        files.append(file.read_bytes())
        ids.append(summary["id"])
    assert ids[0] == ids[1] and files[0] == files[1]


@pytest.mark.parametrize(
    "settings",
    [{}, {"image_size": 9, "cache": True, "channels": 1}, {"view": "whole", "mean": (0.5,), "std": (0.2,)}],
)
def test_batches_are_prepared_as_the_test_images_are(settings):
    write_splits()
    for seed in range(40, 75):
        save(f"new/{'ab'[seed > 60]}/{seed}.jpg", scene(seed, (97 + seed, 75)))
    photos = read()
    data = source_of(None, test=Path("new").absolute(), **settings).load()
    batches = [*photos.batches(data)]
    assert [*map(len, batches)] == [32, 3]
    assert torch.equal(torch.cat(batches), data.normalization(pixels_of(data.test)))


def test_another_size_decodes_nothing_to_find_the_same_photos(monkeypatch):
    write_splits()
    write_flat("new", [40, 41])
    first, other = read(), source_of(image_size=24)
    data = other.load()
    monkeypatch.delattr(inspection, "decode_for")
    assert read_unlabelled_test(other, data).paths == first.paths


def test_a_photo_that_changes_afterwards_is_not_scored():
    write_splits()
    write_flat("new", [40, 41])
    photos, data = read(), source_of().load()
    save("new/41.jpg", scene(42))
    with pytest.raises(ImagesChanged, match=r"41\.jpg has changed"):
        [*photos.batches(data)]
    assert read().hashes[1] != photos.hashes[1]
    Path("new/40.jpg").unlink()
    with pytest.raises(ImagesChanged, match=r"40\.jpg can no longer be read"):
        [*photos.batches(data)]


def test_a_folder_that_gives_nothing_says_why():
    write_splits()
    with pytest.raises(InputError, match="unlabelled_test: there is no folder"):
        read()
    Path("new").mkdir()
    with pytest.raises(InputError, match="holds no images"):
        read()
    write_flat("new", [0, 1])
    with pytest.raises(InputError, match=r"(?s)none of the 2 photos.*copy of a training image"):
        read()
    write_flat("new", [40])
    Path("new/41.jpg").write_text("damaged")
    with pytest.raises(InputError, match=r"(?s)1 of 4 images.*41\.jpg.*skip_bad_images"):
        read()
    assert reasons_of(read(skip_bad_images=True)) == {"unreadable": 1, "copy_of_train": 2}


PATIENTS = {40: "p0", 41: "P5", 42: "p10", 43: "x", 44: "x", 45: "y", 46: ""}
"""Of new photos: a training, a validation and a test patient, two new ones, and none."""


def write_patients(by_folder):
    for split, seeds in (("train", range(8)), ("val", range(10, 14)), ("test", range(20, 24))):
        names = {seed: f"{f'p{seed // 2}/' * by_folder}{'ab'[seed % 2]}/{seed}.jpg" for seed in seeds}
        for seed, name in names.items():
            save(f"photos/{split}/{name}", scene(seed))
        if not by_folder:
            rows = (f"{split}/{name},{'ab'[seed % 2]},p{seed // 2}\n" for seed, name in names.items())
            Path(f"photos/{split}.csv").write_text(f"path,label,patient_id\n{''.join(rows)}")
    if by_folder:
        return {"group_folder": "outer"}
    return {split: Path(f"photos/{split}.csv").absolute() for split in ("train", "val", "test")}


@pytest.mark.parametrize("by_folder", [True, False])
def test_groups_that_train_or_validate_are_left_out_and_a_test_group_is_one_with_its_new_photos(by_folder):
    settings = write_patients(by_folder)
    write_flat("new", PATIENTS)
    with pytest.raises(InputError, match="new/GROUP/image" if by_folder else "in the column patient_id"):
        read(**settings)
    if by_folder:
        for seed, patient in PATIENTS.items():
            Path("new", patient).mkdir(exist_ok=True)
            Path(f"new/{seed}.jpg").rename(Path("new", patient, f"{seed}.jpg"))
    else:
        rows = (f"{patient};{seed}.jpg\n" for seed, patient in PATIENTS.items())
        Path("new/patients.csv").write_text(f"PatientID;file\n{''.join(rows)}")
    photos = read(**settings)
    assert seeds_in(photos) == [42, 43, 44, 45]
    assert reasons_of(photos) == {"group_in_train": 1, "group_in_val": 1, "no_group": 1}
    names = np.array(["p10", "p10", "p11", "p11", "p10", "x", "x", "y"])
    assert np.array_equal(photos.groups[:, None] == photos.groups, names[:, None] == names)


def test_held_out_groups_and_those_of_unlabelled_training_photos_are_told_apart():
    for seed in range(40):
        save(f"photos/p{seed // 2}/{'ab'[seed % 2]}/{seed}.jpg", scene(seed))
    write_flat("more/u", [50])
    for patient in range(20):
        write_flat(f"new/p{patient}", [100 + patient])
    write_flat("new/u", [51])
    source = source_of(group_folder="outer", unlabelled="more")
    photos = read_unlabelled_test(source, data := source.load())
    assert seeds_in(photos) == [100 + seed // 2 for seed in seeds_of(data.test)[::2]]
    assert reasons_of(photos) == {"group_in_train": 16, "group_in_val": 2, "group_in_unlabelled": 1}
    assert photos.groups[4:].tolist() == photos.groups[:4:2].tolist()


def test_a_photo_takes_no_group_from_its_namesake_and_may_take_one_from_the_labelled_images_table():
    write_flat("photos/new/deep", [40])
    save("photos/new/0.jpg", scene(41))
    patients = "path,patient_id\n" + "".join(f"{n}.jpg,{n // 2}\n" for n in range(24))
    Path("photos/patients.csv").write_text(patients)
    for seed in range(24):
        save(f"photos/{'ab'[seed % 2]}/{seed}.jpg", scene(seed))
    with pytest.raises(InputError, match="have no groups"):
        read("photos/new")
    Path("photos/patients.csv").write_text(f"{patients}40.jpg,99\n")
    photos = read("photos/new")
    assert seeds_in(photos) == [40] and reasons_of(photos) == {"no_group": 1}


def test_their_own_table_groups_them_although_the_labelled_images_have_no_groups():
    write_splits()
    write_flat("new/deep", range(40, 44))
    Path("new/who.csv").write_text("path,patient_id\n40.jpg,1\n41.jpg,1\n42.jpg,2\n43.jpg,3\n")
    photos = read()
    assert len(photos) == 4 and len(set(photos.groups)) == 4 + 3 and photos.groups[4] == photos.groups[5]
    assert read(group_column=False).groups is None


def test_suggest_picks_none_of_them():
    write_flat("photos", range(3))
    write_flat("photos/new", range(40, 43))
    settings = ["model=cnn", "data.image_size=16", "data.loader_workers=0", "data.unlabelled_test=photos/new"]
    found = bitmill.suggest("photos", 6, "to_label.csv", settings)
    assert sorted(Path(each).stem for each in found["picks"]) == ["0", "1", "2"]
    assert found["data"]["unlabelled_test"] == str(Path("photos/new").absolute())
