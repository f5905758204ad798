"""Intervals over seeds and images, corrected verdicts, and "no worse than"."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

import bitmill
from bitmill import InputError
from bitmill.cli.main import app
from bitmill.report.analysis.comparison import compare_groups
from bitmill.report.analysis.index import Index
from bitmill.report.analysis.verdicts import verdict
from bitmill.report.dashboard.live import Live
from bitmill.report.render.conclusion import conclude
from bitmill.report.render.latex import as_latex
from bitmill.report.render.notes import section_notes
from bitmill.report.render.text_formats import as_markdown, records
from bitmill.stats.difference import Difference
from bitmill.stats.paired import PairedDifference
from bitmill.stats.seeds import estimate
from support.experiments import folder_of, train
from support.reports import change_summary, report_of, write_group, write_recorded


def section(**options):
    [found] = compare_groups(Index(Path("runs")), **{"baseline": "kind=base"} | options)
    return found


def rows(**options):
    return {row["label"].removeprefix("kind="): row for row in records(section(**options))}


def simulated(rng, settings, seeds, images):
    """Settings that are all right 90% of the time. Each has images that suit it."""
    shapes = {(images,): 0.93, (settings, 1, images): 0.2, (settings, seeds, images): 0.3}
    return 1.28 + sum(rng.normal(0, deviation, shape) for shape, deviation in shapes.items()) > 0


def difference(setting, baseline):
    over_seeds = estimate(list(100 * (setting.mean(1) - baseline.mean(1))))
    return Difference(over_seeds, PairedDifference.of(setting, baseline), 90)


def test_ten_identical_rivals_are_seldom_better_or_worse():
    rng, tables = np.random.default_rng(0), {1: 0, 10: 0}
    for baseline, *rivals in rng.normal(90, 1, (600, 11, 3)):
        found = [Difference(estimate(list(each - baseline)), None, 90) for each in rivals]
        for comparisons in tables:
            tables[comparisons] += any(verdict(each, "val/top1", comparisons) == "better" for each in found)
    assert tables[10] / 600 <= 0.05 and tables[1] / 600 > 0.14


@pytest.mark.parametrize("seeds", [2, 5])
def test_nor_are_they_where_the_images_favour_some(seeds):
    rng, false = np.random.default_rng(0), 0
    for _ in range(100):
        baseline, *rivals = simulated(rng, 11, seeds, 360)
        verdicts = {verdict(difference(each, baseline), "val/top1", 10) for each in rivals}
        false += bool(verdicts & {"better", "worse"})
    assert false <= 5


def test_the_table_is_corrected_for_its_comparisons():
    write_group("base", [80, 80, 80])
    write_group("rival", [82, 82.5, 83])
    assert rows()["rival"]["test_verdict"] == "better"
    for number in range(9):
        write_group(number, [80, 80.1, 79.9])
    rival = rows(within=1)["rival"]
    assert (rival["comparisons"], rows()["rival"]["test_verdict"]) == (10, "too few seeds: cannot tell")
    assert rival["test_lower_bound"] == pytest.approx(2.5 - stats.t.ppf(1 - 0.005, 2) * 0.5 / 3**0.5)
    assert "table's 10 comparisons (Bonferroni)" in " ".join(section_notes(section()))


def test_too_few_seeds_are_told_from_as_good_and_a_tolerance_adds_no_worse():
    scores = {"base": [98.4, 98.6], "far": [62, 78.5], "same": [98.52, 98.82], "tied": [98.4, 98.6]}
    scores |= {"bit worse": [97.9, 98.11], "worse": [95.4, 95.61], "better": [99.4, 99.61]}
    for name, own in scores.items():
        write_group(name, own)
    plain, tolerant = rows(), rows(within=2)
    assert {name: (plain[name]["val_verdict"], tolerant[name]["val_verdict"]) for name in scores} == {
        "base": ("baseline", "baseline"),
        "far": ("too few seeds: cannot tell", "too few seeds: cannot tell"),
        "same": ("not distinguishable", "no worse than -2"),
        "tied": ("not distinguishable", "too few seeds: cannot tell"),
        "bit worse": ("worse", "no worse than -2"),
        "worse": ("worse", "worse"),
        "better": ("better", "better"),
    }


@pytest.mark.parametrize("within", [0, -1, 100, float("nan"), "1", True])
def test_a_bad_tolerance_is_refused(within):
    with pytest.raises(InputError, match="--within: expected points of accuracy"):
        bitmill.compare(".", within=within)


def test_a_tolerance_needs_a_baseline_and_an_accuracy():
    write_group("base", [1, 2])
    write_group("other", [1, 2])
    with pytest.raises(InputError, match=r"needs a baseline.*kind=other"):
        section(baseline=None, within=1)
    with pytest.raises(InputError, match="compared by val/loss"):
        section(metric="val/loss", within=1)


def test_twenty_photos_of_each_patient_say_as_much_as_one():
    setting, baseline = simulated(np.random.default_rng(1), 2, 3, 30)
    groups = np.repeat(np.arange(30), 20)
    older, *_ = write_recorded("base", baseline[:, groups], groups)
    for folder in write_recorded("many", setting[:, groups], groups):
        change_summary(folder, model_bytes=100)
    record = json.loads((older / "correct.json").read_text())
    del record["test"]["groups"]
    (older / "correct.json").write_text(json.dumps(record))
    found, alone = rows(within=50), PairedDifference.of(setting, baseline).lower_bound(0.05)
    assert 1.05 * alone < found["many"]["test_lower_bound"] <= alone
    assert found["base"]["test_shown_margin"] > 10
    assert "600 test photos of 30 groups" in " ".join(section_notes(section()))
    assert "over seeds and 30 groups of photos" in conclude(section(within=50)).text


def test_runs_that_were_scored_on_other_images_are_no_pair():
    write_group("base", [80, 80, 80])
    change_summary(write_group("rival", [81, 81, 99])[-1], scored_on="relabelled")
    assert rows()["rival"]["test_difference"] == 1


@pytest.mark.parametrize("damage", [{"images": 99}, {"groups": [0]}, {"groups": None}, {"groups": "ab"}])
def test_a_damaged_record_is_not_used(damage):
    for folder in write_recorded("base", np.arange(100) >= [[10], [30]]):
        record = json.loads((folder / "correct.json").read_text())
        (folder / "correct.json").write_text(json.dumps(record | {"test": record["test"] | damage}))
    assert (rows()["exp"]["val_covers"], rows()["exp"]["test_covers"]) == ("seeds and images", "seeds")


def test_a_gain_on_a_few_images_is_no_longer_better_and_every_output_says_so(opened):
    baseline = np.tile(np.arange(400) >= 40, (6, 1))
    setting = np.tile((np.arange(400) >= 30) & (np.arange(400) < 394), (6, 1))
    write_recorded("base", baseline)
    write_recorded("lucky", setting)
    older = write_recorded("older", setting)
    (older[0] / "correct.json").unlink()
    found, paired = rows(within=0.5), PairedDifference.of(setting, baseline)
    lucky, margin = found["lucky"], paired.upper_bound(0.025) - 1
    assert (lucky["test_verdict"], found["older"]["test_verdict"]) == (
        "too few images: cannot tell",
        "better",
    )
    assert (lucky["test_covers"], found["older"]["test_difference_covers"]) == ("seeds and images", "seeds")
    assert (lucky["test_margin"], lucky["test_difference_margin"]) == pytest.approx((0, 0), abs=1e-9)
    assert lucky["test_difference_shown_margin"] == pytest.approx(margin)
    assert lucky["test_lower_bound"] == pytest.approx(paired.lower_bound(0.05 / 2))
    assert lucky["test_shown_margin"] == pytest.approx(196 * (0.91 * 0.09 / 400) ** 0.5, rel=0.02)

    live = Live(Path("runs"))
    [data] = live.comparison({"baseline": "kind=base"})["sections"]
    assert [row[-1] for row in data["results"]["rows"] if row[1] != "kind=older"] == ["", ""]
    point = next(each for each in data["tradeoffs"][0]["points"] if each["label"] == "kind=lucky")
    assert point["test"] == [lucky["test"], lucky["test_shown_margin"]]
    for text in (str(data), as_markdown(report_of(section())), as_latex(report_of(section()))):
        assert re.search(rf"\+1\.00 \S+ {margin:.2f}", text) and re.search("rows marked .seeds only'", text)
        assert re.search("missing for 1 run.*bitmill report .* --rescore", text)
    opened.clear()
    assert live.comparison({"baseline": "kind=base"})["sections"] == [data] and not opened


def test_other_metrics_and_records_that_contradict_a_score_keep_to_seeds():
    first, second = write_recorded("base", np.arange(100) >= [[10], [30]])
    assert [rows(metric=name)["exp"]["val_covers"] for name in ("val/top1", "val/loss")] == [
        "seeds and images",
        "seeds",
    ]
    shutil.copy(first / "correct.json", second)
    assert rows()["exp"]["val_covers"] == "seeds" and "seeds only" in section_notes(section())[0]


def test_rescoring_gives_older_runs_their_records_and_survives_one_without_weights(monkeypatch):
    monkeypatch.setattr("bitmill.report.render.figures.figure_files", lambda *_: {})  # They take seconds.
    *sound, broken = (
        folder_of(train(epochs=1, seed=seed % 2, batch_size=50 - seed // 2)) for seed in range(3)
    )
    for folder in (*sound, broken):
        folder.correct_file.unlink()
    shutil.rmtree(broken.path / "checkpoints")
    result = CliRunner().invoke(app, ["report", "--rescore", "--json"], catch_exceptions=False)
    assert result.exit_code == 0 and f"Cannot rescore {broken.id}" in result.stderr
    found = json.loads(result.stdout)["sections"][0]["rows"]
    assert {row["n"]: row["test_covers"] for row in found} == {2: "seeds and images", 1: None}
