"""A conclusion agrees with the table, the charts and the menus beside it."""

import itertools
from pathlib import Path

import numpy as np
import pytest

from bitmill.report.dashboard.live import Live
from bitmill.runs.sweep_file import SweepRecord
from bitmill.stats.effects import drawn_effects
from support.browser import column
from support.reports import change_summary, write_group, write_recorded, write_sweep

SENDING = {"exchange": "parameter-server"}
NOISE = np.array([0, 0.1, -0.1, 0.05])


def shown(**choices):
    return Live(Path("runs")).comparison(choices)["sections"]


def cells(section, header):
    headers, rows = section["results"]["headers"], section["results"]["rows"]
    return {row[1]: row[headers.index(header)] for row in rows}


def write_rates(plain, sparse):
    """The scores of two variants at the rates 1 and 2."""
    variants = ("plain", plain, 6900, 0), ("sparse", sparse, 1000, 1)
    points = [
        ({"variant": name, "optimizer.lr": lr}, list(score + np.arange(4) + noise * NOISE), {"sent": sent})
        for name, scores, sent, noise in variants
        for lr, score in enumerate(scores, 1)
    ]
    write_sweep(points, seeds=4, settings=SENDING, baseline="plain")


def test_with_a_baseline_at_each_rate_it_names_the_saving_of_the_table_and_the_best_ones_baseline():
    write_rates(plain=(80, 70), sparse=(85, 84))
    [section] = shown()
    best, cheapest = section["sentences"]
    assert best.endswith("It is ahead of its baseline, plain lr=1, by more than luck.")
    assert "of plain lr=1 (the best baseline) is sparse lr=1: 6.9x fewer bytes uploaded" in cheapest
    assert section["groups"][0]["savings"]["bytes/up"] == "6.9x less"


def test_matching_a_baseline_that_learned_nothing_is_no_saving():
    write_rates(plain=(10, 90), sparse=(10, 80))
    [section] = shown()
    assert cells(section, "test verdict")["sparse lr=1"] == "no worse than -1"
    assert not section["cheapest"] and "The closest is sparse lr=2: 6.9x" in section["conclusion"]


@pytest.mark.parametrize(("loss", "within"), [(0.3, "0.5"), (0.45, "0.5"), (0.85, ""), (0.9, ""), (1.6, "2")])
def test_a_setting_is_recommended_just_if_the_table_calls_it_no_worse(loss, within):
    write_rates(plain=(90, 50), sparse=(90 - loss, 50))
    [section] = shown(within=within)
    verdict = cells(section, "test verdict")["sparse lr=1"]
    assert bool(section["cheapest"]) == (verdict == f"no worse than -{within or 1}")
    assert section["within"] == float(within or 1) and f"within {within or 1} point" in section["conclusion"]


@pytest.mark.parametrize("loss", [0.86, 0.88])
def test_it_agrees_with_the_table_although_other_baselines_are_cheaper_too(loss):
    points = [
        ({"variant": name, "epochs": epochs}, list(score - drop + np.arange(4.0)), {"sent": sent * epochs})
        for name, sent, drop in (("plain", 6900, 0), ("sparse", 1000, loss - NOISE))
        for epochs, score in ((1, 50), (9, 90))
    ]
    write_sweep(points, seeds=4, settings=SENDING, baseline="plain")
    [section] = shown()
    is_no_worse = cells(section, "test verdict")["sparse epochs=9"] == "no worse than -1"
    assert bool(section["cheapest"]) == is_no_worse == (loss == 0.86)


def test_a_plug_ins_number_that_its_sweep_lowers_is_better_when_it_is_lower():
    errors = {"plain": 5, "good": 1, "bad": 9}
    points = [({"variant": name}, [90] * 4) for name in errors]
    folders = write_sweep(points, seeds=4, baseline="plain", metric="val/error", mode="min")
    for error, own in zip(errors.values(), folders, strict=True):
        for folder, value in zip(own, error * (1 + NOISE), strict=True):
            change_summary(folder, best={"val/error": value}, metrics={"test/error": value, "seconds": 1})
    [section] = shown()
    assert cells(section, "test verdict") == {"good": "better", "plain": "baseline", "bad": "worse"}
    assert section["conclusion"].endswith("and ahead of plain by more than luck.")


def test_the_best_on_validation_is_said_to_be_behind_where_the_test_shows_it():
    write_group("lucky", [95, 95.1, 95.2], test=70)
    write_group("sound", [90, 90.1, 90.2])
    assert shown()[0]["conclusion"].endswith("but behind kind=sound on test by more than luck.")


def test_without_a_test_split_of_its_own_the_lead_is_judged_on_validation():
    write_group("first", [95, 90, 99], validation="test")
    write_group("second", [90, 91, 92], validation="test")
    assert shown()[0]["conclusion"].endswith("not shown to be better than kind=second on validation.")


def write_repeated():
    for epochs, scores in ((4, (95, 85)), (2, (80, 90))):
        points = [({"optimizer.lr": lr, "epochs": epochs}, [each] * 2) for lr, each in enumerate(scores, 1)]
        folders = write_sweep(points)
    return folders


def test_runs_of_an_earlier_sweep_are_marked_and_neither_ranked_nor_on_a_front():
    write_repeated()
    [section] = shown()
    assert list(cells(section, "#").values()) == ["1", "2", "-", "-"]
    assert list(cells(section, "note").values()) == ["", "", *["not in the latest sweep"] * 2]
    assert section["conclusion"].startswith("lr=2 epochs=2 is best") and "scores better" in section["scope"]
    assert Live(Path("runs")).conclusions()["study/exp"] == section["conclusion"]
    for chart in section["tradeoffs"]:
        assert [chart["points"][place]["label"] for place in chart["front"]] == ["lr=2 epochs=2"]


def test_they_do_not_stand_in_for_a_sweep_that_has_yet_to_start():
    write_repeated()
    members = [{"id": "coming", "point": {"optimizer.lr": 3}, "seed": 0}]
    SweepRecord(metric="val/top1", mode="max", members=members).write(Path("runs/exp"))
    assert shown()[0]["conclusion"].startswith("No conclusion yet")


def test_on_other_images_they_have_their_own_table_after_the_sweeps():
    for folder in write_repeated()[0]:
        change_summary(folder, scored_on="new images")
    write_group("third", [1], scored_on="newer images")
    *_, last = shown()
    assert last["groups"][0]["rank"] == 1 and "not in their folder's latest sweep" in last["conclusion"]


def test_ten_random_points_show_an_obvious_effect_of_one_key_in_three():
    rng = np.random.default_rng(0)
    draws = zip(10 ** rng.uniform(-5, 0, 10), rng.random(10), rng.random(10), strict=True)
    points = [
        ({"lr": lr, "momentum": momentum, "decay": decay}, [12 + 78 / (1 + 0.001 / lr) + rng.normal()])
        for lr, momentum, decay in (map(float, each) for each in draws)
    ]
    write_sweep(points, seeds=1)
    rate, *others = shown()[0]["effects"]["effects"]
    assert rate["key"] == "lr" and rate["margin"] < rate["size"] < 80
    assert all(each["margin"] is None or each["size"] < each["margin"] < 100 for each in others)


@pytest.mark.parametrize("step", [0, 30])
def test_a_drawn_key_that_does_nothing_is_seldom_said_to_matter(step):
    rng, false = np.random.default_rng(0), 0
    for _ in range(200):
        values = rng.random((3, 10))
        levels = values.argsort().argsort() * 3 // 10
        scores = step * np.sin(3 * values[0]) + rng.normal(50, 3, 10)
        effects = drawn_effects(tuple(map(tuple, levels)), tuple(map(tuple, values)), tuple(scores))
        false += any(each.strength > 1 for each in effects[bool(step) :])
    assert false <= 10


def test_the_fastest_setting_is_not_called_best():
    scores = {"diverged": (10, 100), "quick": (89.9, 400), "slow": (90, 800)}
    for place, (name, (score, sent)) in enumerate(scores.items()):
        write_group(name, list(score + np.arange(4) + place * NOISE), sent=sent)
    first, second = shown(metric="seconds")[0]["sentences"]
    assert first.startswith("kind=diverged is lowest in seconds") and "scores worse than kind=slow" in first
    assert "within 1 point of kind=slow is kind=quick: 2x fewer seconds" in second


def test_one_process_has_uploaded_nothing():
    alone = {"data": "digits", "exchange": "allreduce", "exchange.users": 1}
    write_group("alone", [90], settings=alone)
    [section] = shown()
    assert "bytes/up" not in (*section["results"]["headers"], *section["rankings"])
    write_group("two", [80], settings=alone | {"exchange.users": 2})
    [section] = shown()
    assert cells(section, "bytes/up") == {"users=1": "0 B", "users=2": "1 kB"}
    assert [each["label"] for each in section["tradeoffs"][0]["points"]] == ["users=2"]


def test_the_page_says_what_the_scores_rest_on(page, url):
    [folder] = write_group("plain", [90], name="whole")
    assert shown()[0]["basis"] == [
        "The scores rest on 50 validation images and 360 test images. No image was left out."
    ]
    change_summary(folder, validation="test")
    assert "rest on 360 test images. The test images also served" in shown()[0]["basis"][0]
    left_out = "Left out 4 test images (such as a.jpg): each is a copy of a training image."
    write_recorded("a", np.arange(60) >= [[6]], np.arange(60) // 5, notices=[left_out], left_out=[{}])
    page.goto(f"{url}/#study/exp")
    page.wait_for_selector(".basis")
    assert page.locator(".basis li").all_inner_texts() == [
        "The scores rest on 60 validation photos of 12 groups and 60 test photos of 12 groups. "
        "The photos of a group count as one draw.",
        left_out,
    ]
    assert page.inner_text("main").count(left_out) == 1


def test_the_menus_show_what_the_conclusion_assumes(page, url):
    write_rates(plain=(90, 50), sparse=(88.5, 50))
    write_group("single", [70], name="single")

    def chosen(label):
        return page.get_by_label(label).locator("option:checked").inner_text()

    page.goto(f"{url}/#study/exp")
    assert chosen("Tolerance") == "1 point" and page.locator("tr[data-kind=answer]").count() == 0
    page.get_by_label("Tolerance").select_option(label="2 points")
    assert "no worse than -2" in page.inner_text("tr[data-kind=answer]")
    assert "within 2 points" in page.inner_text(".conclusion")
    page.get_by_label("Rank by").select_option("val/loss")
    page.get_by_label("Tolerance").wait_for(state="detached")
    assert page.locator(".alert.error").count() == 0
    page.goto(f"{url}/#study/single")
    page.wait_for_selector("h1:text-is('single')")
    assert chosen("Baseline") == "(no baseline)"


def test_under_early_stopping_parallel_coordinates_mark_the_conclusions_best(page, url):
    points = [({"lr": lr, "batch": batch}, [90 + lr + batch]) for lr in (1, 2) for batch in (0, 4)]
    _, *stopped = itertools.chain(*write_sweep(points, seeds=1, rungs=[1]))
    for folder in stopped:
        change_summary(folder, status="stopped", epochs=1, best={"val/top1": 89})
    page.goto(f"{url}/#study/exp")
    chart = page.locator(".chart[aria-label='Parallel coordinates']")
    orange = chart.evaluate("(node) => node.figure.traces.at(-1)")
    assert orange["text"][0].startswith("lr=1 batch=0<br>91") and orange["y"][2:] == [1, None]
    assert page.inner_text(".conclusion").startswith("lr=1 batch=0 is best")


def test_a_baseline_that_two_sweeps_share_is_compared_with_every_study(page, url):
    [shared, _] = write_sweep([({"variant": "plain"}, [90, 91]), ({"variant": "a"}, [80, 81])], "first")
    write_sweep([({"variant": "b"}, [70, 71])], "second")
    record = SweepRecord.read(home := Path("runs/second"))
    for seed, folder in enumerate(shared):
        record.members.append({"id": folder.name, "point": {"variant": "dense"}, "seed": seed})
        (home / folder.name).mkdir()
        for file in folder.iterdir():
            (home / folder.name / file.name).write_bytes(file.read_bytes())
    record.write(home)
    write_group("single", [60, 61], name="single")
    write_group("other", [50, 51], name="elsewhere", scored_on="other images")
    page.goto(f"{url}/#compare")
    menu = page.get_by_label("Compare all studies with")
    menu.select_option(label="first: plain")
    page.wait_for_selector("h2.study", state="detached")
    assert [each[:6] for each in column(page, "val difference")] == ["baseli", "-10.00", "-20.00", "-30.00"]
    assert menu.locator("option:checked").inner_text() == "first plain"
    assert "not compared with it" in page.inner_text(".alert.warning")
