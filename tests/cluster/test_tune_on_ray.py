"""What a real Tuner sees of a sweep, and of bitmill as a user's own trainable."""

import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import bitmill
from bitmill.config.yaml_text import to_yaml
from bitmill.report.analysis.index import list_runs
from support.command import wait_for
from support.experiments import TINY, folder_of, outcome, train, write
from support.faults import SERVER, family_of, titled
from support.minimize import SEARCH, comparable, post_training
from support.tune import CALLBACKS, assert_grid_agrees, assert_mlflow_agrees, config_of, heard

pytestmark = pytest.mark.ray

STOP_THE_SLOW = """
    from ray.tune.schedulers import FIFOScheduler

    class StopTheSlow(FIFOScheduler):
        def on_trial_result(self, tune_controller, trial, result):
            is_slow = trial.config["optimizer.lr"] < 1e-3
            return self.STOP if is_slow and result["epoch"] >= 2 else self.CONTINUE
"""

USERS_TUNER = """
    import json, sys
    import ray
    from ray import tune
    import bitmill
    import rule

    ray.init(sys.argv[1])
    ray.cloudpickle.register_pickle_by_value(rule)
    rates = [0.05, 0.05, 1e-5, 1e30, -1]
    grid = tune.Tuner(
        bitmill.trainable("e.yaml", {"seed": 1}, out="runs"),
        param_space={"optimizer.lr": tune.grid_search(rates), "recipe": {"name": "mine.py:Mine"}},
        tune_config=tune.TuneConfig(
            metric="val/top1",
            mode="max",
            scheduler=rule.StopTheSlow(),
            reuse_actors=True,
            max_concurrent_trials=2,
        ),
        run_config=tune.RunConfig(storage_path=sys.argv[2], verbose=0),
    ).fit()
    found = [[len(each.metrics_dataframe), each.metrics.get("run_dir"), str(each.error)] for each in grid]
    json.dump([found, grid.get_best_result().metrics], open("found.json", "w"))
"""
MINE = """
    from torch.nn import functional

    class Mine:
        def loss(self, network, images, labels):
            return functional.cross_entropy(network(images), labels), {"one": 1}
"""


def test_trials_have_their_config_curve_and_fate_and_callbacks_cannot_harm_them(address, caplog):
    write("callbacks.py", CALLBACKS)
    uri = f"sqlite:///{Path('m.db').absolute()}"
    block = {
        "space": {"optimizer.lr": [0.05, 1e-5, 1e30]},
        "seeds": 2,
        "concurrency": 1,
        "early_stopping": f"{write('rule.py', STOP_THE_SLOW)}:StopTheSlow",
    }
    settings = TINY | {"recipe": f"{write('mine.py', MINE)}:Mine", "sweep": block}
    bitmill.sweep(settings, {"stop_after_steps": 6}, local=True)
    callbacks = ["callbacks.py:Broken", "callbacks.py:Listener", {"name": "mlflow", "tracking_uri": uri}]
    summaries = bitmill.sweep(settings, {"sweep.callbacks": callbacks}, address=address)
    resumed, _, stopped, failed = summaries
    assert [(each["status"], each["steps"]) for each in summaries[:3]] == [("finished", 16)] * 2 + [
        ("stopped", 8)
    ]
    assert outcome(resumed) == outcome(bitmill.run(resumed["run_dir"], out="alone", local=True))

    for summary in summaries[:3]:
        results, lines = [each["result"] for each in heard("result", summary)], folder_of(summary).metrics()
        assert [{key: result[key] for key in lines[0]} for result in results] == lines
        assert [each["training_iteration"] for each in results] == [line["epoch"] for line in lines]
        assert [each["config"] for each in heard("complete", summary)] == [config_of(summary)]
    assert heard("result", resumed)[-1]["result"]["test/top1"] == resumed["metrics"]["test/top1"]
    assert "diverged" in failed["error"] and heard("error", failed) and not heard("complete", failed)
    assert stopped["sweep"]["eliminated"] and caplog.text.count("Broken.on_trial_result failed") == 1
    assert_grid_agrees(summaries)
    assert_mlflow_agrees(uri, summaries)
    assert not list(Path("runs").rglob(".launch-*"))


def test_trials_nest_trainers_and_one_that_a_scheduler_stops_frees_its_workers_and_server(address, pool):
    """Each trial takes two of the three CPUs, so it needs those of the one before."""
    rule = STOP_THE_SLOW.replace('trial.config["optimizer.lr"] < 1e-3', 'trial.config["variant"] == "slow"')
    variants = {
        "alone": {"threads": 2},
        "slow": {"workers": 2, "exchange": SERVER, "epochs": 10_000},
        "ddp": {"workers": 2, "model": "cnn", "recipe": "binarized"},
    }
    pool.train(2, stop_after_steps=6, model="cnn", recipe="binarized")
    block = {"variants": variants, "early_stopping": f"{write('rule.py', rule)}:StopTheSlow"}
    found = {
        each["sweep"]["point"]["variant"]: each
        for each in bitmill.sweep(TINY | {"sweep": block}, address=address)
    }
    alone, slow, ddp = map(found.get, variants)

    assert [each["provenance"]["hardware"]["workers"] for each in (alone, slow, ddp)] == [1, 2, 2]
    assert (alone["status"], slow["status"], slow["sweep"]["eliminated"]) == ("finished", "stopped", True)
    assert 2 <= slow["epochs"] < 10_000 and slow["has_checkpoints"]
    as_far = train(out="alone", exchange=SERVER, epochs=10_000, stop_after_steps=slow["steps"])
    assert slow["weights_sha256"] == as_far["weights_sha256"]
    assert ddp["provenance"]["attempts"][1]["first_step"] == 6
    assert outcome(ddp) == outcome(pool.train(2, out="whole", model="cnn", recipe="binarized"))
    wait_for(lambda: not titled(family_of(psutil.Process()), "ParameterServerActor"), seconds=30)


def test_a_users_own_tuner_trains_ordinary_runs(address, tmp_path):
    write("e.yaml", to_yaml(TINY))
    write("mine.py", MINE)
    write("rule.py", STOP_THE_SLOW.replace("< 1e-3", "== 1e-5"))
    command = [sys.executable, write("tuner.py", USERS_TUNER), address, tmp_path / "tune"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr[-3000:]
    (first, twin, stopped, diverged, wrong), best = json.loads(Path("found.json").read_text())
    assert first == twin == [4, best["run_dir"], "None"] and stopped[0] == 2
    assert "diverged" in diverged[2] and "optimizer.lr: must be greater than 0" in wrong[2]

    runs = {each["status"]: each for each in list_runs(Path("runs"))}
    assert runs.keys() == {"finished", "stopped", "failed"}
    assert best["test/top1"] == runs["finished"]["metrics"]["test/top1"]
    assert outcome(runs["finished"]) == outcome(train(out="alone", seed=1, recipe="mine.py:Mine"))
    resumed = bitmill.run(stopped[1], local=True)
    assert [each["first_step"] for each in resumed["provenance"]["attempts"]] == [0, 8]


def test_a_search_through_tune_comes_to_the_answer_of_a_local_one(address):
    block = {"minimize.ladder": [post_training(8)], "minimize.seeds": 2, "minimize.within": 30}
    found = bitmill.minimize(SEARCH, block | {"minimize.concurrency": 2}, address=address)
    assert found["confirmed"]
    assert comparable(found) == comparable(bitmill.minimize(SEARCH, block, out="local", local=True))

    of_files = {"minimize.ladder": [post_training(8), post_training(4)], "minimize.seeds": None}
    found = bitmill.minimize(SEARCH, of_files, address=address)
    assert (found["claim"], found["confirmed"]) == ("file", True)
    assert comparable(found) == comparable(bitmill.minimize(SEARCH, of_files, out="local", local=True))
