"""Image folders and list files as people keep them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from bitmill import InputError
from support.experiments import checkpoint, train, write
from support.photos import load_folder, pixels_of, save, sizes_of, write_classes, write_photo_set


def test_litter_is_no_class_and_no_image():
    write_photo_set()
    clean = load_folder()
    for folder in ("photos", "photos/train", "photos/train/a"):
        for litter in (".ipynb_checkpoints/0-checkpoint.jpg", "__MACOSX/a/0.jpg", "@eaDir/0.jpg/thumb.jpg"):
            save(f"{folder}/{litter}")
        for litter in (".DS_Store", "._0.jpg", "Thumbs.db", "desktop.ini", "Icon\r", "notes.md"):
            write(f"{folder}/{litter}", "litter")
    Path("photos/train/empty").mkdir()
    Path("photos/train/a/loop").symlink_to("..")
    littered = load_folder()
    assert (littered.classes, littered.fingerprint) == (("a", "b", "c"), clean.fingerprint)


def test_images_are_found_by_any_ending_by_content_and_at_any_depth():
    write_photo_set()
    for name in ("UPPER.JPG", "deep/er/x.png", "é #1.Jpeg"):
        save(f"photos/train/a/{name}")
    save("photos/train/a/no ending", format="JPEG")
    assert load_folder().train.labels.bincount().tolist() == [12, 8, 8]


@pytest.mark.parametrize(
    ("splits", "sizes", "validates_on_test"),
    [
        (("train", "val", "test"), (30, 6, 3), False),
        (("Training", "Validation", "Testing"), (30, 6, 3), False),
        (("train", "valid"), (30, 6, 6), True),
        (("train", "test"), (27, 3, 6), False),
        (("train",), (24, 3, 3), False),
        (("",), (24, 3, 3), False),
    ],
)
def test_layouts(splits, sizes, validates_on_test):
    for split, count in zip(splits, (10, 2, 1), strict=False):
        write_classes(Path("photos", split), count=count)
    data = load_folder()
    assert (sizes_of(data), data.validates_on_test) == (sizes, validates_on_test)
    seen = [
        {image.numpy().tobytes() for image in pixels_of(split)} for split in (data.train, data.val, data.test)
    ]
    assert not seen[0] & (seen[1] | seen[2])


def test_a_class_may_be_called_train():
    write_classes("photos", ("bus", "train"), count=10)
    assert load_folder().classes == ("bus", "train")


@pytest.mark.parametrize(
    ("files", "part"),
    [
        (["train/a", "train/b", "val"], r"val is flat: .* val\.txt"),
        (["train/a", "train/b", "train"], "lies beside the class folders"),
        (["train/a", "train/b", "val/a", "valid/a"], "has both val and valid"),
        (["train/a", "train/b", "extra/a"], "has extra beside its splits"),
        (["val/a", "test/a"], "but no train"),
        (["a/train", "a/test", "b/train", "b/test"], "splits must be above the classes"),
        (["training_set/a", "test_set/b"], "look like splits"),
        (["TrainImages", "valset"], "look like splits"),
        (["2019/a", "2019/b", "2020/a", "2020/b"], "look like splits"),
        (["set/train/a", "set/train/b"], "Did you mean"),
        (["train/cat", "train/dog", "val/cats"], "has the class 'cats', and .* Did you mean 'cat'"),
        (["train/a"], "single class"),
        ([], "there is no folder"),
    ],
)
def test_an_unclear_layout_is_refused_with_its_cause(files, part):
    for folder in files:
        save(f"photos/{folder}/0.jpg")
    with pytest.raises(InputError, match=part):
        load_folder()


def test_the_class_map_comes_from_training_and_is_stored_with_the_weights():
    data = write_photo_set()
    shutil.rmtree("photos/val/b")
    for file in Path("photos/test/a").iterdir():
        file.unlink()
    loaded = load_folder()
    assert (loaded.val.labels.unique().tolist(), loaded.test.labels.unique().tolist()) == ([0, 2], [1, 2])
    summary = train(data=data, batch_size=8)
    assert checkpoint(summary, "best")["data"]["classes"] == ("a", "b", "c")
    assert (summary["metrics"]["test/top1"], "val/top5" in summary["metrics"]) == (100, False)


def test_an_accent_is_the_same_however_the_file_system_stores_it():
    write_classes("photos/train", ("caf\u00e9", "tea")), write_classes("photos/val", ("cafe\u0301",))
    assert load_folder().val.labels.tolist() == [0] * 4


@pytest.mark.parametrize("damage", ["cut", "empty", "text", "broken link"])
def test_a_bad_image_is_named_and_skipping_is_opt_in_and_counted(damage):
    data, file = write_photo_set(), Path("photos/train/b/3.jpg")
    content = {"cut": file.read_bytes()[:-100], "empty": b"", "text": b"<html>404</html>"}.get(damage)
    file.unlink()
    file.symlink_to("gone") if content is None else file.write_bytes(content)
    with pytest.raises(InputError, match=r"1 of 39 images(.|\n)*b/3\.jpg(.|\n)*skip_bad_images=true"):
        load_folder()
    assert load_folder(skip_bad_images=True).train.labels.bincount().tolist() == [8, 7, 8]
    assert train(data=data | {"skip_bad_images": True}, batch_size=8, epochs=1)["skipped_images"] == 1


def test_the_fingerprint_follows_content_and_labels_not_place():
    write_photo_set()
    before = load_folder().fingerprint
    shutil.copytree("photos", "moved")
    assert load_folder("moved").fingerprint == before
    Path("moved/train/a/7.jpg").rename("moved/train/b/!.jpg")
    assert load_folder("moved").fingerprint != before


def test_mean_and_deviation_are_over_all_training_pixels():
    write_photo_set()
    data = load_folder(train_size=12)
    std, mean = torch.std_mean(pixels_of(data.train) / 255, (0, 2, 3), correction=0)
    assert data.normalization.mean == pytest.approx(mean.tolist())
    assert data.normalization.std == pytest.approx(std.tolist())
    assert load_folder(mean=(0.5,)).normalization.mean == (0.5,)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("img/x 1.jpg cat\nimg/é.jpg dog\n", "utf-8"),
        ("img/x 1.jpg\tcat\r\nimg/é.jpg\tdog\r\n\r\n", "utf-16"),
        ('Label,Path,size\r\ncat,"img/x 1.jpg",3\r\ndog,img/é.jpg,4\r\n,,\r\n', "utf-8-sig"),
        ("image_id,label\nimg/x 1.jpg,cat\nimg/é.jpg,dog", "utf-8"),
        ("# mine\nimg\\x 1.jpg; cat\nimg\\é.jpg; dog", "utf-8"),
    ],
)
def test_list_files(text, encoding):
    save("photos/img/x 1.jpg"), save("photos/img/é.jpg")
    for split in ("train", "val"):
        Path(f"photos/{split}.csv").write_bytes(text.encode(encoding))
    data = load_folder(copies="keep")
    assert (data.classes, data.train.labels.tolist()) == (("cat", "dog"), [0, 1])


def test_a_lists_numbers_keep_their_values_and_it_labels_a_flat_folder():
    for split in ("train", "val"):
        names = [save(f"photos/{split}/{number}.jpg").name for number in range(12)]
        write(f"photos/{split}.txt", "".join(f"{name} {number}\n" for number, name in enumerate(names)))
    assert load_folder().val.labels.tolist() == list(range(12))


@pytest.mark.parametrize(
    ("last_line", "part"),
    [
        ("gone.jpg b", "there is no file 'gone.jpg'"),
        ("2.jpg", "expected a path and a class"),
        ("0.jpg b", "again"),
        pytest.param("x" * 200_000 + " b", "there is no file", id="long"),
    ],
)
def test_a_lists_mistake_has_its_line(last_line, part):
    for number in range(3):
        save(f"photos/{number}.jpg")
    with pytest.raises(InputError, match=f"mine.txt:3: .*{part}"):
        load_folder(train=write("photos/mine.txt", f"0.jpg a\n1.jpg b\n{last_line}"))


@pytest.mark.parametrize(
    ("text", "classes"),
    [
        ("0.jpg tench, Tinca\n#1.jpg shark, white\n#gone.jpg ray", ("shark, white", "tench, Tinca")),
        ('0.jpg,"a;b"\n#1.jpg,"c;d"', ("a;b", "c;d")),
        ("0.jpg,10.0\n#1.jpg,9", ("9", "10")),
    ],
)
def test_a_list_is_split_where_its_files_are_found(text, classes):
    save("photos/0.jpg"), save("photos/#1.jpg")
    write("photos/train.txt", text), write("photos/dev.txt", text)
    assert load_folder(copies="keep").classes == classes


def test_what_would_vanish_or_mislead_is_reported(caplog):
    for number, file in enumerate(write_classes("photos/train", count=10)):
        values = 4000 * np.random.default_rng(number).integers(0, 2, (8, 8), np.uint16)
        save(file, Image.fromarray(values), format="PNG")
    Path("photos/val").mkdir()
    load_folder(value_range="full")
    for part in ("val has no images", "nearly blank"):
        assert part in caplog.text
    Path("photos/train/d").symlink_to("unmounted")
    with pytest.raises(InputError, match="train/d is a broken link"):
        load_folder()
