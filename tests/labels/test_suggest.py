"""From unlabelled photos, through a spreadsheet, to a model."""

import shlex
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

import bitmill
from bitmill import InputError
from bitmill.cli.main import app
from support.experiments import settings_of, train, write
from support.photos import (
    NO_LOADER,
    load_folder,
    save,
    sizes_of,
    write_classes,
    write_photo_set,
)
from support.sheets import PIXELS, data_of, rows_of, store, suggest, write_unsorted


def classes_of(found):
    return "".join(sorted(Path(each).name[0] for each in found["picks"]))


def fill_in(classes="abc", separator=",", encoding="utf-8"):
    header, *rows = rows_of()
    filled = [[path, Path(path).name[0] if Path(path).name[0] in classes else ""] for path, _ in rows]
    store([header, *filled], separator=separator, encoding=encoding)


def test_each_round_covers_what_the_labels_so_far_do_not():
    write_unsorted()
    first = suggest()
    assert classes_of(first) == "abc" and first == suggest() | {"backup": None}
    fill_in("ab", ";", "utf-16")
    filled, second = Path("to_label.csv").read_bytes(), suggest(1)
    assert (classes_of(second), second["labelled"], second["unlabelled"]) == ("c", 2, 28)
    assert sorted(label for _, label in rows_of()[1:]) == ["", "a", "b"]
    assert Path(second["backup"]).read_bytes() == filled
    assert classes_of(suggest(1, "data.train=to_label.csv", output="photos/next.csv")) == "c"
    assert suggest(1, output="elsewhere/last.csv")["labelled"] == 2  # It finds the file among the photos.


def test_the_command_leads_to_a_trained_model():
    write_unsorted(count=20)
    said = CliRunner().invoke(app, ["suggest", "photos", "--count", "30", *PIXELS]).stdout
    fill_in()
    command = shlex.split(said.partition("Then: bitmill")[2])
    assert command == ["init", "to_label.csv", "data.unlabelled=photos"]
    assert "30 more training images have no label" in CliRunner().invoke(app, [*command, "--scratch"]).stdout
    summary = bitmill.run(
        "experiment.yaml", ["epochs=1", "steps_per_epoch=2", "threads=1", NO_LOADER], local=True
    )
    assert settings_of("experiment.yaml").recipe.name == "fixmatch" and summary["status"] == "finished"


@pytest.mark.parametrize(("labels", "recipe"), [(21, "label-propagation"), (45, "supervised")])
def test_init_fine_tunes_once_the_classes_have_enough_labels(labels, recipe):
    write_unsorted(count=20)
    suggest(labels)
    fill_in()
    bitmill.init("to_label.csv", "my.yaml", ["data.unlabelled=photos"])
    assert settings_of("my.yaml").recipe.name == recipe


@pytest.mark.parametrize("blank", [",", "", ", "])
def test_blank_rows_are_unlabelled(blank):
    write_photo_set(count=5)
    rows = [
        f"train/{name}/{number}.jpg{f',{name}' if number > 3 else blank}"
        for name in "abc"
        for number in range(5)
    ]
    write("photos/sheet.csv", "\n".join(["path,label", *rows]))
    places = {"train": "photos/sheet.csv", "val": "photos/val", "test": "photos/test"}
    data = load_folder(**places)
    assert (sizes_of(data), len(data.all_images), data.classes) == ((3, 9, 6), 15, ("a", "b", "c"))
    recipe = {"name": "label-propagation", "neighbours": 3}
    metrics = train(data={"name": "folder", "image_size": 16, "loader_workers": 0} | places, recipe=recipe)[
        "metrics"
    ]
    assert (metrics["labels"], metrics["test/top1"]) == (3, 100)


def test_an_unlabelled_folder_counts_in_the_id_and_never_holds_a_scored_photo():
    data = write_photo_set(count=2) | {"unlabelled": "photos/more"}
    write_unsorted("photos/more", 3)
    shutil.copy("photos/test/a/0.jpg", "photos/more/copy.jpg")
    settings = {"data": data, "recipe": "fixmatch", "batch_size": 4, "epochs": 1}
    assert len(settings_of(settings | {"model": "cnn"}).load_data().all_images) == 6 + 9
    before = train(**settings)
    save("photos/more/new.jpg")
    assert train(**settings)["id"] != before["id"] and before["metrics"]["labels"] == 6
    with pytest.raises(InputError, match=r"name it as data\.unlabelled"):
        load_folder()


def test_class_folders_are_labels_and_scored_photos_are_left_out():
    write_classes("photos/train", "ab", 2)
    write_classes("photos/val", "abc", 2)
    assert suggest(50)["labelled"] == 0  # Nothing says that the folders are classes.
    write_unsorted("photos/unlabelled", 4)
    found = suggest(50)
    assert (found["labelled"], len(found["picks"]), Path(found["picks"][0]).name[0]) == (4, 12, "c")
    assert Path(found["data"]["val"]) == Path("photos/val").resolve()
    assert suggest(50, "data.labels=false", output="other.csv")["labelled"] == 0
    write("photos/labels.csv", "path,label\ntrain/a/0.jpg,b\n")
    with pytest.raises(InputError, match=r"is 'b' in .*labels\.csv, and 'a' in"):
        suggest()


def test_names_stay_text_and_bad_photos_are_skipped(caplog):
    for name in ("=1+1.jpg", '<b>"é,;.png', " space.jpg", "#1.jpg", "two\nlines.jpg", "known.jpg"):
        save(Path("photos", name))
    write("photos/broken.jpg", "no image")
    write("photos/to_label.csv", "path,label\nknown.jpg,=<i>\n")
    found = suggest(9, output="photos/to_label.csv")
    assert len(found["picks"]) == 4 and "broken.jpg" in caplog.text and "lines.jpg" in caplog.text
    assert not any(cell[:1] in ("=", "+", "-", "@") for row in rows_of(found["file"]) for cell in row)
    page = Path(found["page"]).read_text("utf-8")
    assert len(data_of(found["page"])["photos"]) == 4 and "<b>" not in page and "<i>" not in page
    again = suggest(9, output="photos/to_label.csv")
    assert again["picks"] == found["picks"] and rows_of(found["file"])[-1] == ["known.jpg", " =<i>"]


@pytest.mark.parametrize(
    ("arguments", "options", "part"),
    [
        ((0,), {}, "from 1 to 2,000"),
        ((3,), {"output": "labels.xlsx"}, "ends in .csv"),
        ((3,), {"output": "index.csv"}, "did not write"),
        ((3, "epochs=3"), {}, "no effect on suggest"),
        ((3, "data.train=absent.csv"), {}, "absent.csv"),
        ((3, "data.train=all.csv"), {}, "no photo left"),
    ],
)
def test_what_cannot_be_is_refused(arguments, options, part):
    write_unsorted(count=1)
    write("index.html", "mine")
    write("all.csv", "".join(f"photos/{name}0.jpg,{name}\n" for name in "abc"))
    with pytest.raises(InputError, match=part):
        suggest(*arguments, **options)
    assert Path("index.html").read_text() == "mine" and not Path("to_label.csv").exists()


def test_a_run_is_scored_again_also_once_its_unlabelled_photos_are_gone(caplog):
    write_classes("photos", count=10)
    write_unsorted("more", 2)
    data = {"name": "folder", "root": "photos", "unlabelled": "more", "image_size": 16, "loader_workers": 0}
    summary = train(data=data, recipe="logistic-probe")
    for _ in range(2):
        assert bitmill.evaluate(summary["run_dir"])["test/loss"] == pytest.approx(
            summary["metrics"]["test/loss"], abs=1e-5
        )
        shutil.rmtree("more", ignore_errors=True)
    assert "changed" not in caplog.text


def test_rows_of_other_splits_are_carried_over_and_stay_out_of_training():
    write_unsorted(count=5)
    rows = [
        f"{name}{number}.jpg,{name},{split}"
        for name in "abc"
        for number, split in enumerate(("train", "val", "test"))
    ]
    write("photos/labels.csv", "\n".join(["path,label,split", *rows]))
    write("photos/labels.xlsx", "the spreadsheet that it was saved from")
    for output in ("to_label.csv", "photos/labels.csv", "photos/labels.csv"):
        found = suggest(2, output=output)
        data = settings_of({"model": "cnn", "data": found["data"]}).load_data()
        assert (found["labelled"], found["unlabelled"], sizes_of(data), len(data.all_images)) == (
            3,
            6,
            (3, 3, 3),
            9,
        )


def test_a_test_folder_without_labels_is_neither_scored_nor_trained_on():
    write_unsorted("photos/train", 2)
    save("photos/test/0.jpg")
    assert suggest()["data"] == {
        "name": "folder",
        "train": str(Path("to_label.csv").resolve()),
        "unlabelled": str(Path("photos/train").resolve()),
    }


def test_notes_of_several_lines_and_deleted_picks_do_no_harm(caplog):
    write_unsorted(count=2)
    write(
        "to_label.csv",
        'path,label,notes\nphotos/a0.jpg,a,"ripe,\nor ""not"""\nphotos/gone.jpg,,\nphotos/b0.jpg,b,\n',
    )
    assert classes_of(suggest(1)) == "c" and "gone.jpg" in caplog.text
