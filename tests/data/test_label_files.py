"""Labels as Kaggle, Roboflow, Hugging Face and spreadsheets have them."""

import io
import json
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

import bitmill
from bitmill import InputError
from bitmill.data.photos.folder import Folder
from support.experiments import TINY, outcome, settings_of, train, write
from support.photos import (
    COLOURS,
    load_folder,
    picture,
    pixels_of,
    save,
    sizes_of,
    write_classes,
    write_photo_set,
)

LABELS = ["a", "b", "c"] * 4


def photos(folder, name="{}.jpg", start=0):
    for number, label in enumerate(LABELS, start):
        save(Path("photos", folder, name.format(number)), picture(number, COLOURS[label]))


def table(file, header, row, start=0):
    rows = [
        row.format(number=number, label=label, **{each: int(each == label) for each in "abc"})
        for number, label in enumerate(LABELS, start)
    ]
    return write(Path("photos", file), "\n".join([*filter(None, [header]), *rows]))


def assert_rightly_labelled(data, sizes):
    assert (data.classes, sizes_of(data)) == (("a", "b", "c"), sizes)
    for split in (data.train, data.val, data.test):
        assert pixels_of(split).float().mean((2, 3)).argmax(1).tolist() == split.labels.tolist()


@pytest.mark.parametrize(
    ("folder", "file", "header", "row", "settings"),
    [
        ("train", "train.csv", "id,label", "{number},{label}", {}),
        ("train", "labels.csv", "id,breed", "{number},{label}", {}),
        ("train/train", "trainLabels.csv", "id,label", "{number},{label}", {}),
        ("train_images", "train.csv", "id_code,diagnosis", "{number},{label}", {}),
        ("train_images", "train_labels.csv", "image_id,a,b,c", "{number},{a},{b},{c}", {}),
        ("train", "Training_set.csv", "filename,label", "{number}.jpg,{label}", {}),
        ("images", "data.csv", ",Photo,Kind", "{number},{number}.jpg,{label}", {}),
        ("images", "labels.csv", "sep=;\nMy photos;\n;\nFile Name;Class", "{number}.jpg;{label};", {}),
        ("images", "labels.txt", "Shelf one\n", "images/{number}.jpg {label}", {}),
        ("", "labels.csv", "label,file", "{label},{number}.jpg", {}),
        ("", "metadata.jsonl", "", '{{"file_name": "{number}.jpg", "text": "x", "label": "{label}"}}', {}),
        ("train", "train/_classes.csv", "filename, a, b, c", "{number}.jpg, {a}, {b}, {c}", {}),
        ("train", "train/metadata.csv", "file_name,label", "{number}.jpg,{label}", {}),
        ("images", "train.txt", "", "images/{number}.jpg {label} coarse", {"label_column": 2}),
        ("images", "train.txt", "", "images/{number}.jpg, fine{number}, {label}", {"label_column": 3}),
        (
            "part_1",
            "HAM_metadata.csv",
            "lesion,pic,dx,age",
            "x,{number},{label},7",
            {"label_column": "DX", "path_column": "pic"},
        ),
    ],
)
def test_the_usual_spellings(folder, file, header, row, settings):
    photos(folder), table(file, header, row)
    assert_rightly_labelled(load_folder(**settings), (10, 1, 1))


@pytest.mark.parametrize("file", ["train/metadata.csv", "metadata.csv"])
def test_shards_are_no_classes(file, caplog):
    photos("train/batch_0"), photos("train/batch_1", start=12), save("photos/train/batch_1/extra.jpg")
    start = "" if "/" in file else "train/"
    rows = (f"{start}batch_{number // 12}/{number}.jpg,{label}" for number, label in enumerate(LABELS * 2))
    write(Path("photos", file), "\n".join(["file_name,label", *rows]))
    assert_rightly_labelled(load_folder(), (20, 2, 2))
    assert "lack 1 images, such as" in caplog.text


@pytest.mark.parametrize("test_list", [None, "id", "id,label"])
def test_an_unlabelled_test_folder_gives_way_to_a_held_out_split(test_list, caplog):
    photos("train"), photos("test"), table("train.csv", "id,label", "{number},{label}")
    table("sample_submission.csv", "id,label", "{number},a")
    if test_list:
        table("test.csv", test_list, "{number}" + "," * test_list.count(","))
    assert_rightly_labelled(load_folder(), (10, 1, 1))
    assert "A test split is held out" in caplog.text and "copies" not in caplog.text


@pytest.mark.parametrize(
    ("column", "marks", "sizes"),
    [
        ("Split", ["Train", "train", "valid", "TEST"], (6, 3, 3)),
        ("Usage", ["Training", "Training", "Training", "Test"], (8, 1, 3)),
        ("is_valid", ["False", "False", "0", "True"], (9, 3, 3)),
    ],
)
@pytest.mark.parametrize("in_class_folders", [False, True])
def test_a_split_column_is_honoured(column, marks, sizes, in_class_folders):
    paths = [f"{label if in_class_folders else 'images'}/{number}.jpg" for number, label in enumerate(LABELS)]
    for number, path in enumerate(paths):
        save(f"photos/{path}", picture(number, COLOURS[LABELS[number]]))
    rows = (f"{path},{LABELS[number]},{marks[number // 3]}" for number, path in enumerate(paths))
    file = write("photos/list.csv", "\n".join([f"path,label,{column}", *rows]))
    for data in (
        load_folder(),
        load_folder(train=file),
        *([load_folder(train=file, val=file)] if column != "Usage" else []),
    ):
        assert_rightly_labelled(data, sizes)
        assert not np.isin(data.test.content_hashes, data.train.content_hashes).any()


def test_one_label_file_serves_split_folders():
    photos("train"), photos("test", start=12)
    rows = (
        f"{'test' if number > 11 else 'train'}/{number}.jpg,{label}"
        for number, label in enumerate(LABELS * 2)
    )
    write("photos/metadata.csv", "\n".join(["file_name,label", *rows]))
    assert_rightly_labelled(load_folder(), (11, 1, 12))


def test_a_label_file_beside_class_folders_is_checked_or_named(caplog):
    write_photo_set()
    before = load_folder().fingerprint
    write("photos/train/labels.csv", "file,label\na/0.jpg,0\nb/0.jpg,1")
    write("photos/train/README.txt", "a/0.jpg is blurred")
    assert load_folder().fingerprint == before and "not used" not in caplog.text
    write("photos/colours.csv", "file,label\ntrain/a/0.jpg,red\ntrain/a/1.jpg,blue")
    assert load_folder().fingerprint == before and "colours.csv is not used" in caplog.text


@pytest.mark.parametrize(
    "place", ["data/{split}-0000{shard}-of-00002.parquet", "plain/{split}/000{shard}.parquet"]
)
def test_hugging_faces_parquet_files(place, caplog):
    about = {"info": {"features": {"label": {"names": ["a", "b", "c"], "_type": "ClassLabel"}}}}
    for seed, (split, shard) in enumerate([("train", 0), ("train", 1), ("validation", 0), ("test", 0)]):
        rows = []
        for number, label in enumerate(LABELS):
            picture(100 * seed + number, COLOURS[label]).save(content := io.BytesIO(), "png")
            rows.append(
                {
                    "image": {"bytes": content.getvalue(), "path": None},
                    "label": -1 if split == "test" else "abc".index(label),
                }
            )
        (file := Path("photos", place.format(split=split, shard=shard))).parent.mkdir(
            parents=True, exist_ok=True
        )
        pyarrow.parquet.write_table(
            pyarrow.Table.from_pylist(rows, metadata={"huggingface": json.dumps(about)}), file
        )
    assert_rightly_labelled(load_folder(), (24, 12, 12))
    assert "lack labels" in caplog.text
    file.write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(InputError, match="no whole Parquet file"):
        load_folder()


@pytest.mark.parametrize(
    ("text", "settings", "part"),
    [
        ("filename,a,b\n0.jpg,1,0\n1.jpg,1,1", {}, r":3: has both 'a' and 'b'"),
        ("filename,a,b\n0.jpg,1,0\n1.jpg,0,0", {}, r":3: .*has no class"),
        ("0.jpg,a,x\n1.jpg,b,y", {}, "could be the class: 2, 3. Choose one with data.label_column"),
        ("id,dx,age\n0,a,7\n1,b,8", {"label_column": "dxx"}, "Did you mean 'dx'"),
        ("0.jpg,a\n1.jpg,b", {"label_column": 1}, "count from 1"),
        ("path,label,split\n0.jpg,a,train\n1.jpg,b,tset", {}, ":3: 'tset' is no split"),
        ("id,label\n0,a\n2,b", {}, r":3: '2' could be .*2\.jpg or .*2\.png"),
        ("99,a\n0,a\n1,b", {}, ":1: there is no file '99'"),
    ],
)
def test_what_is_ambiguous_is_named(text, settings, part):
    photos("train"), save("photos/train/2.png"), write("photos/train.csv", text)
    with pytest.raises(InputError, match=part):
        load_folder(**settings)


def test_a_column_without_a_label_file_is_warned_of(caplog):
    write_photo_set()
    load_folder(label_column=2)
    assert "no label file was found" in caplog.text


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("train_labels.csv", "path,label\na/0.jpg,a\nb/0.jpg,b"),
        ("training_log.csv", "epoch,loss\n0,2.3\n1,1.9"),
        ("metadata.csv", "file_name,photographer\na/0.jpg,x\na/1.jpg,y"),
        ("labels.csv", "id,name\n0,a\n1,b"),
        ("annotations/train.csv", "path,label\na/0.jpg,b"),
        ("labels.json", "{}"),
    ],
)
def test_other_tables_leave_class_folders_as_they_are_and_are_named(file, text, caplog):
    write_classes("photos")
    before = load_folder().fingerprint
    write(Path("photos", file), text)
    assert load_folder().fingerprint == before and f"{file} is not used" in caplog.text


def test_each_shard_may_have_its_own_label_file():
    for start in (0, 12):
        photos(f"train/batch_{start}", start=start)
        table(f"train/batch_{start}/metadata.csv", "file_name,label", "{number}.jpg,{label}", start)
    assert_rightly_labelled(load_folder(), (20, 2, 2))


@pytest.mark.parametrize("settings", [{}, {"label_column": "label"}])
def test_nothing_but_labels_labels_a_test_split(settings):
    photos("train"), photos("test"), table("train.csv", "id,sex,label", "{number},b,{label}")
    table("test.csv", "id,sex", "{number},b"), table("test_old.csv", "id,label", "{number},a")
    assert_rightly_labelled(load_folder(**settings), (10, 1, 1))
    Path("photos/train/5.jpg").unlink()
    with pytest.raises(InputError, match="there is no file '5'"):
        load_folder(**settings)


def test_parquet_files_keep_their_class_order_and_no_unknown_split_is_trained_on(caplog):
    about = {"huggingface": json.dumps({"info": {"features": {"label": {"names": ["zebra", "ant"]}}}})}
    save("photos/README.png")
    rows = pyarrow.Table.from_pylist(
        [{"image": save(f"{each}.png").read_bytes(), "label": each % 2} for each in range(10)], metadata=about
    )
    for name in ("train", "extra"):
        pyarrow.parquet.write_table(rows, f"photos/{name}-00000-of-00001.parquet")
    data = load_folder()
    assert (data.classes, sizes_of(data)) == (("zebra", "ant"), (8, 1, 1)) and "is not used" in caplog.text


@pytest.mark.parametrize("loader_workers", [0, 1])
def test_files_that_change_during_a_run_leave_no_mark(loader_workers):
    swap = """
        import pathlib, shutil
        from torch.nn import functional

        class Swap:
            def start_epoch(self, epoch):
                if epoch == 1 and pathlib.Path("armed").exists():
                    shutil.copy("photos/train/b/0.jpg", "photos/train/a/0.jpg")

            def loss(self, network, images, labels):
                return functional.cross_entropy(network(images), labels)
    """
    data = write_photo_set() | {"loader_workers": loader_workers}
    settings = {"data": data, "batch_size": 8, "recipe": f"{write('swap.py', swap)}:Swap"}
    original, armed = Path("photos/train/a/0.jpg").read_bytes(), write("armed", "")
    with pytest.raises(bitmill.RunFailed, match=r"a/0\.jpg is not used, as it has changed"):
        train(**settings)
    armed.unlink(), Path("photos/train/a/0.jpg").write_bytes(original)
    settings["data"] = data | {"loader_workers": 0}
    assert outcome(train(**settings)) == outcome(train(out="clean", **settings))


def test_a_datasets_items_that_change_are_noticed():
    code = """
        import numpy as np
        class Items:
            def __len__(self): return 40
            def __getitem__(self, index):
                return np.full((4, 4), index + int(open("shade").read()), np.uint8), index % 2
    """
    write("shade", "0")
    data = settings_of(TINY | {"data": f"{write('items.py', code)}:Items"}).load_data()
    write("shade", "1")
    with pytest.raises(InputError, match="other images than when it was checked"):
        pixels_of(data.train)


def test_number_folders_can_be_ordered_by_value():
    for number in range(12):
        save(f"photos/{number}/0.jpg"), save(f"photos/{number}/1.jpg")
    assert load_folder().classes[:3] == ("0", "1", "10")
    assert load_folder(class_order="number").classes == tuple(map(str, range(12)))
    with pytest.raises(InputError, match="the class 'a' is none"):
        Folder(root=Path(write_photo_set("words")["root"]).absolute(), class_order="number").load()
