"""Data that says whose each image is."""

import json
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

import bitmill
from bitmill import InputError
from bitmill.data.photos.folder import Folder
from bitmill.recipes.scoring_data import load_for_pretraining
from support.experiments import train, write
from support.photos import COLOURS, NO_LOADER, load_folder, picture, pixels_of, save, write_classes

WIDTHS = {"ann": 20, "bo": 24, "cy": 28}
"""An image's width gives away its user, and its colour its class."""
ROWS = [(user, label) for user in WIDTHS for label in "abc" for _ in range(3) if (user, label) != ("cy", "a")]


def photos(pattern, rows=ROWS, start=0, root="photos"):
    names = [pattern.format(user=user, label=label, n=n) for n, (user, label) in enumerate(rows, start)]
    for n, (name, (user, label)) in enumerate(zip(names, rows, strict=True), start):
        save(Path(root, name), picture(n, COLOURS[label], (WIDTHS[user], 20)))


def table(file, header, row, start=0):
    lines = [row.format(user=user, label=label, n=n) for n, (user, label) in enumerate(ROWS, start)]
    return write(Path("photos", file), "\n".join([*filter(None, [header]), *lines]))


def assert_rightly_owned(split):
    owners = split.owners
    widths = split.store.sizes[split.rows].max(1).tolist()
    assert [WIDTHS[owners.names[place]] for place in owners.of_image] == widths
    assert list(owners.names) == sorted(user for user in WIDTHS if WIDTHS[user] in widths)


def assert_right(data):
    assert (data.classes, data.train.owners.names) == (("a", "b", "c"), ("ann", "bo", "cy"))
    assert_rightly_owned(data.train)
    for split in (data.train, data.val, data.test):
        assert pixels_of(split).float().mean((2, 3)).argmax(1).tolist() == split.labels.tolist()


@pytest.mark.parametrize(
    ("images", "header", "row", "column"),
    [
        ("images/{n}.jpg", "file,writer,breed", "{n}.jpg,{user},{label}", "Writer"),
        ("images/{n}.jpg", "partition,id,label", "{user},{n},{label}", 1),
        ("images/{n}.jpg", "", "{n}.jpg {label} {user}", 3),
        ("{user}/{n}.jpg", "file,breed,user", "{user}/{n}.jpg,{label},{user}", "user"),
        ("{label}/{n}.jpg", "file,user", "{label}/{n}.jpg,{user}", "user"),
        ("{label}/{n}.jpg", "file,user,label", "{label}/{n}.jpg,{user},{label}", 2),
    ],
)
def test_a_column_gives_the_users(images, header, row, column):
    photos(images)
    table("data.csv", header, row)
    assert_right(load_folder(user_column=column))


@pytest.mark.parametrize("header", ["", "file,breed"])
@pytest.mark.parametrize("column", [1, 2, 3])
def test_validation_files_may_lack_a_numbered_column(column, header):
    photos("images/{n}.jpg", ROWS * 2)
    names, cells = ["file", "breed"], ["{n}.jpg", "{label}"]
    names.insert(column - 1, "writer")
    cells.insert(column - 1, "{user}")
    table("train.csv", header and ",".join(names), ",".join(cells))
    table("val.csv", header, "{n}.jpg,{label}", len(ROWS))
    assert_right(data := load_folder(user_column=column))
    assert len(data.val) == len(ROWS)


@pytest.mark.parametrize("ending", ["jsonl", "parquet"])
def test_whole_numbers_are_one_user_however_they_are_written(ending):
    photos("{n}.jpg")
    records = [
        {"file_name": f"{n}.jpg", "label": label, "user": [7, 7.0, 8][n % 3]}
        for n, (_, label) in enumerate(ROWS)
    ]
    if ending == "jsonl":
        write(Path("photos/metadata.jsonl"), "\n".join(map(json.dumps, records)))
    else:
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), "photos/metadata.parquet")
    owners = Folder(root=Path("photos").absolute(), image_size=16, user_column="user").read().train.owners
    assert (owners.names, owners.of_image.tolist()) == (("7", "8"), [0, 0, 1] * 8)


@pytest.mark.parametrize(
    ("position", "layout"), [("outer", "{user}/{label}/{n}.jpg"), ("inner", "{label}/{user}/{n}.jpg")]
)
def test_folders_give_the_users(position, layout):
    photos(layout, [*ROWS, ("cy", "a")], root="alike")
    assert_right(load_folder("alike", user_folder=position))
    rows = [
        f"{path.relative_to('alike')},{path.parts[2]},{path.parts[1]}"
        for path in Path("alike").rglob("*.jpg")
    ]
    write(
        Path("alike/data.csv"),
        "\n".join(["file,label,user" if position == "outer" else "file,user,label", *rows]),
    )
    assert_right(load_folder("alike", user_column="user"))
    photos(f"train/{layout}")
    photos(f"val/{layout}", start=100)
    photos("test/{label}/{n}.jpg", start=200)
    assert_right(data := load_folder(user_folder=position))
    part = data.train.subset(np.flatnonzero(data.train.owners.of_image != 1)[::-1].copy())
    assert part.owners.names == ("ann", "cy")
    assert_rightly_owned(part)


def test_skipped_images_shift_no_owner():
    photos("{user}/{label}/{n}.jpg")
    write(Path("photos/al/a/broken.jpg"), "no image")
    assert_right(load_folder(user_folder="outer", skip_bad_images=True))


@pytest.mark.parametrize(
    "settings", [{"user_folder": "outer"}, {"user_folder": "inner"}, {"user_column": "user"}]
)
def test_unlabelled_images_have_users(settings):
    photos("{user}/{n}.jpg" if "user_folder" in settings else "{n}.jpg")
    if "user_column" in settings:
        table("users.csv", "file,user", "{n}.jpg,{user}")
    data = load_for_pretraining(Folder(root=Path("photos").absolute(), image_size=16, **settings), None, 10)
    assert (data.classes, len(data.train.owners.names)) == ((), 3)
    assert_rightly_owned(data.train)


def test_owners_count_in_the_fingerprint_only_when_asked_for():
    photos("images/{n}.jpg")
    file = table("data.csv", "file,label,user", "{n}.jpg,{label},{user}")
    plain, owned = load_folder(), load_folder(user_column="user")
    assert plain.train.owners is None
    assert plain.fingerprint != owned.fingerprint == load_folder(user_column=3).fingerprint
    write(file, Path(file).read_text().replace("0.jpg,a,ann", "0.jpg,a,Ann"))
    assert load_folder().fingerprint == plain.fingerprint
    assert load_folder(user_column="user").fingerprint == owned.fingerprint
    write(file, Path(file).read_text().replace("0.jpg,a,Ann", "0.jpg,a,bo"))
    assert load_folder(user_column="user").fingerprint != owned.fingerprint
    assert not {"user_column", "user_folder"} & Folder().resolved().keys()


def test_mistakes_are_named():
    photos("images/{n}.jpg")
    file = table("data.csv", "file,label,user", "{n}.jpg,{label},{user}")
    write(file, Path(file).read_text().replace("\n2.jpg,a,ann", "\n2.jpg,a,"))
    photos("{user}/{label}/{n}.jpg", root="nested")
    save("nested/bo/stray.jpg")
    write_classes("plain")
    for root, settings, message in [
        ("photos", {"user_column": "user"}, r"data.csv.*4.*'2.jpg' has no user"),
        ("photos", {"user_column": "usr"}, r"data.csv.*has no column 'usr', which data.user_column"),
        ("photos", {"user_column": 1}, "the column of the paths"),
        ("photos", {"user_column": 2, "label_column": "label"}, "the column of the classes"),
        ("photos", {"user_folder": "outer"}, "is for folders"),
        ("plain", {"user_column": "user"}, "no label file lists the images"),
        ("nested", {"user_folder": "outer"}, r"stray.jpg lies 1 folder below .* expects USER/CLASS/image"),
        ("nested", {"user_folder": "outer", "user_column": 2}, "Keep one"),
    ]:
        with pytest.raises(InputError, match=message):
            load_folder(root, **settings)


def test_runs_and_exports_are_scored_with_or_without_users():
    photos("{user}/{label}/{n}.jpg")
    write_classes("new")
    data = {"name": "folder", "root": "photos", "image_size": 16, "user_folder": "outer", "loader_workers": 0}
    run = train(data=data, batch_size=4)
    bitmill.export(run["run_dir"], "model.safetensors")
    expected = {key: run["metrics"][key] for key in ("test/count", "test/top1")}
    assert expected.items() <= bitmill.evaluate(run["run_dir"]).items()
    assert expected.items() <= bitmill.evaluate("model.safetensors", ["data.root=photos", NO_LOADER]).items()
    assert bitmill.evaluate("model.safetensors", ["data.root=new", NO_LOADER])["test/count"] == 12
