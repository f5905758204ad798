"""The table of runs and the page of one: names, filters, columns, and what a score rests on."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from bitmill.report.analysis.names import label_groups
from bitmill.report.dashboard.live import Live
from support.browser import column
from support.experiments import train, write
from support.photos import save, write_classes
from support.reports import change_summary, write_labelled, write_recorded, write_run

RELEASED = Path(__file__).parents[1] / "compatibility/format-2/runs"


def page_of(folder):
    return Live(Path(folder)).run(".")


def names(*settings):
    return list(
        label_groups({str(place): ("exp", each, None) for place, each in enumerate(settings)}).values()
    )


def test_a_name_has_only_what_it_takes_to_tell_its_run_apart():
    plain = {"recipe": "supervised", "data.mean": None, "model": "cnn", "optimizer.lr": 0.1, "epochs": 10}
    plain |= {"batch_size": 32, "ema": None, "init_from": None}
    rounded = plain | {"recipe": "post-training", "data.mean": [0.30522299562508914], "epochs": 1}
    rounded |= {"batch_size": 128, "init_from": "weights 1234", "recipe.bits": 8}
    assert names(plain, plain | {"optimizer.lr": 0.01}, rounded, rounded | {"recipe.bits": 4}) == [
        "recipe=supervised lr=0.1",
        "recipe=supervised lr=0.01",
        "recipe=post-training bits=8",
        "recipe=post-training bits=4",
    ]
    assert names(plain, plain | {"data.mean": [0.30522299562508914]})[1] == "mean=[0.3052]"
    base = {f"key{number}": 0 for number in range(8)}
    found = names(base, *(base | {key: 1} for key in base))
    assert len(set(found)) == 9 and max(len(each.split()) for each in found) <= 3


def test_settings_without_a_part_in_the_result_are_neither_shown_nor_listed():
    trained = train(epochs=1)
    rounded = train(recipe={"name": "post-training", "bits": 8}, init_from=trained["run_dir"])
    scored = train(epochs=0, init_from=trained["run_dir"])
    binary = train(recipe="binarized", model="cnn", stop_after_steps=1)
    old = shutil.copytree(next(RELEASED.glob("rounded/*")), "old/rounded/run")
    shown = [dict(page_of(each)["settings"]) for each in (trained["run_dir"], rounded["run_dir"], old)]
    assert shown[0]["optimizer.lr"] == "0.05"
    assert not shown[0].keys() & {"distillation.weight", "data.augment.strong_views.strength"}
    for each in shown[1:]:
        assert "recipe.bits" in each and not each.keys() & {"optimizer.lr", "epochs", "data.augment.flip"}
    as_given = dict(page_of(scored["run_dir"])["settings"])
    assert as_given["epochs"] == "0" and "recipe.mixup" not in as_given
    assert "recipe.order_seed" in binary["settings"].keys() - dict(page_of(binary["run_dir"])["settings"])
    [section] = Live(Path("runs")).comparison({})["sections"]
    place, rows = section["settings"]["headers"].index("optimizer.lr"), section["settings"]["rows"]
    assert [row[place] for row in rows if "post-training" in row[0]] == [""]
    listed = Live(Path("runs")).runs()["settings"]["study/tiny"]
    assert "optimizer.lr" not in listed["shared"] | listed["own"][rounded["group"]]
    assert listed["own"][trained["group"]]["optimizer.lr"] == 0.05


def test_one_split_is_one_score_with_what_it_left_out(page, url):
    [photo, *_] = write_classes("photos/train", count=8)
    write_classes("photos/val", count=1)
    shutil.copy(photo, "photos/val/a/copy.jpg")
    write("photos/train/a/broken.jpg", "no picture")
    data = {"name": "folder", "root": "photos", "image_size": 16, "loader_workers": 0}
    summary = train(data=data | {"val_size": 0, "skip_bad_images": True}, epochs=2, batch_size=8)
    page.goto(f"{url}/#run/tiny/{summary['id']}")
    page.wait_for_selector(".tile")
    [tile] = page.locator(".tile:has-text('top1')").all_inner_texts()
    assert tile.startswith("validation and test") and "3 images\n1 more left out" in tile
    doubts = " ".join(page.locator(".alert.warning").all_inner_texts())
    assert "they picked the epoch" in doubts and "only 3 images: each is worth 33.3 points" in doubts
    left_out = page.inner_text(".card:has(h2:text('left out'))")
    assert "broken.jpg" in left_out and "copy.jpg" in left_out
    assert page.inner_text("main").count("broken.jpg") == 1 and "uploaded" not in page.inner_text(".tiles")
    assert "are its test images" in page.inner_text(".card:has(h2:text('Confusion'))")
    page.click("nav >> text=Runs")
    page.wait_for_selector("td.name")
    assert column(page, "test") == ["same images"]


def test_groups_count_in_place_of_their_images():
    correct = np.repeat(np.arange(20) < 16, 10)[None]
    [alone] = write_recorded("alone", correct)
    [grouped] = write_recorded("grouped", correct, groups=np.repeat(np.arange(20), 10))
    lines = [page_of(each)["scores"][1]["lines"] for each in (alone, grouped)]
    assert lines[0] == ["200 images", "95% interval: 73.8 to 85.3"] and not page_of(alone)["doubts"]
    assert lines[1][0] == "200 images of 20 groups" and float(lines[1][1].split()[2]) < 62
    assert "rests on only 20 groups" in page_of(grouped)["doubts"][1]


def test_thirty_long_classes_and_the_mistakes_files_can_be_read(page, url):
    classes = [f"Mercedes-Benz <b>{number}</b>-Class Convertible 2012" for number in range(30)]
    folder = write_run("a", 0, 50)
    cells = [(row, row, 1200) for row in range(30)] + [(row, (row + 1) % 30, 7) for row in range(30)]
    files = [save(f"photos/day {day}/a rather long name of a photo.jpg").absolute() for day in (1, 2)]
    mistakes = [
        {"image": place, "label": 0, "predicted": 1, "probability": 0.9}
        | {"photo": {"file": str(file), "bytes": 0, "sha256": ""}}
        for place, file in enumerate(files)
    ]
    write(folder / "details.json", json.dumps({"classes": classes, "confusion": cells, "mistakes": mistakes}))
    page.goto(f"{url}/#run/exp/{folder.name}")
    page.wait_for_selector(".heat")
    assert page.locator(".heat tbody th span").all_inner_texts() == classes
    first = page.locator(".heat tbody tr").first.locator("td").all_inner_texts()
    assert first == ["1200", "7", *[""] * 28, "1200 of 1207"] and "100% of the row" in page.inner_text(
        ".scale"
    )
    assert page.locator(".path").all_inner_texts() == [f"day {day}/{files[0].name}" for day in (1, 2)]
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        clipped = """() => [...document.querySelectorAll("html, .heat :is(th, td), .path")]
            .filter((node) => node.scrollWidth > node.clientWidth).length"""
        assert page.evaluate(clipped) == 0


@pytest.fixture
def runs(page, url):
    """Three runs, whose table is open."""
    wide = {f"model.a_long_key_{number}": "a-value-of-some-length" for number in range(8)}
    folders = [
        write_labelled("m", budget, [val], settings=wide | {"optimizer.lr": lr, "data.labels": True})[0]
        for budget, val, lr in ((50, 90, 0.1), (500, 96.126, 0.1), (None, 97, 0.01))
    ]
    change_summary(folders[0], model_bytes=400_000)
    page.set_viewport_size({"width": 1280, "height": 800})
    page.goto(f"{url}/#runs")
    page.wait_for_selector("td.name")
    return folders


def test_a_filter_takes_what_the_table_shows_and_names_its_own_mistakes(page, runs):
    for text, found in {
        "validation>95": ["97.00", "96.13"],
        "val=96.13": ["96.13"],
        "labels<100": ["90.00"],
        "Labels == 1,200": ["97.00"],
        f"id={runs[1].name[:6]}": ["96.13"],
        "lr = 0.1, test >= 95%": ["96.13"],
        "lr = labels>100": ["97.00", "96.13"],
        "model_size > 300 kB": ["90.00"],
        "status=“finished” lr!=0.1": ["97.00"],
        "valdation>95": "Nothing here has the key “valdation”. Did you mean validation",
        "lr<0,1": "“lr<” needs a number",
        "lr=5": "No run fits the filter.",
    }.items():
        page.get_by_label("Filter").fill(text)
        if isinstance(found, list):
            assert column(page, "validation") == found, text
        else:
            assert page.inner_text(".runs .empty").startswith(found)


def test_columns_are_chosen_by_keyboard_and_never_turn_a_wide_table_into_cards(page, runs):
    def headers():
        return [each.replace("\u200b", "") for each in page.locator("th.text").all_inner_texts()]

    usual = headers()
    page.get_by_role("button", name="Columns").press("Enter")
    for key in ("Tab", "Tab", "Space", "Tab", "Tab", "ArrowDown", "Shift+Tab", "Shift+Tab", "Shift+Tab"):
        page.keyboard.press(key)
    assert usual == ["data.label_budget", "optimizer.lr"]
    assert headers() == ["optimizer.lr"]
    page.keyboard.type("long_key")
    for key in ("Tab", "Space") * 8:
        page.keyboard.press(key)
    page.keyboard.press("Escape")
    assert page.evaluate("document.activeElement.id") == "columns" and page.locator(".chooser").count() == 0
    page.reload()
    page.wait_for_selector("td.name")
    assert headers() == ["optimizer.lr", *(f"model.a_long_key_{number}" for number in range(8))]
    assert page.locator("[data-stacked]").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 1280
    page.set_viewport_size({"width": 390, "height": 800})
    page.wait_for_selector("[data-stacked]")
