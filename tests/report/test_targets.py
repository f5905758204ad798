"""Costs to a target, and the score against bytes."""

import io
from pathlib import Path

import pytest
from rich.console import Console

import bitmill
from bitmill import InputError
from bitmill.cli.run_tables import show_run
from bitmill.cli.sweep_tables import show_sweep
from bitmill.report.analysis.comparison import compare_groups
from bitmill.report.analysis.index import Index
from bitmill.report.analysis.ranking import with_ranks
from bitmill.report.render.charts import traffic_charts
from bitmill.report.render.table import results_table
from bitmill.runs.folder import RunFolder
from bitmill.runs.sweep_file import SweepRecord
from support.experiments import TINY, train
from support.reports import write_federated

SETTINGS = {"dense": ([10, 14], 100_000), "sparse": ([30, 50], 1000), "lucky": ([2, None], 10)}


def write_runs():
    return {
        name: [write_federated(name, seed, each, sent, rounds=60) for seed, each in enumerate(rounds)]
        for name, (rounds, sent) in SETTINGS.items()
    }


def shown(show, content):
    show(Console(file=(text := io.StringIO()), width=250), content)
    return " ".join(text.getvalue().split())


@pytest.mark.usefixtures("empty_figures")
def test_a_group_with_a_missed_seed_has_no_cost_to_the_target():
    write_runs()
    report = bitmill.compare("runs", metric="target/bytes/up")
    keys = ("label", "rank", "met_target", "target/round", "target/bytes/up", "target/bytes/down")
    assert [tuple(row[key] for key in keys) for row in report["sections"][0]["rows"]] == [
        ("kind=sparse", 1, 2, 40, 40_000, 80_000),
        ("kind=dense", 2, 2, 12, 1_200_000, 2_400_000),
        ("kind=lucky", None, 1, None, None, None),
    ]
    markdown = Path("runs/report/table.md").read_text()
    assert "| met target | target/round | target/bytes/up | target/bytes/down |" in markdown
    assert "| 2 of 2 | 12 | 1.2 MB ± 2.54 MB | 2.4 MB |" in markdown
    assert "| 1 of 2 |  |  |  |" in markdown
    assert Path("runs/report/figures/traffic.pdf").is_file()


def test_different_targets_are_not_compared():
    folders = write_runs()
    write_federated("easy", 0, 1, target=50)
    with pytest.raises(InputError, match="the targets differ: val/top1 50; val/top1 90"):
        compare_groups(Index(Path("runs")), metric="target/round")
    assert "target" in results_table(compare_groups(Index(Path("runs")))[0]).headers
    members = [
        {"id": folder.name, "point": {"kind": name}, "seed": seed}
        for name, own in folders.items()
        for seed, folder in enumerate(own)
    ]
    SweepRecord(metric="target/round", mode="min", baseline=None, rungs=[], members=members).write(
        Path("runs/exp")
    )
    sections = compare_groups(Index(Path("runs")))
    assert [(each.targets, len(each.ranks)) for each in sections] == [
        (["val/top1 90"], 2),
        (["val/top1 50"], 1),
    ]


def test_runs_that_exchange_nothing_have_no_traffic_or_target():
    train()
    [section] = compare_groups(index := Index(Path("runs")))
    assert traffic_charts(section) == []
    assert "met target" not in results_table(section).headers
    with pytest.raises(InputError, match="no run has a target"):
        compare_groups(index, metric="target/step")


def test_every_seed_and_validation_is_drawn_against_bytes():
    write_runs()
    index = Index(Path("runs"))
    up, both = traffic_charts(compare_groups(index, metric="target/round")[0])
    assert [len(line["x"]) for line in up["lines"]] == [10, 14, 30, 50, 2, 60]
    assert up["lines"][0]["x"] == [100_000 * number for number in range(1, 11)]
    assert both["lines"][0]["x"][:2] == [300_000, 600_000]
    assert both["lines"][0]["y"][::9] == [45, 90]
    assert (up["targets"], up["is_log"]) == ([90], True)


def test_a_sweep_ranks_only_points_whose_seeds_all_met_the_target():
    shared = {"metric": "target/round", "mode": "min", "eliminated": False}
    summaries = [
        RunFolder(folder).summary() | {"sweep": shared | {"point": {"kind": name}, "seed": seed}}
        for name, folders in write_runs().items()
        for seed, folder in enumerate(folders)
    ]
    assert [each["sweep"]["rank"] for each in with_ranks(summaries)] == [1, 1, 2, 2, None, None]
    text = shown(show_sweep, summaries)
    assert "1 dense 2 of 2 12±2.828 1.2 MB 2.4 MB 3.6 MB 2 sparse" in text
    assert "2 sparse 2 of 2 40±14.14 40 kB 80 kB 120 kB - lucky 1 of 2" in text
    assert "- lucky 2 87.50±3.54" in text
    assert "seeds val/top1±sd test/top1±sd bytes/up" in text and "target/round±sd target/bytes/up" in text


def test_a_run_says_when_it_met_its_target_and_why_it_ended():
    met, missed = (RunFolder(folder).summary() for folder in write_runs()["lucky"])
    text = shown(show_run, met)
    assert "The target, val/top1 90, was met at round 2: 10 s, 20 B up, 40 B down." in text
    assert "Ended early: it met its target." in text
    del missed["metrics"]["train/loss"], missed["metrics"]["bytes/ratio"]
    missed["metrics"]["bytes/up"] = 0
    text = shown(show_run, missed)
    assert all(each in text for each in ("updates 0 B up, 1.2 kB down", "was not met", "reached max_bytes"))


@pytest.mark.parametrize(
    ("settings", "sweep", "message"),
    [
        ({}, {}, "every point needs a target"),
        ({}, {"space": {"target": [{"val/top1": 50}, {"val/top1": 60}]}}, "targets differ"),
        ({"target": {"val/top1": 50}}, {"metric": "target/round"}, "only the federated exchange"),
        ({"target": {"val/top1": 50}}, {"early_stopping": "asha"}, "needs a metric that training improves"),
    ],
)
def test_a_sweep_refuses_costs_that_it_cannot_compare(settings, sweep, message):
    with pytest.raises(InputError, match=message):
        bitmill.sweep(TINY | settings | {"sweep": {"metric": "target/step", "seeds": 2} | sweep}, local=True)
