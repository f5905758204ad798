"""Saves of the labelling page that meet copies of their sheet, each other, and commands at work."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import bitmill
from bitmill import InputError
from bitmill.data.tables.page_saves import no_saves_taken
from bitmill.planning.planner import Planner
from support.photos import NO_LOADER
from support.sheets import data_of, rows_of, store, suggest, trained_on, write_unsorted


@pytest.fixture
def press_save(downloads, monkeypatch):
    """Writes what the page of twelve photos would save, with these labels for its first rows."""
    Path("project").mkdir()
    monkeypatch.chdir("project")
    write_unsorted(count=5)
    suggest(12)
    page = data_of("to_label.html")
    header, *rows = page["table"]

    def write(labels, number=1, progress="aaaaaa"):
        filled = zip(rows, [*labels, *[""] * 12], strict=False)
        file = downloads / f"to_label-{page['sheet']['id']}-{progress}-{number}.csv"
        store([[*header, "note"], *([path, label, "from the page"] for (path, _), label in filled)], file)
        return file

    return write


def labels_in(folder="."):
    trained_on(sheet := Path(folder, "to_label.csv"))
    return "".join(label for _, label in rows_of(sheet)[1:])


def test_an_old_copy_loses_none_of_several_saves(press_save, caplog):
    blank = rows_of()
    for number, labels in enumerate(("ab", "abab", "abac"), 1):
        press_save(labels, number)
        assert labels_in() == labels
    store(blank)
    assert labels_in() == "abac"

    blank[4][1] = "c"  # Now it could as well be that three were cleared.
    store(blank)
    assert labels_in() == labels_in() == "c"
    assert caplog.text.count("no longer has 3 labels that its page gave") == 1


def test_two_saves_that_disagree_can_be_settled_in_the_sheet(press_save):
    press_save("ab")
    press_save("cbb", progress="bbbbbb")
    with pytest.raises(InputError, match="Correct the wrong one"):
        labels_in()
    rows = rows_of()
    assert rows[1][1] in ("a", "c")
    rows[1][1] = ""
    store(rows)
    assert labels_in() in ("abb", "cbb")


@pytest.mark.parametrize("left_out", [(), (".*",)], ids=["with its record", "without"])
def test_a_copy_takes_only_the_saves_that_are_put_beside_it(press_save, left_out, caplog, monkeypatch):
    press_save("ab")
    assert labels_in() == "ab"
    shutil.copytree(".", "../copy", ignore=shutil.ignore_patterns(*left_out))
    later = press_save("abc", 2)
    assert labels_in("../copy") == "ab" and "To use them, move it beside the sheet" in caplog.text
    shutil.copy(later, "../copy")
    assert labels_in("../copy") == labels_in() == "abc"

    original = data_of("to_label.html")["sheet"]["id"]
    monkeypatch.chdir("../copy")
    assert suggest()["labelled"] == 3 and data_of("to_label.html")["sheet"]["id"] != original


def test_a_project_that_has_moved_and_a_link_to_its_sheet_take_saves(press_save):
    press_save("ab")
    moved = Path.cwd().rename(Path.cwd().with_name("moved"))
    (moved / "link.csv").symlink_to("to_label.csv")
    assert len(trained_on(moved / "link.csv")) == 2


def test_readers_at_once_find_the_same_labels(press_save):
    press_save("abab")
    press_save(["", "", "", "b", "c"], progress="bbbbbb")
    with ThreadPoolExecutor(6) as threads:
        assert [*threads.map(lambda _: len(trained_on()), range(6))] == [5] * 6


def test_a_save_during_a_sweep_waits_for_the_next_command(press_save, monkeypatch):
    press_save("ab" * 5)
    try_out = Planner.try_out

    def saving_meanwhile(*arguments):
        press_save("ab" * 6, 2)
        return try_out(*arguments)

    monkeypatch.setattr(Planner, "try_out", saving_meanwhile)
    data = {"name": "folder", "train": "to_label.csv"}
    settings = {"data": data, "model": "cnn", "epochs": 1, "batch_size": 2, "threads": 1}
    bitmill.sweep(settings | {"sweep": {"space": {"data.image_size": [16, 20]}}}, [NO_LOADER], local=True)
    assert len([*Path("runs").glob("*/*/summary.json")]) == 2
    with no_saves_taken():
        assert labels_in() == "ab" * 5
    assert labels_in() == "ab" * 6


def test_a_semicolon_is_quoted_since_calc_splits_there(press_save):
    press_save(["red; big", "b"])
    assert "red; big" in trained_on().values() and ',"red; big"' in Path("to_label.csv").read_text("utf-8")


def test_a_file_that_is_only_named_like_a_save_is_passed_over(downloads):
    write_unsorted(count=1)
    store(rows := [["path", "label"], ["photos/a0.jpg", "a"], ["photos/b0.jpg", "b"]])
    store(rows[:2], "to_label-20240131-120000-1.csv")
    assert labels_in() == "ab"
