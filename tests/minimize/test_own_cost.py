"""A cost is a record and a ladder. These two are added from outside, and nothing else knows of them."""

import json
import zlib
from pathlib import Path

import pytest

import bitmill
from bitmill import costs
from bitmill.search.minimize import ladders
from bitmill.search.minimize.ladder import Ladder
from support.experiments import TINY
from support.minimize import attempts, comparable, post_training

UPDATES = costs.Cost(
    name="updates",
    title="Updates",
    less="fewer updates",
    saving="fewer updates",
    read=lambda run: run["steps"],
)


class FewerEpochs(Ladder):
    cost = UPDATES

    def rungs(self, baseline):
        yield "half as long", {"epochs": baseline.plan.experiment.epochs // 2}

    def price(self, run):
        return run.plan.experiment.epochs * run.plan.experiment.epoch_steps(run.data)


def zipped_length(file):
    return len(zlib.compress(Path(file).read_bytes(), 1))


def measure_zipped(bench, runs, beside):
    return {run: zipped_length(file) for run, file in bench.export(runs, "model.safetensors").items()}


ZIPPED = costs.Cost(
    name="zipped_bytes",
    title="Zipped bytes",
    unit="B",
    less="a smaller archive",
    saving="smaller when zipped",
    measure=measure_zipped,
)


class SmallerArchive(Ladder):
    cost, exports = ZIPPED, True

    def rungs(self, baseline):
        yield "8 bits", post_training(8)


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    monkeypatch.setattr("bitmill.report.render.figures.figure_files", lambda *_: {})  # They take seconds.
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    for ladder in (FewerEpochs, SmallerArchive):
        costs.register(ladder.cost)
        ladders.register(ladder)
    yield
    for cost in (UPDATES, ZIPPED):
        del costs.COSTS[cost.name], ladders.LADDERS[cost.name]


def minimize(cost):
    goal = {"seeds": 2, "search_seeds": 2}
    return bitmill.minimize(TINY | {"epochs": 2, "minimize": goal}, cost=cost, within=90, local=True)


@pytest.mark.parametrize(
    ("cost", "dear"), [(UPDATES, {"epochs": 2}), (ZIPPED, {"model": "mlp-200-200"})], ids=["read", "measured"]
)
def test_a_sweep_ranks_by_it_and_its_report_shows_and_recommends_it(cost, dear):
    block = {"variants": {"dear": dear, "cheap": {}}, "baseline": "dear", "metric": cost.name, "seeds": 2}
    ranked = bitmill.sweep(TINY | {"epochs": 1, "sweep": block}, local=True)
    places = [(run["sweep"]["point"]["variant"], run["sweep"]["rank"]) for run in ranked]
    assert places == [("cheap", 1), ("cheap", 1), ("dear", 2), ("dear", 2)]
    figures = [cost.of(run) for run in ranked]
    assert 0 < figures[0] < figures[2]

    for metric in (None, "val/top1"):  # Whether or not it ranks.
        [section] = bitmill.compare("runs/tiny", metric=metric, within=90)["sections"]
        row = next(each for each in section["rows"] if "cheap" in each["label"])
        assert row[cost.name] == sum(figures[:2]) / 2 and row[f"{cost.name}_front"]
        assert row[f"{cost.name}_saving"] == pytest.approx(sum(figures[2:]) / sum(figures[:2]))
        assert metric or f"x {cost.saving}, and" in json.dumps(section["conclusion"])
        assert f"| {cost.name} |" in Path("runs/tiny/report/table.md").read_text().replace("\\", "")
        assert cost.title in Path("runs/tiny/report/report.html").read_text()


def test_minimize_lowers_one_that_is_read_from_a_run(monkeypatch):
    axes = []
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda figure, *_, **__: axes.extend(figure.axes))
    found = minimize("updates")
    assert found["sentence"].startswith("half as long: 2x fewer updates, and ")
    assert (found["cost"], found["baseline"]["cost"], found["answer"]["cost"]) == ("updates", 8, 4)
    assert json.loads(Path("runs/tiny/minimize.json").read_text())["result"]["saving"] == 2
    assert axes[0].get_xlabel() == "Updates" and [each.get_text() for each in axes[0].texts] == ["8", "4"]
    assert "model" not in found["files"]
    assert bitmill.compare("runs")["searches"][0]["conclusion"] == found["sentence"]


def test_and_one_that_is_measured_on_its_file():
    found = minimize("zipped_bytes")
    assert found["sentence"].startswith("8 bits: ") and "x smaller when zipped, and " in found["sentence"]
    assert found["answer"]["cost"] == zipped_length(found["files"]["model"])
    trained = attempts()
    assert comparable(minimize("zipped_bytes")) == comparable(found) and attempts() == trained


def test_a_name_is_taken_once():
    with pytest.raises(ValueError, match="named updates already"):
        costs.register(costs.Cost(name="updates", title="Others"))
