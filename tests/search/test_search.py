"""Distributions, early stopping, Optuna and budgets."""

import json
import math
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import bitmill
from bitmill import InputError
from bitmill.config.grid import read_grid
from bitmill.config.nodes import plain
from bitmill.config.sources import read_source
from bitmill.search.halving import Halving
from bitmill.search.stopping import RungScores
from support.experiments import DROPOUT_NET, TINY, outcome, train, write

RATES = [1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1]
LOG_RATE = {"optimizer.lr": {"log_uniform": [1e-5, 0.1]}}
ASHA = {"space": {"optimizer.lr": RATES}, "early_stopping": "asha", "metric": "val/loss"}
SMALL_ASHA = ASHA | {"space": {"optimizer.lr": RATES[2::2]}}  # Still, each rung stops a point.


def sweep(block, out="runs", **settings):
    return bitmill.sweep(TINY | settings | {"sweep": block}, local=True, out=out)


def points(overrides=(), **block):
    grid = read_grid(read_source({"sweep": block}, overrides))
    return [{each.key: plain(each.value) for each in point} for point in grid.points()]


def test_samples_follow_their_distributions():
    space = {
        "a": {"uniform": [2, 4]},
        "b": {"log-uniform": [1e-4, 1]},
        "c": {"integer": [1, 4]},
        "d": {"choice": ["x", [1]]},
    }
    drawn = points(space=space, samples=4000)
    for values in (
        [(each["a"] - 2) / 2 for each in drawn],
        [math.log10(each["b"]) / 4 + 1 for each in drawn],
    ):
        assert max(abs(value - place / 4000) for place, value in enumerate(sorted(values))) < 0.03
    assert Counter(each["c"] for each in drawn) == pytest.approx(dict.fromkeys((1, 2, 3, 4), 1000), rel=0.1)
    assert sum(each["d"] == [1] and each["a"] > 3 for each in drawn) == pytest.approx(1000, rel=0.1)
    assert len({each["a"] for each in points(space={"a": {"uniform": [0.9999, 0.99999]}}, samples=50)}) > 40


def test_more_samples_or_axes_keep_the_earlier_values_and_every_listed_value_gets_them_all():
    rates = [each["optimizer.lr"] for each in points(space=LOG_RATE, samples=3)]
    wider = points(space={"model": ["a", "b"], "x": {"uniform": [0, 1]}} | LOG_RATE, samples=5)
    for model in "ab":
        assert [each["optimizer.lr"] for each in wider if each["model"] == model][:3] == rates
    assert points(space=LOG_RATE, samples=3, search_seed=1)[0]["optimizer.lr"] not in rates
    assert points(["optimizer.lr=0.1"], space=LOG_RATE, samples=3) == [{}]
    assert len(points(["sweep.space.a={uniform: [0, 1]}"], space={"a": [1, 2]})) == 10


def test_a_trial_budget_keeps_whole_points_and_a_larger_one_keeps_those():
    space = {"a": list(range(6)), "b": list(range(6))}
    few, more = (points(space=space, seeds=3, max_trials=budget) for budget in (20, 40))
    assert (len(few), len(more)) == (6, 13) and all(each in more for each in few)
    assert len({each["a"] for each in few}) > 1
    assert len(points(space=LOG_RATE, seeds=2, max_trials=50)) == 25


@pytest.mark.parametrize(
    ("block", "part"),
    [
        ({"space": {"optimizer.lr": {"log_uniform": [0, 1]}}}, "two rising positive numbers"),
        ({"space": {"optimizer.lr": {"uniform": [1, 0.5]}}}, "two rising numbers"),
        ({"space": {"epochs": {"integer": [1, 2.5]}}}, "whole numbers"),
        ({"space": {"epochs": {"choice": []}}}, "list of options"),
        ({"space": {"epochs": {"integer": [1, 2], "step": 2}}}, "alone"),
        ({"space": {"epochs": {"uniform": [1, 9]}}}, "expected a whole number"),
        (
            {"space": {"optimizer.momentum": {"uniform": [0.5, 1.5]}}, "search": "optuna"},
            "At the sweep's point",
        ),
        ({"space": {"epochs": [1]}, "samples": 3}, "no effect without a distribution"),
        ({"seeds": 3, "max_trials": 2}, "less than the 3 seeds"),
        ({"early_stopping": "asha", "metric": "seconds"}, "training improves"),
        ({"early_stopping": "pbt"}, "unknown early-stopping rule"),
        ({"variants": {"float": {}}, "baseline": "flaot"}, "Did you mean 'float'"),
        ({"search": "optuna"}, "no space"),
    ],
)
def test_a_search_that_makes_no_sense_is_refused(block, part):
    with pytest.raises(InputError, match=part):
        sweep(block)
    assert not Path("runs").exists()


def test_early_stopping_judges_the_first_seed_and_survivors_run_every_seed():
    summaries = sweep(ASHA | {"seeds": 3})
    assert Counter((each["status"], each["epochs"]) for each in summaries) == {
        ("stopped", 1): 6,
        ("stopped", 3): 2,
        ("finished", 4): 3,
    }
    assert len(list(Path("runs/tiny").glob("*/summary.json"))) == 11
    assert [(each["sweep"]["point"], each["seed"], each["sweep"]["rank"]) for each in summaries[:3]] == [
        ({"optimizer.lr": 0.1}, seed, 1) for seed in range(3)
    ]
    assert all(
        each["sweep"]["eliminated"] and each["seed"] == 0 and not each["sweep"]["rank"]
        for each in summaries[3:]
    )
    assert outcome(summaries[0]) == outcome(train(out="alone", optimizer={"lr": 0.1}))
    assert sweep(ASHA | {"seeds": 3}) == summaries

    carried_on = bitmill.run(Path(summaries[-1]["run_dir"], "experiment.yaml"), local=True)
    assert (carried_on["id"], carried_on["status"]) == (summaries[-1]["id"], "finished")


def test_early_stopping_keeps_its_place_through_restarts():
    whole = sweep(SMALL_ASHA, out="whole")
    for _ in range(6):
        sweep(SMALL_ASHA, stop_after_steps=3)
    broken = sweep(SMALL_ASHA)
    assert [each["epochs"] for each in whole] == [4, 3, 1, 1]
    assert [(each["id"], each["steps"], each["weights_sha256"]) for each in broken] == [
        (each["id"], each["steps"], each["weights_sha256"]) for each in whole
    ]


def test_the_grace_period_lasts_until_every_point_is_fully_binary():
    block = {"space": {"recipe.epochs_per_layer": [1, 2, 4]}, "early_stopping": "asha"}
    summaries = sweep(block, recipe="binarized", epochs=6)
    assert sorted(each["epochs"] for each in summaries) == [5, 5, 6]
    assert all(each["metrics"]["binary/layers"] == 2 for each in summaries)
    assert json.loads(Path("runs/tiny/sweep.json").read_text())["rungs"] == [5]


def test_a_failed_or_short_point_holds_no_rung_up():
    variants = {"wild": {"optimizer.lr": 1e30}, "short": {"epochs": 1, "optimizer.lr": 1e-5}, "good": {}}
    summaries = sweep({"variants": variants, "early_stopping": {"name": "asha", "grace_epochs": 2}})
    assert [(each["sweep"]["point"]["variant"], each["status"]) for each in summaries] == [
        ("good", "finished"),
        ("short", "finished"),
        ("wild", "failed"),
    ]


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=20), st.randoms())
def test_in_any_order_of_arrival_the_best_at_each_rung_go_on_and_one_finishes(scores, random):
    halving = Halving("val/top1", "max", (1, 3), 3)
    halving.runs = scores_by_run = dict.fromkeys(range(len(scores)), RungScores())
    while moves := [
        *(run for run in scores_by_run if not scores_by_run[run].scores),
        *(run for run, _ in halving.promotions(True)),
    ]:
        run = random.choice(moves)
        reached = len(scores_by_run[run].scores)
        scores_by_run[run] = RungScores(scores[run][: reached + 1], 0 if reached == 2 else None)
    assert any(each.final is not None for each in scores_by_run.values())
    cut = sorted((first for first, _ in scores), reverse=True)[math.ceil(len(scores) / 3) - 1]
    assert all(len(scores_by_run[run].scores) == 2 for run in scores_by_run if scores[run][0] > cut)


def test_optuna_closes_in_and_a_resumed_search_repeats_nothing():
    block = {"space": LOG_RATE | {"optimizer.momentum": [0, 0.9]}, "search": "optuna", "metric": "val/loss"}
    first = sweep(block | {"samples": 6}, epochs=1)
    sweep(block | {"samples": 1}, epochs=1)
    wider = sweep(block | {"samples": 24}, epochs=1)
    assert len({each["id"] for each in wider}) == 24 == len(list(Path("runs/tiny").glob("*/summary.json")))
    assert {each["id"] for each in first} < {each["id"] for each in wider}
    assert all(len(each["provenance"]["attempts"]) == 1 for each in wider)
    late = [each["point"] for each in json.loads(Path("runs/tiny/sweep.json").read_text())["members"][12:]]
    assert sum(each["optimizer.lr"] > 0.01 for each in late) >= 7  # By chance, 3 would be.
    assert bitmill.check(TINY | {"epochs": 1, "sweep": block | {"samples": 24}})["sweep"]["finished"] == 24


def test_optuna_works_with_early_stopping_failures_and_a_small_space():
    summaries = sweep(
        ASHA | {"space": {"optimizer.lr": [1e30, 1e-4, 1e-3, 0.05]}, "search": "optuna", "seeds": 2}
    )
    assert [each["status"] for each in summaries] == ["finished", "finished", "stopped", "stopped", "failed"]


def test_a_time_budget_checkpoints_and_the_same_command_goes_on():
    # On a slow machine the shortest budgets end before the first step.
    tries = (sweep({"seeds": 3, "max_minutes": 0.001 * 2**times}, epochs=100_000) for times in range(12))
    stopped = next(each for each in tries if each[0]["steps"])
    assert {each["status"] for each in stopped} == {"interrupted"} and stopped[0]["has_checkpoints"]
    assert not Path("runs/tiny/best.yaml").exists()
    [again] = sweep({"seeds": 1}, epochs=100_000, stop_after_steps=1)
    assert (again["id"], again["steps"]) == (stopped[0]["id"], stopped[0]["steps"] + 1)


def test_the_best_settings_are_a_file_that_runs_even_after_its_plugin_changes():
    plugin = write("net.py", DROPOUT_NET)
    best, _ = sweep({"space": {"optimizer.lr": [1e-5, 0.05]}}, model="net.py:build")
    plugin.unlink()
    assert bitmill.run("runs/tiny/best.yaml", local=True)["id"] == best["id"]
    assert bitmill.run("runs/tiny/best.yaml", ["epochs=1"], local=True)["status"] == "finished"


def test_a_recipes_own_number_ranks_only_with_a_mode():
    recipe = """
        class Own:
            def loss(self, network, images, labels):
                loss = network(images).square().mean()
                return loss, {"error": loss}
    """
    write("own.py", recipe)
    with pytest.raises(InputError, match=r"sweep\.mode: is needed, since train/error"):
        sweep({"metric": "train/error"}, recipe="own.py:Own")
    [run] = sweep({"metric": "train/error", "mode": "min"}, recipe="own.py:Own", epochs=1)
    assert run["sweep"]["mode"] == "min"


def test_an_edited_best_file_is_set_aside_and_an_unchanged_one_stays():
    for _ in range(2):
        sweep({"seeds": 1}, epochs=1)
    assert not Path("runs/tiny/.replaced").exists()
    best = write("runs/tiny/best.yaml", "my edit")
    sweep({"seeds": 1}, epochs=1)
    assert [file.read_text() for file in Path("runs/tiny/.replaced").glob("*/*")] == ["my edit"]
    assert "epochs: 1" in best.read_text()


def test_neither_early_stopping_nor_a_budget_costs_the_baseline():
    variants = {
        "a": {},
        "b": {"optimizer.lr": 0.04},
        "c": {"optimizer.lr": 0.03},
        "base": {"optimizer.lr": 1e-5},
    }
    summaries = sweep({"variants": variants, "baseline": "base", "early_stopping": "asha"})
    assert [each["sweep"]["point"]["variant"] for each in summaries if each["status"] == "finished"][1:] == [
        "base"
    ]
    for seed in range(5):
        assert {"variant": "base"} in points(
            variants=variants, baseline="base", max_trials=1, search_seed=seed
        )


def test_no_point_is_called_out_while_others_can_still_move():
    assert not any(each["sweep"]["eliminated"] for each in sweep(SMALL_ASHA, stop_after_steps=5))


def test_top5_cannot_rank_data_that_has_none():
    with pytest.raises(InputError, match="cannot rank"):
        sweep({"metric": "val/top5"}, data={"name": "synthetic", "classes": 3, "size": 50, "image_size": 4})
