"""Label files and folders that are easily misread: each gives the right labels, or a refusal."""

import csv
import io
import json
import os
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

import bitmill
from bitmill import InputError
from bitmill.data.photos.folder import Folder
from bitmill.data.tables import delimited, parquet
from support.experiments import write
from support.photos import NO_LOADER, save, write_classes

LABELS = ["ash", "birch", "cedar"] * 4
TRUTH = dict(enumerate(LABELS))


def photos(pattern="images/{}.png", numbers=range(12)):
    for number in numbers:
        save(Path("photos", pattern.format(number)))


def table(lines, file="labels.csv"):
    return write(Path("photos", file), "\n".join(lines))


def labelled(labels, file="labels.csv"):
    return table(["file,label", *(f"{n}.png,{label}" for n, label in enumerate(labels))], file)


def listed(**settings):
    places = {
        key: Path(each).absolute()
        for key, each in settings.items()
        if key in ("train", "val", "test", "unlabelled")
    }
    return Folder(root=Path("photos").absolute(), **settings | places).listed()


def labels_of(listing):
    numbers = (int(Path(path).stem.split()[-1]) for path in listing.paths)
    return dict(zip(numbers, listing.labels, strict=True))


@pytest.mark.parametrize(
    "names", [("#1 grade", "other", "third"), ("#1", "#2", "#3"), ("#ff0000", "red", "#00ff00")]
)
@pytest.mark.parametrize("header", ["label,filename", "# my photos"])
def test_a_class_may_start_with_a_hash(names, header):
    photos()
    table([header, *(f"{names[n % 3]},{n}.png" for n in range(11)), "# see 11.png", f"#{names[1]},11.png"])
    assert labels_of(listed()["train"]) == {n: names[n % 3] for n in range(11)}


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("#,filename,label", "{next},{n}.png,{label}"),
        ("My trees\n#;Photo;Kind", "{next};{n};{label}"),
        ("# filename,size,label", "{n}.png,3,{label}"),
        ("id,filename,label", "{next},{n},{label}"),
        ("id,kind,Remarks", "{n}.0,{label},blurred"),
        ("order,filename,label", "#10{n},{n}.png,{label}"),
    ],
)
def test_a_header_may_start_with_a_hash_and_counters_name_no_files(header, row):
    photos(numbers=range(13))
    table([header, *(row.format(n=n, next=n + 1, label=label) for n, label in TRUTH.items())])
    assert labels_of(listed()["train"]) == TRUTH


@pytest.mark.parametrize(
    ("pattern", "file", "settings"),
    [
        ("{}.png", "labels.csv", {}),
        ("images/{}.png", "labels.csv", {}),
        ("images/{}.png", "mine.csv", {"train": "photos/mine.csv"}),
        ("images/{}.png", "train.csv", {"labels": False}),
        ("train/{}.png", "train.csv", {}),
        ("train/{}.png", "train/metadata.csv", {}),
        ("scans/p{0}/{0}.png", "train.csv", {}),
    ],
)
def test_images_that_a_label_file_lacks_are_counted(pattern, file, settings):
    photos(pattern), labelled(LABELS[:8], file)
    assert listed(**settings)["train"].unlisted == 4


def test_other_splits_and_unlabelled_images_are_not_counted_as_lacking():
    photos(), photos("images/more/{}.png", [12, 13]), photos("test/{}.png", [14])
    labelled([*LABELS[:5], ""], "train.csv"), table(["file,label", "6.png,ash", "7.png,birch"], "val.csv")
    listings = listed(unlabelled="photos/images/more")
    assert {name: each.unlisted for name, each in listings.items()} == {"train": 4, "val": 0, "unlabelled": 0}
    assert sum(each.unlisted for each in listed(unlabelled="photos/images").values()) == 0


@pytest.mark.parametrize("in_class_folders", [False, True])
@pytest.mark.parametrize(
    ("header", "marks"),
    [
        ("Usage", ["Training", "PublicTest", "PrivateTest"]),
        ("phase", ["train", "val", "test"]),
        ("which", ["Training set", "eval", "hold-out"]),
    ],
)
def test_splits_are_honoured_and_a_row_without_one_is_named(header, marks, in_class_folders):
    for n, label in TRUTH.items():
        save(f"photos/{label if in_class_folders else 'images'}/{n}.png")
    lines = [f"file,kind,{header}", *(f"{n}.png,{label},{marks[n // 4]}" for n, label in TRUTH.items())]
    table(lines, "list.csv")
    found = {name: sorted(labels_of(each)) for name, each in listed().items()}
    assert found == {"train": [0, 1, 2, 3], "val": [4, 5, 6, 7], "test": [8, 9, 10, 11]}
    for cell, problem in (("", "'11.png' has no split"), ("tset", "'tset' is no split")):
        table([*lines[:-1], f"11.png,cedar,{cell}"], "list.csv")
        with pytest.raises(InputError, match=f"list.csv:13: {problem}"):
            listed()


def test_numbered_splits_are_refused_and_a_class_called_train_is_no_split():
    photos(), table(["file,label,split", *(f"{n}.png,{label},{n // 8}" for n, label in TRUTH.items())])
    with pytest.raises(InputError, match="'0' is no split"):
        listed()
    table(["file,label,size", *(f"{n}.png,{'train' if n else 'bus'},3" for n in TRUTH)])
    assert listed()["train"].labels == ["bus"] + ["train"] * 11


@pytest.mark.parametrize("mark", ["#N/A", "#REF!", "NaN", "NA", "null", "?", "-", "-1", "Unlabeled"])
def test_a_mark_for_a_missing_label_is_no_class(mark):
    photos(), labelled([*LABELS[:10], mark, mark])
    listings = listed()
    assert (listings["train"].labels, labels_of(listings["unlabelled"])) == (LABELS[:10], {10: "", 11: ""})


@pytest.mark.parametrize(
    "names",
    [
        ("none", "crack", "dent"),
        ("-", "+", "x"),
        ("NA", "EU", "AS"),
        ("-1", "0", "1"),
        ("A", "a", "b"),
        ("AB-", "AB+", "AB"),
        ("0", "00", "1"),
    ],
)
def test_classes_that_only_look_like_mistakes_stay(names):
    photos(), labelled(names * 4)
    assert listed()["train"].labels == [*names] * 4


def test_other_spellings_are_one_class_unless_both_are_common():
    photos(numbers=range(14))
    labelled(
        ["sweet lemon"] * 5 + ["Sweet Lemon", "sweet_lemon", "sweet\u200b lemon"] + ["fig"] * 4, "train.csv"
    )
    table(["file,label", "12.png,FIG", "13.png,#N/A"], "val.csv")
    listings = listed()
    assert listings["train"].labels == ["sweet lemon"] * 8 + ["fig"] * 4
    assert (listings["val"].labels, listings["val"].unlisted) == (["fig"], 1)
    labelled(["lemon", "Lemon", "fig"] * 4, "train.csv")
    with pytest.raises(InputError, match=r"both 'Lemon' \(4 images\) and 'lemon' \(4 images\)"):
        listed()


def test_cvats_folder_of_images_without_a_tag_is_no_class():
    for split in ("train", "val", "test"):
        write_classes(f"photos/{split}", ["ash", "birch", "no_label"], 2)
    listings = listed()
    assert {label for each in listings.values() for label in each.labels} == {"ash", "birch", ""}
    found = {name: (len(each.paths), each.unlisted) for name, each in listings.items()}
    assert found == {"train": (4, 0), "val": (4, 2), "test": (4, 2), "unlabelled": (2, 0)}


def export(rows):
    """As Label Studio writes its CSV. No task has its file's number."""
    writer = csv.writer(text := io.StringIO())
    writer.writerow(["annotation_id", "annotator", "choice", "created_at", "id", "image", "lead_time"])
    writer.writerows(
        [task, 1, choice, "2025", task, image, 1.5] for task, (image, choice) in enumerate(rows, 1)
    )
    table([text.getvalue()], "project-1.csv")


@pytest.mark.parametrize(
    ("pattern", "address", "choice"),
    [
        ("images/{}.png", "/data/upload/1/0a1b2c3d-{}.png", "{}"),
        ("images/{}.png", "/data/upload/{}_mLPkNFG.png", '{{"choices": ["{}"]}}'),
        ("é (x) {}.png", "http://localhost:8080/data/upload/7/0a1b2c3d-%C3%A9_x_{}.png", '["{}"]'),
        ("my trees/{}.png", "/data/local-files/?d=home/my%20trees/{}.png", "['{}']"),
        ("images/{}.png", "s3://bucket/trees/{}.png", '[{{"taxonomy": [["{}"]]}}]'),
        ("images/{}.png", "https://example.com/images/{}.png?signature=a.b", "{}"),
        ("images/{}.png", "C:\\Users\\me\\images\\{}.png", "{}"),
    ],
)
def test_label_studios_spellings(pattern, address, choice):
    photos(pattern), export((address.format(n), choice.format(label)) for n, label in TRUTH.items())
    assert labels_of(listed()["train"]) == TRUTH


@pytest.mark.parametrize("is_short", [False, True])
def test_label_studios_json(is_short):
    photos()
    tasks = [
        {
            "id": n + 1,
            "image": f"/data/upload/1/0a1b2c3d-{n}.png",
            "kind": label,
            "annotation_id": n,
            "lead_time": 1,
        }
        for n, label in TRUTH.items()
    ]
    results = [[{"from_name": "kind", "value": {"choices": [label]}}] for label in LABELS]
    full = [
        {
            "id": task["id"],
            "data": {"image": task["image"]},
            "annotations": [{"result": result, "lead_time": 1}] * 2,
        }
        for task, result in zip(tasks, results, strict=True)
    ]
    write("photos/project-1.json", json.dumps(tasks if is_short else full))
    assert labels_of(listed()["train"]) == TRUTH


@pytest.mark.parametrize(
    ("last", "problem"),
    [
        (("/data/upload/1/0a1b2c3d-gone.png", "ash"), "there is no file"),
        (("s3://bucket/ash/11.png", "ash"), "there is no file"),
        (("/data/upload/1/0a1b2c3d-11.png", '{"choices": ["ash", "birch"]}'), "An image has one class"),
        (("/data/upload/1/0a1b2c3d-0.png", "birch"), "as 'birch', and line 2 as 'ash'"),
    ],
)
def test_label_studio_never_gives_a_photo_anothers_label(last, problem):
    photos(), photos("images/ash/{}.png", [12])
    export([*((f"/data/upload/1/0a1b2c3d-{n}.png", LABELS[n]) for n in range(11)), last])
    with pytest.raises(InputError, match=f":13: .*{problem}"):
        listed()


def test_numbers_do_not_stand_in_for_file_names_that_find_nothing():
    photos(), table(["id,image,label", *(f"{n},renamed{n}.png,{label}" for n, label in TRUTH.items())])
    with pytest.raises(InputError, match=r"no file 'renamed0\.png'.*data\.path_column"):
        listed()
    table(["id,url,label", *(f"{n},https://example.com/x{n}.png,{label}" for n, label in TRUTH.items())])
    assert labels_of(listed()["train"]) == TRUTH


def workbook(labels, file="photos/labels.xlsx", age=0):
    book = openpyxl.Workbook()
    book.active.append(["Notes", 1])
    sheet = book.create_sheet("Photos")
    for row in [
        ["My trees"],
        [],
        ["File", "Class"],
        *([f"{n}.png", label] for n, label in enumerate(labels)),
    ]:
        sheet.append(row)
    book.save(file)
    time = Path(file).stat().st_mtime - age
    os.utime(file, (time, time))
    return book


@pytest.mark.parametrize("file", ["labels.xlsx", "train.xlsx", "My trees.xlsx"])
def test_a_workbook_is_read(file):
    photos(), write(f"photos/~${file}", "the lock of an open file")
    workbook(LABELS, f"photos/{file}")
    assert labels_of(listed()["train"]) == labels_of(listed(train=f"photos/{file}")["train"]) == TRUTH
    book = workbook([1, None, None, 2.0, "#N/A"], f"photos/{file}")
    book["Photos"].merge_cells("B4:B6")
    book.save(f"photos/{file}")
    assert listed()["train"].labels == ["1", "1", "1", "2"]
    book.copy_worksheet(book["Photos"])
    book.save(f"photos/{file}")
    with pytest.raises(InputError, match="on the sheets 'Photos' and 'Photos Copy'"):
        listed(train=f"photos/{file}")
    with pytest.raises(InputError, match="cannot be read as a spreadsheet"):
        listed(train=write(f"photos/{file}", "damaged"))


CORRECTED = ["birch", *LABELS[1:]]


@pytest.mark.parametrize(
    ("in_csv", "in_workbook", "age", "read"),
    [
        (LABELS[:6], LABELS, 0, LABELS),
        (LABELS[:6], CORRECTED, -60, CORRECTED),
        (CORRECTED, LABELS[:6], 60, CORRECTED),
        (LABELS[:6], LABELS, 60, None),
        (LABELS, LABELS[:6], -60, None),
        (LABELS, CORRECTED, 0, None),
    ],
)
def test_of_a_workbook_and_its_csv_the_later_is_read(in_csv, in_workbook, age, read, caplog):
    photos(), labelled(in_csv), workbook(in_workbook, age=age)
    for settings in ({}, {"train": "photos/labels.csv"}):
        if read:
            assert listed(**settings)["train"].labels == read and "not used" not in caplog.text
        else:
            with pytest.raises(InputError, match=r"labels\.xlsx label some images differently"):
                listed(**settings)


def test_suggest_carries_on_from_a_sheet_that_was_saved_as_a_workbook():
    (
        photos("{}.png"),
        labelled([""] * 3, "to_label.csv"),
        workbook([*LABELS[:9], "#N/A", "Ash"], "photos/to_label.xlsx"),
    )
    for _ in range(2):
        found = bitmill.suggest(
            "photos", 2, "photos/to_label.csv", ["model=cnn", "data.image_size=16", NO_LOADER]
        )
        assert sorted(Path(each).name for each in found["picks"]) == ["11.png", "9.png"]
    assert labels_of(listed()["train"]) == dict(enumerate(LABELS[:9])) | {10: "ash"}


def test_namesakes_are_told_apart_by_their_folders_and_the_file_is_parsed_once(monkeypatch):
    (
        photos("scans/p{}/front.png"),
        table(["file,label", *(f"p{n}/front.png,{label}" for n, label in TRUTH.items())]),
    )
    decoded, decode = [], delimited.decode_text
    monkeypatch.setattr(delimited, "decode_text", lambda *given: decoded.append(1) or decode(*given))
    train = listed()["train"]
    assert [Path(path).parent.name for path in train.paths] == [f"p{n}" for n in TRUTH]
    assert (train.labels, len(decoded)) == (LABELS, 1)


@pytest.mark.parametrize("cell", ["https://example.com/a.jpg", b"no image", 7])
def test_a_table_of_something_else_is_refused_before_it_is_read(cell, monkeypatch):
    Path("photos").mkdir()
    pyarrow.parquet.write_table(
        pyarrow.table({"x": [cell] * 2000, "label": [1] * 2000}), "photos/train.parquet"
    )
    monkeypatch.setattr("bitmill.data.tables.table.read_records", None)
    with pytest.raises(InputError, match="its first rows hold no image"):
        listed()
    monkeypatch.setattr("bitmill.data.tables.table._LARGE_BYTES", 10)
    with pytest.raises(InputError, match="its first rows hold no image"):
        listed(train=table([f"{cell},1"] * 2000))
    photos(), labelled(LABELS)
    assert listed(train="photos/labels.csv")["train"].labels == LABELS


def test_a_parquet_file_has_a_limit(monkeypatch):
    photos("{}.png")
    pyarrow.parquet.write_table(pyarrow.table({"id": list(TRUTH), "label": LABELS}), "photos/labels.parquet")
    assert listed()["train"].labels == LABELS
    monkeypatch.setattr(parquet, "_MOST_ROWS", 11)
    with pytest.raises(InputError, match="has 12 rows, and one file may have 11"):
        listed()
