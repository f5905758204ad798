"""`bitmill.results`."""

import os
from pathlib import Path

from bitmill.cluster.tune.results import ResultGrid, result_grid
from bitmill.config.errors import InputError
from bitmill.config.sources import expand_path
from bitmill.costs import COSTS
from bitmill.report.analysis.index import Index
from bitmill.report.analysis.ranking import score
from bitmill.report.analysis.run_costs import usual_conditions
from bitmill.runs.folder import RunFolder
from bitmill.runs.sweep_file import SWEEP_FILE, SweepRecord

_SCORE = "score"


def results(folder: str | os.PathLike[str]) -> ResultGrid:
    """Read a folder's latest sweep as Ray Tune's `ResultGrid`. It only reads run folders, and starts no Ray.

    Args:
        folder: A sweep's folder, `<out>/<name>`.

    Returns:
        One result for each run that has started. Its `config` has the swept keys and `seed`, its `path` is
        the run folder, and its `metrics_dataframe` has every epoch. A finished run's last row also has
        `test/*`, the best epoch's `best/*`, and `score`, by which the sweep ranks. `get_best_result()`
        without arguments goes by that. Runs that were measured alike also have `latency_ms`.

    Raises:
        InputError: The folder holds no sweep that has started, or its `sweep.json` is damaged.

    Example:
        >>> _ = bitmill.sweep("quickstart", ["epochs=2", "sweep.seeds=1"], local=True)
        >>> best = bitmill.results("runs/quickstart").get_best_result()
        >>> sorted(best.config), best.metrics_dataframe["epoch"].tolist()
        (['exchange.compressor', 'seed'], [1, 2])
    """
    index = Index(expand_path(os.fspath(folder), Path()))
    if (record := SweepRecord.read(index.root)) is None:
        hint = "".join(f" Did you mean {home}?" for home in list(index.sweeps)[:1])
        raise InputError(f"{index.root} has no {SWEEP_FILE}, so it is no sweep's folder.{hint}")
    folders = {RunFolder(index.root / member["id"]) for member in record.members}
    runs, conditions = {}, usual_conditions([each for run, each in index.runs.items() if run in folders])
    added = {_SCORE: record.metric} | {name: name for name in COSTS}
    for member in record.members:
        run = RunFolder(index.root / member["id"])
        if run in index.runs and run not in runs:  # Points that come to the same run are one trial.
            summary = index.runs[run]
            lines = [] if summary["status"] == "unreadable" else run.curve()
            if lines and summary["status"] == "finished":
                for key, metric in added.items():
                    if (value := score(summary, metric, conditions)) is not None:
                        lines[-1][key] = value
            runs[run] = summary, member["point"] | {"seed": member["seed"]}, lines
    if not runs:
        raise InputError(f"no run of the sweep in {index.root} has started.")
    return result_grid(index.root, record, runs.values(), _SCORE)
