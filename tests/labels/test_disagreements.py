"""The sheet of test photos on which two models disagree."""

import csv
import os
import shutil
from pathlib import Path

import openpyxl
import pytest

from bitmill import InputError
from bitmill.labels import disagreements
from support.photos import picture, save, write_classes
from support.sheets import SHEET, Disputed, data_of

CLASSES = ("007", "Long sleeve", "café")


@pytest.fixture
def project():
    write_classes("photos", CLASSES)
    for place in range(8):
        save(f"new/{place}.jpg")
    return Disputed()


def rows_of():
    return [*csv.reader(SHEET.read_text("utf-8-sig").splitlines())]


def places_of(rows):
    return [int(Path(path).stem) for path, *_ in rows[1:]]


def filled(labels):
    header, *rows = rows_of()
    return [header, *([path, labels.get(int(Path(path).stem), label), code] for path, label, code in rows)]


def store(rows, separator=",", encoding="utf-8"):
    with SHEET.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=separator).writerows(rows)


def store_workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(SHEET.with_suffix(".xlsx"))


def shown_on(page):
    data = data_of(page)
    return {each["row"]: int(Path(data["table"][each["place"]][0]).stem) for each in data["photos"]}


def test_the_sheet_and_its_page_list_the_wanted_photos_in_an_order_that_tells_nothing(project):
    assert project.read() == {}
    page = project.write(5, 1, 2, 7)
    places = sorted([1, 2, 5, 7], key=lambda place: project.photos.hashes[place])
    assert rows_of()[0] == ["path", "label", "code"] and places_of(rows_of()) == places
    assert all((SHEET.parent / path).is_file() for path, *_ in rows_of()[1:])
    assert page == SHEET.with_suffix(".html") and shown_on(page) == dict(enumerate(places, 2))
    assert (data_of(page)["classes"], data_of(page)["noClass"]) == ([*CLASSES], "none of these")
    before = {file: file.stat().st_mtime_ns for file in SHEET.parent.iterdir()}
    project.write(7, 2, 1, 5)
    assert {file: file.stat().st_mtime_ns for file in SHEET.parent.iterdir()} == before
    assert project.read() == {}


@pytest.mark.parametrize("saved", [(";", "utf-8-sig"), ("\t", "utf-16"), (",", "utf-8"), "workbook"])
def test_it_is_read_as_spreadsheets_save_it(project, saved):
    project.write(*range(8))
    header, *rows = filled({0: 7, 1: "long-Sleeve ", 2: "CAFÉ", 3: "None of these", 4: "?", 5: "#N/A"})
    rows = [["Photos for Ann"], [], [*map(str.upper, header), "notes"], *sorted(rows)[:-1], rows[0]]
    if saved == "workbook":
        store_workbook(rows)
    else:
        store(rows, *saved)
    assert project.read() == {0: 0, 1: 1, 2: 2, 3: -1}


def test_later_rounds_keep_every_label_and_a_copy_of_any_notes(project):
    project.write(0, 1, 2)
    store([[*row, "blurred"] for row in filled({0: "café", 1: "a typing mistake"})])
    edited, places = SHEET.read_bytes(), places_of(rows_of())
    assert shown_on(project.write(2)) == {places.index(2) + 2: 2} and SHEET.read_bytes() == edited
    Path("new/1.jpg").rename("1.jpg")
    Disputed().write(2)
    assert [row[:2] for row in sorted(rows_of()[1:])] == [
        ["../../new/0.jpg", "café"],
        ["../../new/1.jpg", "a typing mistake"],
        ["../../new/3.jpg", ""],
    ]
    assert Path(f"{SHEET}.1.bak").read_bytes() == edited and Disputed().read() == {0: 2}


def test_a_workbook_beside_it_is_carried_over_in_its_order_and_never_changed(project):
    project.write(0, 1, 2)
    header, *rows = filled({0: "café"})
    store_workbook([header, *sorted(rows)])
    workbook = SHEET.with_suffix(".xlsx").read_bytes()
    assert shown_on(project.write(1, 2)) == {3: 1, 4: 2} and rows_of()[1][1] == "café"
    store(filled({1: "007"}))
    assert project.read() == {0: 2, 1: 0} and SHEET.with_suffix(".xlsx").read_bytes() == workbook
    store(filled({0: "007"}))
    with pytest.raises(InputError, match=r"label some images differently, such as .*0\.jpg"):
        project.read()
    os.utime(SHEET.with_suffix(".xlsx"), (0, 0))
    assert project.read() == {0: 0, 1: 0}
    SHEET.unlink()
    assert project.read() == {0: 2}


def test_a_label_follows_its_photo_and_never_passes_to_another(project, caplog):
    project.write(0, 1)
    store(filled({0: "café", 1: "007"}), ";")
    save("new/0.jpg", picture(99))
    Path("new/1.jpg").rename("new/9.jpg")
    moved = Disputed(shutil.move("new", "elsewhere"))
    assert moved.read() == {7: 0} and "1 labels are not used" in caplog.text
    moved.write(0)
    assert [row[:2] for row in sorted(rows_of()[1:])] == [
        ["../../elsewhere/0.jpg", ""],
        ["../../elsewhere/9.jpg", "007"],
        ["../../new/0.jpg", "café"],
    ]


def test_mistakes_name_their_row(project):
    project.write(0, 1)
    header, first, second = filled({0: "007", 1: "007"})
    for rows, problem in (
        ([header, first, [second[0], "long sleev", second[2]]], "row 3 .*Did you mean 'Long sleeve'"),
        ([header, [first[0], "None", first[2]]], "row 2 .*none of these"),
        ([header, first, second, [first[0], "café", first[2]]], "row 4 .*'café', and row 2 as '007'"),
        ([header, [*first[:2], second[2]], [*second[:2], first[2]]], "row 2 lacks the code"),
        ([header[:2], first[:2]], "needs one column 'code'"),
    ):
        store(rows)
        with pytest.raises(InputError, match=problem):
            project.read()


def test_a_sheet_that_is_saved_while_it_is_rewritten_stays(project, monkeypatch):
    project.write(0)
    csv_bytes = disagreements.csv_bytes
    monkeypatch.setattr(
        disagreements, "csv_bytes", lambda rows: store(filled({0: "café"})) or csv_bytes(rows)
    )
    with pytest.raises(InputError, match="saved just now"):
        project.write(0, 1)
    assert project.read() == {0: 2}


def test_any_file_name_stays_text_and_can_be_labelled(project):
    names = ["=1+1.jpg", '<b>, "x";.jpg', "two\nlines.jpg", "#é.jpg", os.fsdecode(b"\xff.jpg"), "no ending"]
    for seed, name in enumerate(names):
        save(SHEET.parent / name, picture(seed), format="jpeg")
    odd = Disputed(SHEET.parent)
    assert "<b>" not in odd.write(*range(6)).read_text()
    header, *rows = rows_of()
    assert all(path.startswith("./") or path[0].isalnum() for path, *_ in rows)
    store([header, *([path.replace("é", "?"), "007", code] for path, _, code in rows)])
    assert odd.read() == dict.fromkeys(range(6), 0)
