"""`bytes/down` and `bytes` as costs of sweeps, reports, the dashboard and `minimize`."""

import json
import shutil
from pathlib import Path

import pytest

import bitmill
from bitmill.config.sources import read_source
from bitmill.costs import BYTES
from bitmill.report.analysis.index import list_runs
from bitmill.report.analysis.run_costs import shown_costs
from bitmill.report.dashboard.live import Live
from bitmill.search.minimize.method.plan import MethodPlan
from bitmill.search.minimize.request import Request
from support.experiments import TINY, train
from support.reports import write_federated

FEDERATED = {"name": "federated", "users": 8, "participation": 0.25}
ROUNDS = TINY | {
    "exchange": FEDERATED,
    "batch_size": 6,
    "epochs": 2,
    "optimizer": {"lr": 0.05, "momentum": 0},
}
STC = {"exchange.compressor": {"name": "stc", "ratio": 20}}


def total(run, prefix=""):
    return run["metrics"][f"{prefix}bytes/up"] + run["metrics"][f"{prefix}bytes/down"]


@pytest.mark.usefixtures("undrawn")
def test_a_sweep_and_its_report_rank_by_the_sum_though_uploads_alone_would_pick_another():
    variants = {
        "plain": {},
        "up": {"exchange.compressor": {"name": "stc", "ratio": 200}},
        "both": STC | {"exchange.two_phase": True},
    }
    sweep = {"variants": variants, "baseline": "plain", "metric": "target/bytes"}
    runs = bitmill.sweep(ROUNDS | {"target": {"val/top1": 2}, "sweep": sweep}, local=True)
    assert [run["sweep"]["point"]["variant"] for run in runs] == ["both", "up", "plain"]
    assert bitmill.results("runs/tiny").get_best_result().metrics["bytes"] == total(runs[0])
    for metric, first in (("bytes", "both"), ("bytes/down", "both"), ("bytes/up", "up")):
        rows = bitmill.compare("runs", metric=metric)["sections"][0]["rows"]
        assert first in rows[0]["label"]
    [both] = (row for row in rows if "both" in row["label"])
    assert (both["bytes"], both["target/bytes"]) == (total(runs[0]), total(runs[0], "target/"))
    assert both["bytes_saving"] == pytest.approx(total(runs[2]) / total(runs[0]))


def test_the_dashboard_shows_both_and_ranks_by_them():
    write_federated("dense", 0, 2, per_round=1000)
    write_federated("sparse", 0, 5, per_round=100)
    live = Live(Path("runs"))
    texts = {(row["texts"]["bytes/down"], row["texts"]["bytes"]) for row in live.runs()["rows"]}
    assert texts == {("4 kB", "6 kB"), ("1 kB", "1.5 kB")}
    [section] = live.comparison({"metric": "target/bytes"})["sections"]
    assert section["groups"][0]["label"] == "kind=sparse"
    assert {"bytes/down", "bytes"} <= {each["cost"] for each in section["tradeoffs"]}


def test_runs_that_send_nothing_get_no_column_for_them():
    runs = [train(epochs=epochs) for epochs in (1, 2)]
    assert BYTES.of(runs[0]) != BYTES.of(runs[1]) and BYTES not in shown_costs(runs, {})


def test_a_run_of_an_earlier_release_has_the_sum():
    shutil.copytree(Path(__file__).parent / "compatibility/format-2/runs/federated", "runs/federated")
    [old] = list_runs(Path("runs"))
    assert "bytes" not in old["metrics"] and BYTES.of(old) == total(old) > 0


def test_a_run_without_one_direction_has_no_sum_and_a_damaged_one_is_unreadable():
    assert BYTES.of({"metrics": {"bytes/up": 5}}) is None
    file = write_federated("a", 0, 3) / "summary.json"
    summary = json.loads(file.read_text())
    file.write_text(json.dumps(summary | {"metrics": summary["metrics"] | {"bytes/down": "many"}}))
    assert [run["status"] for run in list_runs(Path("runs"))] == ["unreadable"]


@pytest.mark.parametrize(
    ("cost", "exchange"),
    [("bytes", FEDERATED), ("bytes/down", {"users": 2}), ("bytes", {"name": "ring", "users": 2})],
    ids=["federated", "allreduce", "ring"],
)
def test_the_ladder_compresses_the_replies_and_is_priced_before_training(cost, exchange):
    source = read_source(ROUNDS | {"exchange": exchange, "epochs": 1}, {"minimize.cost": cost})
    plan = MethodPlan(Request(source, "runs", local=True))
    assert len(plan.names) == 13 and not plan.screens
    cheapest = plan.settings[plan.rungs[-1][0]]
    run = bitmill.run(cheapest.plan.experiment.resolved(), local=True)
    assert cheapest.cost == pytest.approx(plan.cost.of(run), rel=0.3)
    assert run["metrics"]["bytes/down"] < run["metrics"]["bytes/dense"] / 10


@pytest.mark.usefixtures("undrawn")
def test_a_search_claims_the_saving_in_both_directions_for_a_method():
    ladder = [STC | {"exchange.two_phase": True}]
    goal = {"cost": "bytes", "ladder": ladder, "within": 90, "seeds": 2, "search_seeds": 2}
    found = bitmill.minimize(ROUNDS | {"minimize": goal}, local=True)
    assert found["confirmed"] and "fewer bytes in all" in found["sentence"] and "model" not in found["files"]
    runs = [run for folder in found["answer"]["run_dirs"] for run in list_runs(Path(folder))]
    assert found["answer"]["cost"] == pytest.approx(sum(map(total, runs)) / len(runs))
