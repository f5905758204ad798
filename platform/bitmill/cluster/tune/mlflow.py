"""Settings and curves in MLflow.

Tune's own callback makes an MLflow run of each trial, so a run that was resumed or promoted would show
several times. This one keeps one MLflow run for each run folder.
"""

import importlib.util
import os
import time
from functools import cached_property
from pathlib import Path
from typing import Any

from ray.tune import Callback
from ray.tune.experiment import Trial

from bitmill import readable
from bitmill.config.errors import InputError
from bitmill.config.sweep_components import Mlflow
from bitmill.runs.folder import RunFolder

_PLAIN_METRICS = ("epoch", "step", "round", "lr", "seconds", "model_bytes")
_STATUSES = {"finished": "FINISHED", "failed": "FAILED"}


class MlflowCallback(Callback):
    def __init__(self, settings: Mlflow, home: Path) -> None:
        if importlib.util.find_spec("mlflow") is None:
            raise InputError("needs another package: pip install mlflow", "sweep.callbacks")
        self._settings, self._home = settings, home
        self._runs: dict[Trial, tuple[str, float]] = {}
        """MLflow's id of each, and the last epoch that it had before this trial."""

    @cached_property
    def _client(self) -> Any:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        # By default it retries for minutes, and every trial would wait.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
        from mlflow import MlflowClient

        return MlflowClient(self._settings.tracking_uri)

    @cached_property
    def _experiment_id(self) -> str:
        name = self._settings.experiment_name or self._home.name
        known = self._client.get_experiment_by_name(name)
        return known.experiment_id if known else self._client.create_experiment(name)

    def _summary(self, trial: Trial) -> dict[str, Any]:
        return RunFolder(self._home / str(trial)).summary() or {}

    def _open(self, trial: Trial) -> None:
        """Not before its first epoch, when the summary tells this training from an earlier one."""
        client, name, summary = self._client, str(trial), self._summary(trial)
        from mlflow.entities import Param

        attempts = summary.get("provenance", {}).get("attempts") or [{"started": "never"}]
        own = {"bitmill.id": name, "bitmill.started": attempts[0]["started"]}
        query = " and ".join(f"tags.`{key}` = '{value}'" for key, value in own.items())
        earlier = client.search_runs([self._experiment_id], query, max_results=1)
        tags = self._settings.tags | own | {"bitmill.run_dir": str(self._home / name)}
        run = earlier[0] if earlier else client.create_run(self._experiment_id, tags=tags, run_name=name)
        self._runs[trial] = run.info.run_id, run.data.metrics.get("epoch", 0)
        client.update_run(run.info.run_id, status="RUNNING")
        settings = trial.config | summary.get("settings", {})
        new = [
            Param(key, readable.setting(each)) for key, each in settings.items() if key not in run.data.params
        ]
        client.log_batch(run.info.run_id, params=new)

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        if trial not in self._runs:
            self._open(trial)
        from mlflow.entities import Metric

        run_id, known_epoch = self._runs[trial]
        names = [key for key in result if "/" in key or key in _PLAIN_METRICS]
        if result["epoch"] <= known_epoch:  # Only what the run's end adds can be new.
            names = [key for key in names if key.startswith(("test/", "best/", "model_bytes"))]
        now = int(1000 * time.time())
        self._client.log_batch(
            run_id, metrics=[Metric(name, result[name], now, result["epoch"]) for name in names]
        )

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._end(trial, _STATUSES.get(self._summary(trial).get("status", ""), "KILLED"))

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._end(trial, "FAILED")

    def _end(self, trial: Trial, status: str) -> None:
        if trial not in self._runs:
            self._open(trial)
        self._client.set_terminated(self._runs.pop(trial)[0], status)
