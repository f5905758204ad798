"""The labelling page in Chromium, and the way of its labels into the sheet."""

import os
import shlex
import shutil
import sys
from pathlib import Path

import openpyxl
import pytest
from typer.testing import CliRunner

import bitmill
from bitmill import InputError
from bitmill.cli.main import app
from bitmill.data.tables.discovery import label_files
from support.photos import NO_LOADER, save, write_classes
from support.sheets import PIXELS, SHEET, Disputed, rows_of, store, suggest, trained_on, write_unsorted


class Person:
    def __init__(self, page, downloads):
        self.page, self.downloads = page, downloads

    def open(self, file="to_label.html"):
        self.page.goto(Path(file).absolute().as_uri())

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def type(self, *names):
        for name in names:
            self.press("/")
            self.page.keyboard.insert_text(name)
            self.press("Enter")

    def save(self, folder=None):
        with self.page.expect_download() as download:
            self.press("Control+s")
        download.value.save_as(file := Path(folder or self.downloads, download.value.suggested_filename))
        return file

    def texts(self, selector):
        return self.page.locator(selector).all_inner_texts()

    @property
    def photo(self):
        return Path(self.page.inner_text("#original")).name

    @property
    def classes(self):
        return self.texts("#classes span")

    @property
    def count(self):
        return self.page.inner_text("#count")


@pytest.fixture
def person(page, downloads):
    return Person(page, downloads)


@pytest.fixture
def picks(person):
    """The names of the six photos that the open page asks about."""
    write_unsorted(count=4)
    found = suggest(6)
    person.open()
    return [Path(each).name for each in found["picks"]]


def edit(labels):
    """As in a spreadsheet, by the photos' names."""
    store([[path, labels.get(Path(path).name, label)] for path, label in rows_of()], separator=";")


def test_the_shown_commands_train_on_what_was_labelled_and_a_correction_is_another_run(person, monkeypatch):
    (project := Path("Ann's $HOME").absolute()).mkdir()
    monkeypatch.chdir(project)
    write_unsorted("[new] photos", 12)
    Path("experiment.yaml").write_text("mine")
    bitmill.suggest("[new] photos", 30, "-my sheet.csv", PIXELS)
    requests, truth = [], {}
    person.page.on("request", lambda each: requests.append(each.url))
    person.open("-my sheet.html")
    for _ in range(30):
        truth[person.photo] = name = person.photo[0]
        known = person.classes
        person.press(*([str(known.index(name) + 1)] if name in known else [name, "Enter"]))
    person.save()
    change, init, run = map(shlex.split, person.page.inner_text("#commands pre").splitlines())
    assert change == ["cd", str(project)] and len(requests) == 1
    said = CliRunner().invoke(app, [*init[1:], "--scratch"])
    assert said.exit_code == 0 and "6 more training images have no label" in said.stdout
    assert trained_on("-my sheet.csv") == truth and not [*project.glob("*.bak")]

    small = ["epochs=1", "steps_per_epoch=1", "threads=1", "model=cnn", NO_LOADER]
    assert run == ["bitmill", "run", "experiment-2.yaml"]
    first = bitmill.run(run[2], small, local=True)
    person.page.click(".card:has(h3:text('b')) .tile")
    person.press("a", "Enter")
    person.save()
    assert bitmill.run(run[2], small, local=True)["id"] != first["id"]
    assert len(trained_on("-my sheet.csv").items() - truth.items()) == 1


def test_skip_back_undo_and_a_reload(person, picks):
    person.type("cat", "dog")
    person.press("ArrowRight", "1")
    person.page.keyboard.down("2")
    person.page.keyboard.down("2")  # It is held down.
    person.page.keyboard.up("2")
    person.page.reload()
    assert (person.count, person.photo) == ("4 of 6 labelled, 1 skipped", picks[5])
    person.press("ArrowLeft", "ArrowLeft")
    assert person.page.inner_text("#answer span") == "cat"
    person.page.click("#classes :text('dog')")
    person.press("Enter", "Space")
    assert person.photo == picks[5]
    person.type("owl")
    assert person.texts("h3") == ["cat1", "dog3", "owl1", "Skipped1"]
    person.press("Control+z")
    assert (person.photo, person.classes) == (picks[5], ["cat", "dog"])
    person.press("Backspace", "ArrowRight", "Delete")
    person.save()
    assert trained_on() == {picks[0]: "cat", picks[1]: "dog", picks[3]: "cat"}


def test_a_near_miss_is_caught_and_another_name_stays_possible(person, picks):
    person.type("cat", "Red apple", "cherry", "grade 1", "A")

    def outcome(name):
        person.type(name)
        if person.page.is_visible("#doubt"):
            asked = person.page.inner_text("#doubt h2")
            person.press("Escape", "Escape")
            return asked.removeprefix("Did you mean ")
        taken = person.page.evaluate("answerOf(PHOTOS[5])")
        person.press(*["Escape", "Backspace"][: 2 if taken else 1], "Escape")
        return taken

    same = {"CAT": "cat", " red_apple ": "Red apple", "che": "cherry"}
    doubted = {
        "cats": "cat",
        "cta": "cat",
        "cherries": "cherry",
        "red aple": "Red apple",
        "apple": "Red apple",
    }
    expected = same | {name: f"“{meant}”?" for name, meant in doubted.items()}
    expected |= {name: name for name in ("cow", "B", "grade 2", "constructor")} | {"n/a": None}
    assert {name: outcome(name) for name in expected} == expected
    person.type("car")
    person.press("ArrowDown", "Enter")
    person.page.click(".tile:has-text('Row 5')")
    person.type("chery")
    person.page.click("#doubt :text('Rename')")
    person.save()
    assert [*map(trained_on().get, picks)] == ["cat", "Red apple", "chery", "chery", "A", "car"]


def test_the_classes_of_other_splits_are_offered_and_a_digit_has_its_own_key(person):
    write_unsorted("photos/train", 1)
    write_classes("photos/val", ("0", "1", "other"), 1)
    suggest()
    person.open()
    assert dict(zip(person.texts("#classes kbd"), person.classes, strict=True)) == {
        "0": "0",
        "1": "1",
        "2": "other",
    }
    person.press("1", "7", "Enter", "7")
    person.save()
    assert sorted(trained_on().values()) == ["1", "7", "7"]


def test_only_the_last_save_counts_and_edits_in_a_spreadsheet_stay(person, picks):
    person.type("cat", "dog", "owl")
    first = person.save()
    assert len(trained_on()) == 3
    edit({picks[0]: "lynx", picks[5]: "hen"})
    edited = Path("to_label.csv").read_bytes()
    person.page.click(".tile:has-text('Row 3')")
    person.press("3", "ArrowLeft", "Delete")
    person.save()
    person.press("Escape", "ArrowRight", "1")
    last = person.save()
    os.utime(last.rename(last.with_stem(f"{last.stem} (1)")), (0, 0))
    first.touch()
    expected = {picks[0]: "lynx", picks[1]: "owl", picks[3]: "cat", picks[5]: "hen"}
    assert trained_on() == expected and Path("to_label.csv.1.bak").read_bytes() == edited
    shutil.rmtree(person.downloads)
    assert trained_on() == expected

    person.press("Escape", "ArrowRight", "2")
    person.save(".")
    with pytest.raises(InputError, match=rf"labels 'photos/{picks[5]}' as 'dog', and .*label.csv as 'hen'"):
        trained_on()
    edit({picks[5]: ""})
    assert trained_on() == expected | {picks[5]: "dog"}


def test_two_devices_and_a_workbook_add_up_and_an_old_copy_wipes_nothing(person, picks, browser):
    blank = Path("to_label.csv").read_bytes()
    person.type("cat", "dog")
    person.save()
    assert len(trained_on()) == 2
    Path("to_label.csv").write_bytes(blank)
    assert trained_on() == {picks[0]: "cat", picks[1]: "dog"}

    book, rows = openpyxl.Workbook(), rows_of()
    for row in [*rows[:-1], [rows[-1][0], "hen"]]:
        book.active.append(row)
    book.save("to_label.xlsx")
    with browser.new_context(
        viewport={"width": 360, "height": 640}, is_mobile=True, has_touch=True
    ) as device:
        phone = Person(device.new_page(), ".")
        phone.open()
        for control in ("#skip", "#skip", "#search"):
            phone.page.tap(control)
        phone.page.keyboard.insert_text("owl")
        phone.page.tap("#classes button")
        phone.page.tap("#classes button")
        assert phone.page.evaluate("[document.body.scrollWidth, document.body.scrollHeight]") == [360, 640]
        assert phone.page.locator("#photo").bounding_box()["height"] > 280
        phone.save()
    assert [*map(trained_on().get, picks)] == ["cat", "dog", "owl", "owl", None, "hen"]


def test_a_save_that_is_not_found_is_asked_for(person, picks, caplog):
    person.type("cat", "dog")
    person.save()
    assert suggest(2)["labelled"] == 2
    person.open()
    person.press("1")
    lost = person.save("Desktop")
    with pytest.raises(InputError, match=r"no label yet for the 2 photos.* to_label-\w{8}-….csv into /"):
        bitmill.init("to_label.csv", "my.yaml")
    assert len(trained_on()) == 2 and "no label yet" in caplog.text
    lost.replace("to_label.csv")
    assert len(trained_on()) == 3


def test_progress_stays_with_its_page_and_a_later_round_only_offers_it(person, picks):
    person.press(*["ArrowRight"] * 5)
    person.type("cat")
    suggest(6)
    person.open()
    assert person.count.startswith("1 of 6")
    suggest(6, output="other.csv")
    person.open("other.html")
    assert person.count == "0 of 6 labelled" and person.page.is_hidden("#earlier")

    assert picks[5] not in [Path(each).name for each in suggest(2)["picks"]]
    person.open()
    assert (person.count, person.classes) == ("0 of 2 labelled", [])
    assert "has 1 label that never" in person.page.inner_text("#earlier")
    person.page.click("#adopt")
    person.save()
    assert trained_on() == {picks[5]: "cat"}


def test_a_sheet_that_is_begun_anew_takes_nothing_from_the_last(person, picks, caplog):
    person.type("cat", "dog")
    shutil.copy(person.save(), ".")
    Path("to_label.csv").unlink()
    assert suggest(6)["labelled"] == suggest(6)["labelled"] == 0
    assert "from the page of another sheet" in caplog.text
    person.open()
    assert person.count == "0 of 6 labelled" and person.page.is_hidden("#earlier")


def test_names_stay_text_and_other_columns_stay_whole(person):
    evil = "<img src=x onerror='window.hacked=1'>"
    for name in (f"{evil}.jpg", '=1+1, "é".jpg', "$data #1.jpg", "known.jpg", "held.jpg"):
        save(Path("photos", name))
    known = [["known.jpg", "</script><!--", "train"], ["held.jpg", "__proto__", "test"]]
    store([["path", "label", "split"], *known], "photos/labels.csv")
    names = [Path(each).name for each in suggest(output="photos/labels.csv")["picks"]]
    person.open("photos/labels.html")
    assert person.classes == ["</script><!--", "__proto__"]
    person.type(evil, '=A1, "x"')
    person.press("2")
    saved = person.save("photos")
    assert not any(cell.startswith("=") for row in rows_of(saved) for cell in row)
    expected = dict(zip(names, (evil, '=A1, "x"', "__proto__"), strict=True))
    assert label_files(Path("photos")) == [Path("photos/labels.csv")]
    assert trained_on("photos/labels.csv") == expected | {"known.jpg": "</script><!--"}
    assert rows_of("photos/labels.csv")[-2:] == known


def test_disagreements_have_their_classes_and_none_of_these(person, monkeypatch):
    write_classes("photos", [f"class {number:02}" for number in range(12)] + ["sandal"], 2)
    for place in range(4):
        save(f"new/{place}.jpg")
    monkeypatch.setattr(sys, "argv", ["/bin/bitmill", "minimize", "my file.yaml", "--under", "2ms"])
    search = Disputed()
    person.open(search.write(0, 1, 2))
    places = [int(Path(path).stem) for path, *_ in rows_of(SHEET)[1:]]
    assert person.classes == [*search.data.classes, "none of these"]
    person.type("zebra")
    assert (person.classes, person.count) == ([], "0 of 3 labelled")
    person.press("Escape", "?")
    person.type("sandel")
    person.save()
    assert person.page.inner_text("#commands pre").endswith("\nbitmill minimize 'my file.yaml' --under 2ms")
    assert search.read() == {places[0]: -1, places[1]: 12}

    search.write(places[2], 3)  # The open page is now that of the last round.
    person.press("Escape", "2")
    person.save()
    assert search.read() == {places[0]: -1, places[1]: 12, places[2]: 1}
    person.page.reload()
    assert person.count == "0 of 2 labelled"


def test_without_storage_it_says_so_and_still_saves(person, picks):
    person.page.add_init_script("Object.defineProperty(window, 'localStorage', {get() { throw Error() }})")
    person.page.reload()
    person.type("cat", "dog")
    person.save()
    assert person.page.is_visible("#unkept") and trained_on() == {picks[0]: "cat", picks[1]: "dog"}


def test_a_folder_that_is_labelled_whole_can_be_trained_on(person):
    write_unsorted(count=4)
    [init, _] = suggest(12)["commands"]
    person.open()
    for _ in range(12):
        person.type(person.photo[0])
    person.save()
    said = CliRunner().invoke(app, [*shlex.split(init)[1:], "--scratch"])
    assert said.exit_code == 0, said.output


def test_a_correction_of_only_the_case_and_a_row_filled_in_the_saved_file_count(person, picks):
    person.press("A", "Enter", "a", *["ArrowDown", "Enter"] * 2, "1")
    person.save()
    assert len(trained_on()) == 3
    person.page.click(".tile:has-text('Row 4')")
    person.press("2")
    *rows, (path, _, note) = rows_of(saved := person.save())
    store([*rows, [path, "B", note]], saved)
    trained_on()
    assert [label for _, label in rows_of()[1:]] == ["A", "a", "a", "", "", "B"]
