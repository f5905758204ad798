"""Data that says which patient, object or video each image shows."""

import json
import logging
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

import bitmill
from bitmill import InputError
from bitmill.data.photos.folder import Folder
from support.experiments import settings_of, write
from support.photos import NO_LOADER, save, write_classes

ROWS = [{"n": n, "who": f"p{n // 4}", "half": f"l{n // 2}", "label": "ab"[n % 2]} for n in range(24)]


def photos(pattern, rows=ROWS):
    for row in rows:
        save(Path("photos", pattern.format(**row)))


def table(file, header, line, rows=ROWS):
    return write(
        Path("photos", file), "\n".join([*filter(None, [header]), *(line.format(**row) for row in rows)])
    )


def source(**settings):
    return Folder(root=Path("photos").absolute(), image_size=16, **settings)


def assert_right(listing, rows=ROWS, has_labels=True):
    found = sorted(
        zip((int(Path(path).stem) for path in listing.paths), listing.groups, listing.labels, strict=True)
    )
    assert found == [(row["n"], row["who"], row["label"] * has_labels) for row in rows]


@pytest.mark.parametrize(
    ("images", "header", "line", "column", "found"),
    [
        ("images/{n}.png", "filename,patient_id,diagnosis", "{n}.png,{who},{label}", None, "patient_id"),
        ("images/{n}.png", "lesion_id,id,PatientID,dx", "{half},{n},{who},{label}", None, "PatientID"),
        ("images/{n}.png", "file,subject,mood", "{n}.png,{who},{label}", None, "subject"),
        ("images/{n}.png", "file,study_id,Video No.,label", "{n}.png,1,{who},{label}", None, "Video No."),
        ("images/{n}.png", "file,shelf,kind", "{n}.png,{who},{label}", "Shelf", "shelf"),
        ("images/{n}.png", "file,patient_id,shelf,kind", "{n}.png,{half},{who},{label}", 3, "shelf"),
        ("images/{n}.png", "", "{n}.png {who} {label}", 2, None),
        ("{label}/{n}.png", "file,patient_id", "{label}/{n}.png,{who}", None, "patient_id"),
        ("{label}/{n}.png", "", "{label}/{n}.png,{who}", 2, None),
        ("{label}/{n}.png", "lesion_id,image_id,dx,age", "{who},{n},{label},7", None, "lesion_id"),
        ("{who}/{n}.png", "file,patient_id,diagnosis", "{who}/{n}.png,{who},{label}", None, "patient_id"),
        ("{who}/{label}/{n}.png", "file,patient,label", "{n}.png,{who},{label}", None, "patient"),
    ],
)
def test_a_column_gives_the_groups(images, header, line, column, found, caplog):
    caplog.set_level(logging.INFO)
    photos(images), table("data.csv", header, line)
    train = source(group_column=column).listed()["train"]
    assert_right(train)
    assert train.group_column == found and "not used" not in caplog.text
    assert (f"The column {found} of" in caplog.text) == (column is None)
    assert source(group_column=found or column).listed()["train"] == train


@pytest.mark.parametrize(
    ("header", "line", "settings"),
    [
        ("file,object_id,label", "{n}.png,{n},{label}", {}),
        ("file,class_id,label", "{n}.png,{who},{label}", {}),
        ("file,annotator,label", "{n}.png,{who},{label}", {}),
        ("file,subject_id,label", "{n}.png,of_{label},{label}", {}),
        ("file,patient_id,label", "{n}.png,{who},{label}", {"group_column": False}),
        ("file,subject", "{n}.png,{label}", {}),
        ("file,subject_id", "{n}.png,{label}", {}),
    ],
)
def test_what_is_no_group(header, line, settings):
    photos("{n}.png"), table("data.csv", header, line)
    train = source(**settings).listed()["train"]
    assert (train.groups, train.group_column, train.labels) == (None, None, ["a", "b"] * 12)


@pytest.mark.parametrize("header", ["file,lesion,site", "file,person_id,camera"])
def test_a_column_that_may_be_the_class_is_not_passed_over(header):
    photos("{n}.png"), table("data.csv", header, "{n}.png,{label},{who}")
    with pytest.raises(InputError, match="several columns that could be the class"):
        source().listed()


def test_patients_are_no_classes_unless_the_settings_say_so():
    photos("{n}.png"), table("data.csv", "file,patient_id", "{n}.png,{who}")
    with pytest.raises(InputError, match="has no labels for train"):
        source().listed()
    assert_right(source(labels=False).listed()["train"], has_labels=False)
    train = source(label_column="patient_id").listed()["train"]
    assert (train.labels, train.groups) == ([row["who"] for row in ROWS], None)


def test_spellings_split_no_patient():
    names = ["7", "7.0", "007", "P 1", "p1", "P\u200b1", "", "#N/A", "1 12", "11 2"]
    rows = [row | {"who": name} for row, name in zip(ROWS, names, strict=False)]
    photos("{n}.png", rows), table("data.csv", "file,patient_id,label", "{n}.png,{who},{label}", rows)
    assert source().listed()["train"].groups == ["7"] * 3 + ["p1"] * 3 + ["", "", "1 12", "11 2"]


@pytest.mark.parametrize("column", [None, "patient_id", 2])
def test_an_id_that_repeats_only_across_splits(column, caplog):
    photos("images/{n}.png")
    table("train.csv", "file,patient_id,label", "{n}.png,{who},{label}", ROWS[:12:4] + ROWS[13::4])
    table("val.csv", "file,label", "{n}.png,{label}", ROWS[3::4])
    table("test.csv", "file,Patient ID,label", "{n}.png,{who},{label}", ROWS[2::4])
    listings = source(group_column=column).listed()
    assert listings["train"].groups == listings["test"].groups == [f"p{each}" for each in range(6)]
    assert (listings["val"].groups, listings["val"].labels) == (None, ["b"] * 6)
    assert "val.csv names no groups" in caplog.text


@pytest.mark.parametrize("ending", ["jsonl", "parquet"])
def test_groups_follow_their_rows_into_splits_and_the_unlabelled(ending):
    photos("{n}.png")
    splits = ["train", "train", "train", "test"]
    records = [
        {
            "file_name": f"{n}.png",
            "label": row["label"] * (n % 4 != 2),
            "video_id": row["who"],
            "split": splits[n % 4],
        }
        for n, row in enumerate(ROWS)
    ]
    if ending == "jsonl":
        write("photos/metadata.jsonl", "\n".join(map(json.dumps, records)))
    else:
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), "photos/metadata.parquet")
    listings = source().listed()
    assert_right(listings["test"], ROWS[3::4])
    assert_right(listings["unlabelled"], ROWS[2::4], has_labels=False)
    assert_right(source(labels=False).listed()["train"], has_labels=False)


def test_a_file_of_groups_serves_split_folders_and_drops_no_image():
    photos("train/{label}/{n}.png", ROWS[:14]), photos("test/{label}/{n}.png", ROWS[14:20])
    photos("more/{n}.png", ROWS[20:])
    table("patients.csv", "image,patient_id", "{n}.png,{who}", [*ROWS[1:], {"n": 99, "who": "gone"}])
    listings = source(unlabelled=Path("photos/more").absolute()).listed()
    assert_right(listings["train"], [ROWS[0] | {"who": ""}, *ROWS[1:14]])
    assert_right(listings["test"], ROWS[14:20])
    assert_right(listings["unlabelled"], ROWS[20:], has_labels=False)


@pytest.mark.parametrize(
    ("position", "layout", "has_users"),
    [
        ("outer", "{who}/{label}/{n}.png", False),
        ("inner", "{label}/{who}/{n}.png", True),
        ("inner", "{label}/{who}/{half}/{n}.png", False),
    ],
)
def test_folders_give_the_groups(position, layout, has_users):
    photos(f"train/{layout}", ROWS[:14]), photos(f"test/{layout}", ROWS[14:20])
    photos("more/{who}/{n}.png", ROWS[20:]), write_classes("photos/val", "ab")
    listings = source(
        group_folder=position,
        user_folder=position if has_users else None,
        unlabelled=Path("photos/more").absolute(),
    ).listed()
    assert_right(listings["train"], ROWS[:14])
    assert_right(listings["test"], ROWS[14:20])
    assert_right(listings["unlabelled"], ROWS[20:], has_labels=False)
    assert listings["val"].groups is None
    assert listings["train"].users == (listings["train"].groups if has_users else None)


@pytest.mark.parametrize(
    ("position", "layout"), [("outer", "{who}/{half}/{n}.png"), ("inner", "{who}/{n}.png")]
)
def test_folders_give_listed_and_unlabelled_images_their_groups(position, layout):
    photos(f"scans/{layout}")
    scans = Path("photos/scans").absolute()
    assert_right(source(train=scans, labels=False, group_folder=position).listed()["train"], has_labels=False)
    table("labels.csv", "file,label", f"{layout},{{label}}")
    assert_right(source(group_folder=position).listed()["train"])


def test_one_column_may_name_users_and_groups():
    photos("{n}.png"), table("data.csv", "file,patient_id,kind", "{n}.png,{who},{label}")
    for column in (None, "patient_id", 2):
        assert_right(train := source(user_column="patient_id", group_column=column).listed()["train"])
        assert train.users == train.groups


def test_new_images_are_scored_without_groups():
    write_classes("photos")
    for settings in ({"group_column": "patient_id"}, {"group_folder": "outer"}, {"group_folder": "inner"}):
        assert len(source(**settings).read_own_split("test").train) == 12


def test_mistakes_are_named():
    photos("images/{n}.png"), table("data.csv", "file,label,patient,notes", "{n}.png,{label},{who},")
    for settings, message in [
        ({"group_column": "patent"}, "has no column 'patent'. Did you mean 'patient'"),
        ({"group_column": "notes"}, "gives no training image a group"),
        ({"group_column": 1}, "holds no groups. They count from 1"),
        ({"group_column": "patient", "label_column": 3}, "the column of the classes"),
        ({"group_folder": "inner"}, "lie in no groups' folders"),
        ({"group_folder": "inner", "group_column": 3}, "Keep one"),
        ({"group_folder": "inner", "user_folder": "outer"}, "must be outer"),
    ]:
        with pytest.raises(InputError, match=message):
            source(**settings).listed()
    assert not {"group_column", "group_folder"} & Folder().resolved().keys()
    assert Folder(group_column=False).identity() == Folder().identity()


@pytest.mark.parametrize(("header", "settings"), [("patient_id", []), ("shelf", ["data.group_column=shelf"])])
def test_the_sheet_of_suggest_keeps_the_groups(header, settings):
    photos("{n}.png"), table("mine.csv", f"file,{header},label", "{n}.png,{who},{label}", ROWS[:20])
    for _ in range(2):
        found = bitmill.suggest(
            "photos", 2, "to_label.csv", ["model=cnn", "data.image_size=16", NO_LOADER, *settings]
        )
        Path("photos/mine.csv").unlink(missing_ok=True)
    assert_right(settings_of({"model": "cnn", "data": found["data"]}).data.listed()["train"], ROWS[:20])
