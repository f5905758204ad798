import csv
import json
import re
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from typer.testing import CliRunner

import bitmill
from bitmill import InputError
from bitmill.cli.main import app
from bitmill.report.analysis.comparison import compare_groups
from bitmill.report.analysis.index import Index
from bitmill.report.analysis.names import differing_keys
from bitmill.report.render import charts
from bitmill.report.render.table import results_table
from bitmill.report.render.text_formats import records
from bitmill.stats.ranking import pareto_front
from support.experiments import DROPOUT_NET, TINY, train, write
from support.reports import HOSTILE, write_group, write_run


def sections(**options):
    return compare_groups(Index(Path("runs")), **options)


def rows(**options):
    [section] = sections(**options)
    return {row["label"].removeprefix("kind="): row for row in records(section)}


def test_intervals_and_paired_differences_are_scipys():
    base, steady, noisy = [80, 85, 90, 70], [81, 86.2, 90.9, 71], [84, 83, 93, 70]
    for name, scores in {"base": base, "steady": steady, "noisy": noisy, "poor": [70, 74, 80, 61]}.items():
        write_group(name, scores)
    found = rows(baseline="kind=base")
    low, high = stats.ttest_1samp(noisy, 0).confidence_interval()
    assert (found["noisy"]["val"], found["noisy"]["val_margin"]) == pytest.approx(
        ((low + high) / 2, (high - low) / 2)
    )
    low, high = stats.ttest_rel(steady, base).confidence_interval()
    assert found["steady"]["val_difference_margin"] == pytest.approx((high - low) / 2)
    assert [(label, row["n"], row["val_verdict"]) for label, row in found.items()] == [
        ("noisy", 4, "too few seeds: cannot tell"),
        ("steady", 4, "better"),
        ("base", 4, "baseline"),
        ("poor", 4, "worse"),
    ]


def test_differences_pair_by_seed_and_one_seed_tells_nothing():
    write_group("base", [10, 20, 30])
    write_run("one", 2, 99)
    write_run("apart", 7, 50)
    found = rows(baseline="kind=base")
    one = found["one"]
    assert (one["val_margin"], one["val_difference"], one["val_verdict"]) == (
        None,
        69,
        "one seed: cannot tell",
    )
    assert found["apart"]["val_verdict"] == "no seed in common"
    assert "differences from 1 shared seed" in results_table(sections(baseline="kind=base")[0]).rows[0]


def test_a_few_equal_differences_prove_nothing():
    write_group("base", range(6))
    write_group("few", [2, 3])
    write_group("many", range(2, 8))
    assert [row["val_verdict"] for row in rows(baseline="kind=base").values()] == [
        "better",
        "baseline",
        "too few seeds: cannot tell",
    ]


def test_every_differing_setting_is_listed_and_no_key_that_only_follows_from_a_name():
    sgd, adam = {"o": "sgd", "o.lr": 1, "o.momentum": 0.9}, {"o": "adam", "o.lr": 2, "o.beta": 0.9}
    assert differing_keys([sgd, adam]) == ["o", "o.lr"]
    assert differing_keys([{"model": "net"}, {"model": "net", "model.width": 4}]) == ["model.width"]


def test_a_baseline_variant_serves_each_of_its_points_even_as_a_twin_or_under_a_cost():
    block = {
        "variants": {"twin": {}, "base": {}},
        "space": {"optimizer.lr": [1e-4, 0.05]},
        "baseline": "base",
    }
    bitmill.sweep(TINY | {"sweep": block}, local=True)
    for options in ({}, {"metric": "bytes/up"}, {"baseline": "base"}):
        assert [row["val_verdict"] for row in rows(**options).values()] == ["baseline"] * 2
    bitmill.sweep(TINY | {"sweep": block}, ["epochs=1"], local=True)
    assert sorted(label for label in rows() if "epochs=" not in label) == ["twin lr=0.0001", "twin lr=0.05"]
    assert sum("epochs=4" in label for label in rows()) == 2


def test_unfinished_runs_are_marked_and_never_averaged_and_test_scores_never_select():
    write_group("base", [50, 51], test=99)
    write_group("honest", [60, 61], test=10)
    write_group("lucky", [90, 91])
    write_run("lucky", 2, 0, status="failed", error="diverged")
    write_run("early", 0, 95, status="stopped", epochs=1)
    write_run("killed", 0, 95, status="running", epochs=2)
    found = rows(baseline="kind=base")
    assert [
        (label, row["rank"], row["val"], row["unfinished"], row["bytes/up_front"])
        for label, row in found.items()
    ] == [
        ("honest", 1, 60.5, "", True),
        ("base", 2, 50.5, "", False),
        ("lucky", None, 90.5, "1 failed", False),
        ("killed", None, None, "died after epoch 2 of 4", False),
        ("early", None, None, "stopped after epoch 1 of 4", False),
    ]
    assert found["lucky"]["val_verdict"] == "incomplete: cannot tell"
    with pytest.raises(InputError, match="test scores"):
        sections(metric="test/top1")


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), max_size=12))
def test_the_front_is_what_nothing_dominates(points):
    def is_dominated(point):
        return any(other != point and other[0] <= point[0] and other[1] >= point[1] for other in points)

    assert sorted(pareto_front(points)) == [
        place for place, each in enumerate(points) if not is_dominated(each)
    ]


def test_times_from_other_hardware_stay_out_of_the_front():
    write_run("a", 0, 90, sent=900)
    write_run("b", 0, 80, sent=500)
    write_run("c", 0, 95, sent=100, threads=8)
    found = rows()
    assert [(row["seconds_front"], row["bytes/up_front"]) for row in found.values()] == [
        (False, True),
        (True, False),
        (True, False),
    ]


def test_curves_are_means_with_bands():
    write_group("a", [10, 20])
    index = Index(Path("runs"))
    [curve] = charts.curves(compare_groups(index)[0])["val/top1"]
    assert (curve["x"], curve["y"]) == ([1, 2, 3, 4], [12, 13, 14, 15])
    assert curve["margin"] == pytest.approx([5 * 12.706] * 4, rel=1e-4)


def test_real_runs_group_by_what_they_compute_whatever_their_folders():
    write("net.py", DROPOUT_NET)
    for seed in range(2):
        train(seed=seed, model="net.py:build", epochs=1, name=f"name{seed}")
    train(model="net.py:build", epochs=1, name="twin")
    write("net.py", DROPOUT_NET.replace("0.5", "0.4"))
    train(model="net.py:build", epochs=1, name="name0")
    train(data={"name": "digits", "val_size": 60}, epochs=1)
    first, other = sections()
    assert sorted(len(group.runs) for group in first.groups) == [1, 2] and len(other.groups) == 1
    assert "settings.model.code" in records(first)[0]
    assert len({group.label for group in first.groups}) == 2


@pytest.mark.usefixtures("empty_figures")
def test_a_sweeps_variants_metric_and_baseline_carry_over_to_every_file():
    block = {
        "variants": {"plain": {}, "slow": {"optimizer.lr": 1e-4}},
        "seeds": 2,
        "baseline": "plain",
        "metric": "val/loss",
    }
    bitmill.sweep(TINY | {"sweep": block}, local=True)
    write("runs/tiny/report/figures/2-curves.pdf", "stale")
    result = CliRunner().invoke(app, ["report", "runs/tiny"], catch_exceptions=False)
    assert re.search(r"2 +slow +2 .* worse", result.stdout)
    assert {file.name for file in Path("runs/tiny/report").rglob("*.*")} == {
        "report.html",
        *(f"table.{kind}" for kind in ("md", "csv", "tex")),
        *(f"{name}.{kind}" for name in ("curves", "model-bytes", "seconds") for kind in ("pdf", "png")),
    }
    first, second = csv.DictReader(Path("runs/tiny/report/table.csv").read_text().splitlines())
    assert (first["label"], first["metric"], second["settings.optimizer.lr"]) == (
        "plain",
        "val/loss",
        "0.0001",
    )
    assert [
        each.baseline_of(each.groups[0]).label
        for each in (*sections(baseline="lr=1e-4"), *sections(baseline=second["runs"][:8]))
    ] == ["slow"] * 2
    for wanted, part in (("slwo", "Did you mean 'slow'"), ("epochs=4", "fits several")):
        with pytest.raises(InputError, match=part):
            sections(baseline=wanted)

    write(f"runs/tiny/{second['runs'].split()[1]}/summary.json", "{")
    assert rows()["slow"]["unfinished"] == "1 unreadable"
    shutil.rmtree(f"runs/tiny/{second['runs'].split()[1]}")
    assert rows()["slow"]["unfinished"] == "1 not started"


@pytest.mark.usefixtures("empty_figures")
def test_users_text_stays_text():
    write_group("plain", [1, 2], name="@SUM(A1)")
    write_group(HOSTILE, [3, 4], name="@SUM(A1)")
    write_group("x;-cmd", [3, 4], name="-other")
    bitmill.compare("runs", output="out")
    cells = [cell for row in csv.reader(Path("out/table.csv").read_text().splitlines()) for cell in row]
    assert not [cell for cell in cells if re.search(r"(^|;)\s*[=+@-]", cell)]
    latex = Path("out/table.tex").read_text()
    assert r"50\%\_\&\#\$\{a\}\textbackslash{}b \textbar{} {[}x{]}(y) z" in latex
    assert (
        len({len(re.findall(r"(?<!\\)&", line)) for line in latex.splitlines() if line.endswith(r"\\")}) == 1
    )
    assert not re.search(r"(?<!\\)(<img|\[x)", Path("out/table.md").read_text())
    assert "<img src=x" not in Path("out/report.html").read_text()


@pytest.mark.parametrize(
    "change",
    [
        {"metrics": "x"},
        {"best": {"val/top1": float("nan")}},
        {"seed": None},
        {"status": []},
        {"format": 9},
        {"labels": "x"},
    ],
)
def test_a_damaged_summary_spoils_only_its_own_run(change):
    good, bad = write_group("a", [1, 2])
    (bad / "summary.json").write_text(json.dumps(json.loads((bad / "summary.json").read_text()) | change))
    (good / "metrics.jsonl").write_text('{"epoch": 1, "val/top1": "x"}\n{"epoch": 2, "val')
    write("runs/exp/sweep.json", '{"members": 3}')
    assert rows()["exp"]["n"] == 1
    assert [run["status"] for run in Index(Path("runs")).runs.values()] == ["finished", "unreadable"]


def test_an_empty_folder_is_an_error():
    with pytest.raises(InputError, match="no readable runs"):
        bitmill.compare(".")
