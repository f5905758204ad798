"""Tune's ResultGrid, built from run folders."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas
import pyarrow.fs
from ray.tune import ExperimentAnalysis, ResultGrid
from ray.tune.experiment import Trial

from bitmill.cluster.tune.run_trial import RunTrial
from bitmill.costs import smaller_is_better
from bitmill.runs.folder import Metrics, RunFolder, Summary
from bitmill.runs.sweep_file import SWEEP_FILE, SweepRecord

_STATUSES = {"running": Trial.RUNNING, "interrupted": Trial.PAUSED, "died": Trial.PAUSED}


class _Analysis(ExperimentAnalysis):
    """Its curves are given, where Tune's would read them from its own log files."""

    def __init__(
        self, home: Path, record: SweepRecord, curves: dict[Trial, list[dict[str, Any]]], metric: str
    ) -> None:
        self._curves = curves
        super().__init__(
            home / SWEEP_FILE,
            storage_filesystem=pyarrow.fs.LocalFileSystem(),
            trials=list(curves),
            default_metric=metric,
            default_mode=record.mode,
        )

    def _fetch_trial_dataframe(self, trial: Trial) -> pandas.DataFrame:
        return pandas.json_normalize(self._curves[trial], sep="/")


class _Grid(ResultGrid):
    sweep_metrics: tuple[str, ...]

    def get_best_result(
        self, metric: str | None = None, mode: str | None = None, *more: Any, **named: Any
    ) -> Any:
        """Tune's own would take the sweep's mode for any metric, and so find the highest loss."""
        if metric and not mode and metric.removeprefix("best/") not in self.sweep_metrics:
            mode = "min" if smaller_is_better(metric) else "max"
        return super().get_best_result(metric, mode, *more, **named)


def result_grid(
    home: Path,
    record: SweepRecord,
    runs: Iterable[tuple[Summary, dict[str, Any], list[Metrics]]],
    metric: str,
) -> ResultGrid:
    """Each of `runs` is a summary, a config and a curve. `metric` is the default for choosing the best."""
    curves: dict[Trial, list[dict[str, Any]]] = {}
    for summary, config, lines in runs:
        trial, status = RunTrial(RunFolder(Path(summary["run_dir"])), config), summary["status"]
        curves[trial] = [
            trial.add_result(line, line is lines[-1] and status not in _STATUSES) for line in lines
        ]
        if not lines:
            trial.run_metadata.last_result = {
                "config": config,
                "run_id": trial.trial_id,
                "run_dir": trial.path,
            }
        if status in _STATUSES:
            trial.set_status(_STATUSES[status])
        else:
            trial.end(summary["error"])
    grid = _Grid(_Analysis(home, record, curves, metric))
    grid.sweep_metrics = metric, record.metric
    return grid
