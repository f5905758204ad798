"""Tune's own schedulers, searchers, callbacks and results. None of them needs a running Ray."""

import json
import shutil
from pathlib import Path

import pytest
from ray import tune

import bitmill
from bitmill import InputError
from bitmill.config.grid import require_grid
from bitmill.config.sources import read_source
from bitmill.execution.options import LaunchOptions
from bitmill.execution.progress import SweepProgress
from bitmill.execution.queue import RunQueue
from bitmill.planning.planner import Planner
from bitmill.search.sweep_plan import plan_sweep
from bitmill.search.sweep_policy import SweepPolicy
from support.experiments import TINY, folder_of, outcome, train, write
from support.tune import CALLBACKS, assert_grid_agrees, assert_mlflow_agrees, config_of, heard

RATES = {"optimizer.lr": [0.05, 0.04, 0.03, 1e-5, 0.06, 1e-4]}
MEDIAN = {"space": RATES, "early_stopping": "tune/MedianStoppingRule", "metric": "val/loss"}
LOG_RATE = {"optimizer.lr": {"log_uniform": [1e-5, 0.1]}}

PLUGINS = """
    from ray.tune import schedulers, search
    from ray.tune.search.optuna import OptunaSearch

    def median(**arguments):
        return schedulers.MedianStoppingRule(**arguments)

    def asha():
        return schedulers.ASHAScheduler(max_t=2)

    def population():
        return schedulers.PopulationBasedTraining(hyperparam_mutations={"optimizer.lr": [0.1]})

    def limited(space, metric, mode):
        return search.ConcurrencyLimiter(OptunaSearch(space, metric, mode, seed=0), 1)

    class Always(schedulers.FIFOScheduler):
        def __init__(self, decision, after=1):
            super().__init__()
            self.decision, self.after = decision, after

        def on_trial_result(self, tune_controller, trial, result):
            assert trial in tune_controller.get_live_trials() and trial.config["seed"] == 0
            return self.decision if result["training_iteration"] >= self.after else self.CONTINUE

    class Listed(search.Searcher):
        def __init__(self, rates):
            super().__init__()
            self.rates = iter(rates)

        def suggest(self, trial_id):
            return {"optimizer.lr": rate} if (rate := next(self.rates, None)) else self.FINISHED

        def on_trial_complete(self, trial_id, result=None, error=False):
            with open("told", "a") as file:
                print(result and result[self.metric], file=file)
"""


@pytest.fixture(autouse=True)
def _plugins(_own_folder):
    write("my.py", PLUGINS)
    write("callbacks.py", CALLBACKS)


def sweep(block, out="runs", **settings):
    return bitmill.sweep(TINY | settings | {"sweep": block}, local=True, out=out)


def states(summaries):
    return {
        (each["sweep"]["point"]["optimizer.lr"], each["seed"]): (each["status"], each["steps"])
        for each in summaries
    }


def test_results_are_whole_after_a_resume_and_a_widening():
    block = {"space": {"optimizer.lr": [1e-3, 0.05]}, "seeds": 2}
    assert_grid_agrees(sweep(block, stop_after_steps=6))
    summaries = sweep(block | {"space": {"optimizer.lr": [1e-3, 0.05, 1e30]}})
    shutil.move("runs", "moved")
    summaries = [each | {"run_dir": each["run_dir"].replace("/runs/", "/moved/")} for each in summaries]
    grid = assert_grid_agrees(summaries)
    assert isinstance(grid, tune.ResultGrid) and (grid.num_terminated, grid.num_errors) == (4, 2)

    finished = [each for each in summaries if each["status"] == "finished"]
    best = grid.get_best_result()
    assert (
        best.metrics["score"]
        == best.metrics["best/val/top1"]
        == max(each["best"]["val/top1"] for each in finished)
    )
    lowest = min(finished, key=lambda each: each["metrics"]["val/loss"])
    assert grid.get_best_result("val/loss").config == config_of(lowest)
    table = grid.get_dataframe().set_index("run_id")
    assert table.loc[lowest["id"], ["config/optimizer.lr", "test/top1"]].tolist() == [
        0.05,
        lowest["metrics"]["test/top1"],
    ]
    with pytest.raises(InputError, match=r"Did you mean .*moved/tiny"):
        bitmill.results("moved")


@pytest.mark.parametrize(
    "rule",
    [
        "tune/medianstoppingrule",
        "tune/ASHAScheduler",
        {"name": "my.py:median", "time_attr": "epoch", "grace_period": 1},
    ],
)
def test_a_scheduler_stops_first_seeds_as_resumable_runs(rule):
    block = MEDIAN | {"early_stopping": rule, "seeds": 2}
    summaries = sweep(block)
    found = states(summaries)
    assert found[1e-5, 0] == found[1e-4, 0] == ("stopped", 4) and (1e-5, 1) not in found
    assert found[0.06, 0] == found[0.06, 1] == ("finished", 16)
    assert all(each["sweep"]["eliminated"] == (each["status"] == "stopped") for each in summaries)
    assert_grid_agrees(summaries)
    assert sweep(block) == summaries
    stopped = next(each for each in summaries if each["settings"]["optimizer.lr"] == 1e-5)
    assert outcome(bitmill.run(stopped["run_dir"], local=True)) == outcome(
        train(out="alone", optimizer={"lr": 1e-5})
    )


@pytest.mark.parametrize("clock", ["step", "seconds", "bytes/up"])
def test_asha_lets_the_best_point_finish_in_any_clock(clock):
    rule = {
        "name": "tune/ASHAScheduler",
        "time_attr": clock,
        "grace_period": 1e-3 if clock == "seconds" else 1,
    }
    found = states(sweep(MEDIAN | {"space": {"optimizer.lr": [0.05, 1e-5]}, "early_stopping": rule}))
    assert found[0.05, 0] == ("finished", 16)
    assert clock == "seconds" or found[1e-5, 0] == ("stopped", 4)


@pytest.mark.parametrize(
    ("rule", "key"), [("asha", "data.label_budget"), ("tune/ASHAScheduler", "data.train_size")]
)
def test_label_budgets_do_not_compete_wherever_they_are_set(rule, key):
    block = {"variants": {"many": {key: 100}, "few": {key: 30}}, "space": {"optimizer.lr": [0.05, 1e-5]}}
    summaries = sweep(MEDIAN | block | {"early_stopping": rule})
    finished = [each["sweep"]["point"] for each in summaries if each["status"] == "finished"]
    assert finished == [{"variant": name, "optimizer.lr": 0.05} for name in ("many", "few")]


def test_a_scheduler_knows_the_earlier_curves_after_a_restart():
    whole = sweep(MEDIAN, out="whole")
    sweep(MEDIAN | {"space": {"optimizer.lr": RATES["optimizer.lr"][:3]}})
    sweep(MEDIAN, stop_after_steps=3)
    assert states(sweep(MEDIAN)) == states(whole)


def test_verdicts_fall_with_the_rivals_that_they_came_from():
    block = MEDIAN | {"early_stopping": "tune/ASHAScheduler", "space": {"optimizer.lr": [0.05, 1e-3, 1e-4]}}
    assert [each["epochs"] for each in sweep(block)] == [4, 1, 1]
    assert [each["epochs"] for each in sweep(block | {"space": {"optimizer.lr": [1e-3, 1e-4]}})] == [4, 1]


def test_a_verdict_holds_only_under_its_own_rule_and_never_for_the_baseline():
    block = {"variants": {"float": {}, "slow": {"optimizer.lr": 1e-3}}, "baseline": "float"}
    for after, epochs in ((1, 1), (3, 3), (4, 4)):
        rule = {"name": "my.py:Always", "decision": "STOP", "after": after}
        assert [each["epochs"] for each in sweep(block | {"early_stopping": rule})] == [4, epochs]
    assert {each["status"] for each in sweep(block | {"early_stopping": rule})} == {"finished"}


def test_a_scheduler_hears_nothing_until_the_network_is_fully_binary():
    rule, recipe = {"name": "my.py:Always", "decision": "STOP"}, {"name": "binarized", "epochs_per_layer": 2}
    assert sweep({"early_stopping": rule}, recipe=recipe)[0]["epochs"] == 3


def test_a_scheduler_that_pauses_ends_the_command_and_loses_nothing():
    with pytest.raises(InputError, match="pauses trials"):
        sweep({"early_stopping": {"name": "my.py:Always", "decision": "PAUSE"}})
    assert [each["first_step"] for each in train()["provenance"]["attempts"]] == [0, 4]


@pytest.mark.parametrize(
    ("block", "part"),
    [
        ({"early_stopping": "tune/PopulationBasedTraining"}, "another config is another run"),
        ({"early_stopping": "my.py:population"}, "another config is another run"),
        ({"early_stopping": "tune/PB2"}, "another config is another run"),
        ({"early_stopping": "tune/HyperBandScheduler"}, "pauses trials"),
        ({"early_stopping": "tune/ResourceChangingScheduler"}, "resources midway"),
        ({"early_stopping": "tune/MedianStopping"}, "Did you mean 'MedianStoppingRule'"),
        ({"early_stopping": {"name": "tune/MedianStoppingRule", "grace": 2}}, "Did you mean 'grace_period'"),
        ({"early_stopping": {"name": "tune/MedianStoppingRule", "hard_stop": False}}, "pauses trials"),
        ({"early_stopping": {"name": "tune/MedianStoppingRule", "time_attr": "epochs"}}, "no run reports it"),
        ({"early_stopping": {"name": "tune/ASHAScheduler", "reduction_factor": 0}}, "Reduction Factor"),
        ({"early_stopping": {"name": "my.py:median", "metric": "x"}}, "cannot be set"),
        ({"early_stopping": {"name": "tune/ASHAScheduler", "metric": "test/top1"}}, "set sweep.metric"),
        ({"early_stopping": {"name": "tune/ASHAScheduler", "mode": "min"}}, "set sweep.mode"),
        ({"early_stopping": "my.py:asha"}, "max_t of 2"),
        ({"early_stopping": {"name": "tune/ASHAScheduler", "time_attr": "step", "max_t": 9}}, "its 16 steps"),
        ({"early_stopping": "callbacks.py:Listener"}, "not one of Ray Tune's TrialSchedulers"),
        ({"search": "tune/Repeater"}, "sweep.seeds"),
        ({"search": "tune/TuneBOHB"}, "pauses trials"),
        ({"search": "tune/BasicVariantGenerator"}, "Use random"),
        ({"search": "tune/HEBOSearch"}, "build it in a plug-in"),
        ({"callbacks": ["mlfow"]}, "Did you mean 'mlflow'"),
        ({"callbacks": ["my.py:asha"]}, "not one of Ray Tune's Callbacks"),
    ],
)
def test_what_cannot_be_sound_is_refused_with_the_reason(block, part):
    for verb in (bitmill.check, bitmill.sweep):
        with pytest.raises(InputError, match=part):
            verb(TINY | {"sweep": {"space": LOG_RATE, "samples": 2} | block})
    assert not Path("runs").exists()


@pytest.mark.parametrize("searcher", ["tune/OptunaSearch", "my.py:limited"])
def test_a_tune_searcher_resumes_and_widens_without_repeats(searcher):
    space = LOG_RATE | {
        "schedule": ["cosine", {"name": "step", "milestones": [1]}],
        "batch_size": {"integer": [20, 24]},
    }
    block = {"space": space, "search": searcher, "metric": "val/loss"}
    first, wider = (sweep(block | {"samples": samples}, epochs=2) for samples in (3, 6))
    assert len(first) == 3 and {each["id"] for each in first} < {each["id"] for each in wider}
    assert len(assert_grid_agrees(wider)) == 6 == len(list(Path("runs/tiny").glob("*/summary.json")))
    assert all(len(each["provenance"]["attempts"]) == 1 for each in wider)


def test_a_searcher_of_ones_own_gets_true_scores_and_may_end_the_search():
    block = {"space": {"optimizer.lr": {"log_uniform": [1e-3, 1e30]}}, "metric": "val/loss"}
    good, bad = sweep(block | {"search": {"name": "my.py:Listed", "rates": [0.05, 1e30]}})
    assert bad["status"] == "failed"
    assert Path("told").read_text().split() == [str(good["best"]["val/loss"]), "None"]
    with pytest.raises(InputError, match="not in the sweep's space"):
        sweep(block | {"search": {"name": "my.py:Listed", "rates": [-1]}})


@pytest.mark.parametrize("searcher", ["optuna", "tune/OptunaSearch"])
def test_a_search_has_no_more_unscored_points_than_slots(searcher):
    block = {"space": LOG_RATE, "search": searcher, "samples": 20}
    source = read_source(TINY | {"recipe": {"name": "binarized", "order": "ascending"}, "sweep": block})
    policy = SweepPolicy(plan_sweep(Planner(source, "runs"), require_grid(source)))
    queue = RunQueue(policy, SweepProgress("val/top1"), LaunchOptions())
    while candidate := queue.next(slots=4):
        queue.start(candidate)
    assert (len(policy.points), len(queue.active)) == (4, 8)
    queue.close()


def test_callbacks_and_mlflow_work_without_ray_and_a_broken_one_loses_nothing(caplog):
    callbacks = [
        "callbacks.py:Broken",
        "callbacks.py:Listener",
        "tune/CSVLoggerCallback",
        {"name": "mlflow", "tracking_uri": "sqlite:///m.db"},
    ]
    block = {"space": {"optimizer.lr": [1e-5, 0.05, 1e30]}, "early_stopping": "asha", "callbacks": callbacks}
    summaries = sweep(block, recipe={"name": "quantized", "calibration_batches": 1})
    assert [each["status"] for each in summaries] == ["finished", "stopped", "failed"]
    # A promoted run is a new trial, which starts with the epochs that it has.
    assert [each["result"]["epoch"] for each in heard("result", summaries[0])] == [1, 1, 2, 3, 1, 2, 3, 4]
    assert [each["config"] for each in heard("error", summaries[2])] == [config_of(summaries[2])]
    assert caplog.text.count("Broken.on_trial_result failed") == 1 and "Broken.setup" in caplog.text
    tables = Path("runs/tiny/.tune").glob(f"*/{summaries[0]['id']}*/progress.csv")
    assert sorted(len(each.read_text().splitlines()) - 1 for each in tables) == [1, 3, 4]
    assert_mlflow_agrees(f"sqlite:///{Path('m.db').absolute()}", summaries)


def test_a_single_callback_needs_no_list_and_an_override_removes_it():
    settings = TINY | {"sweep": {"callbacks": ["mlflow", "callbacks.py:Listener"]}}
    for overrides, names in [
        ([], ["mlflow", "plug-in"]),
        (["sweep.callbacks=[]"], []),
        (["sweep.callbacks={name: mlflow, experiment_name: x}"], ["mlflow"]),
    ]:
        assert [
            each.name for each in require_grid(read_source(settings, overrides)).settings.callbacks
        ] == names


@pytest.mark.parametrize("damage", ["cut", "{}", '{"format": 1, "members": 3}'])
def test_a_damaged_sweep_file_is_named_until_the_sweep_is_repeated(damage, caplog, undrawn):
    block = {"variants": {"float": {}, "slow": {"optimizer.lr": 1e-3}}, "baseline": "float"}
    summaries, file = sweep(block), Path("runs/tiny/sweep.json")
    whole = file.read_text()
    file.write_text(whole[:100] if damage == "cut" else damage)
    assert "sweep.json is damaged" in bitmill.compare("runs")["unreadable"][0]
    assert "ranking may be wrong" in Path("runs/report/table.md").read_text()
    with pytest.raises(InputError, match=r"sweep\.json is damaged"):
        bitmill.results("runs/tiny")
    assert sweep(block) == summaries and file.read_text() == whole and "damaged" in caplog.text


def test_a_sweep_file_of_a_later_release_is_left_alone():
    [summary] = sweep({})
    file = folder_of(summary).path.with_name("sweep.json")
    file.write_text(later := json.dumps(json.loads(file.read_text()) | {"format": 2}))
    with pytest.raises(InputError, match="Upgrade bitmill"):
        sweep({})
    assert file.read_text() == later
