"""A run folder as one of Tune's trials, for where no Tuner is running."""

from pathlib import Path
from typing import Any

from ray.tune import TuneError
from ray.tune.experiment import Trial

from bitmill.runs.folder import Metrics, RunFolder


def as_result(folder: RunFolder, line: Metrics) -> dict[str, Any]:
    """Tune's clocks are the run's own, so that they do not start again with a resume."""
    clocks = {"training_iteration": line["epoch"], "time_total_s": line["seconds"]}
    return line | clocks | {"run_id": folder.id, "run_dir": str(folder.path)}


class RunTrial(Trial):
    def __init__(self, folder: RunFolder, config: dict[str, Any], logs: Path | None = None) -> None:
        """Callbacks that write files put them in `logs`."""
        self.folder, self._logs = folder, logs
        self.failure: str | None = None
        super().__init__("bitmill", config=config, trial_id=folder.id, evaluated_params=config, stub=True)
        self.custom_trial_name = folder.id
        self.set_status(Trial.RUNNING)

    def add_result(self, line: Metrics, done: bool = False) -> dict[str, Any]:
        result = as_result(self.folder, line) | {
            "trial_id": self.trial_id,
            "config": self.config,
            "done": done,
        }
        self.update_last_result(result)
        return result

    def end(self, failure: str | None = None) -> None:
        self.failure = failure
        self.set_status(Trial.ERROR if failure else Trial.TERMINATED)

    @property
    def path(self) -> str:
        return str(self.folder.path)

    @property
    def local_path(self) -> str | None:
        return str(self._logs) if self._logs else None

    def init_local_path(self) -> None:
        if self.local_path:
            Path(self.local_path).mkdir(parents=True, exist_ok=True)

    def get_error(self) -> TuneError | None:
        return TuneError(self.failure) if self.failure else None
