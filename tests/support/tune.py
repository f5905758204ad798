"""Checking what Tune and MLflow were told against the run folders."""

import json
import os
from pathlib import Path

import bitmill
from support.experiments import folder_of

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

# Notes all that it hears, beside one that fails at everything.
CALLBACKS = """
    import json
    from ray import tune

    class Listener(tune.Callback):
        def __init__(self, file="heard.jsonl"):
            self.file = file

        def note(self, event, trial, **more):
            note = {"event": event, "name": str(trial), "config": trial.config} | more
            with open(self.file, "a") as file:
                print(json.dumps(note), file=file)

        def on_trial_result(self, iteration, trials, trial, result, **info):
            self.note("result", trial, result=result)

        def on_trial_complete(self, iteration, trials, trial, **info):
            self.note("complete", trial)

        def on_trial_error(self, iteration, trials, trial, **info):
            self.note("error", trial)

    class Broken(tune.Callback):
        def setup(self, **info):
            raise SystemExit("in setup")

        def on_trial_result(self, iteration, trials, trial, result, **info):
            result.clear()
            raise KeyError("in a result")
"""


def heard(event, summary):
    notes = map(json.loads, Path("heard.jsonl").read_text().splitlines())
    return [each for each in notes if (each["event"], each["name"]) == (event, summary["id"])]


def config_of(summary):
    return summary["sweep"]["point"] | {"seed": summary["seed"]}


def assert_grid_agrees(summaries):
    grid = bitmill.results(Path(summaries[0]["run_dir"]).parent)
    by_path = {result.path: result for result in grid}
    assert len(grid) == len(summaries) and by_path.keys() == {each["run_dir"] for each in summaries}
    for summary in summaries:
        result, lines = by_path[summary["run_dir"]], folder_of(summary).metrics()
        assert result.config == config_of(summary)
        assert (result.error and str(result.error)) == summary["error"]
        assert len(result.metrics_dataframe) == len(lines)
        if lines:
            assert result.metrics_dataframe[list(lines[0])].to_dict("records") == lines
            assert result.metrics.items() >= summary["metrics"].items()
    return grid


def assert_mlflow_agrees(uri, summaries):
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    runs = client.search_runs([client.get_experiment_by_name(summaries[0]["name"]).experiment_id])
    assert sorted(run.info.run_name for run in runs) == sorted(each["id"] for each in summaries)
    for summary in summaries:
        [run] = [each for each in runs if each.info.run_name == summary["id"]]
        curve = sorted(
            (each.step, each.value) for each in client.get_metric_history(run.info.run_id, "val/loss")
        )
        assert curve == [(line["epoch"], line["val/loss"]) for line in folder_of(summary).metrics()]
        assert float(run.data.params["optimizer.lr"]) == summary["settings"]["optimizer.lr"]
        assert (run.data.params["seed"], run.data.params["data"]) == (str(summary["seed"]), "digits")
        assert run.data.metrics.get("test/top1") == summary["metrics"].get("test/top1")
        assert run.info.status == {"finished": "FINISHED", "failed": "FAILED"}.get(
            summary["status"], "KILLED"
        )
