"""Running a sweep's trials through Ray Tune. The launch says which, one at a time."""

import pickle
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow.fs
import ray
from ray import tune
from ray.tune.search import Searcher

from bitmill.cluster.session import TrialEnd
from bitmill.runs.placement import Placement

# A trial that only drives a TorchTrainer must reserve something, and a CPU would be one that its
# workers then wait for.
_DRIVER_RESOURCES = {"memory": 1_000_000.0}

AskLaunch = Callable[..., Any]


class _LaunchsChoice(Searcher):
    """It has no state to save: the run folders have it all."""

    def __init__(self, ask: AskLaunch) -> None:
        super().__init__("status", "max")
        self._ask, self.running, self.has_news = ask, dict[str, Any](), True

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_ask": None, "running": {}}

    def suggest(self, trial_id: str) -> Any:
        if self.has_news and (call := self._ask("next", trial_id)):
            # By reference, since Tune copies and logs a trial's config.
            self.running[trial_id] = reference = ray.put(call)
            return {"call": [reference]}
        self.has_news = False
        return None if self.running else Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        del self.running[trial_id]
        self.has_news = True
        if error:
            self._ask("end", trial_id, TrialEnd("its process died, or its node was lost.", is_lost=True))
        else:
            self._ask("end", trial_id, TrialEnd((result or {}).get("refusal")))

    def get_state(self) -> dict[str, Any]:
        return {}

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


def run_trials(ask: AskLaunch, placement: Placement, scratch: Path) -> None:
    """Call each pickled callable that the launch hands out in a trial.

    They stay pickled on the way, so that only the trial actors import torch. Those are reused,
    so they do it once.
    """
    resources = placement.worker_resources if placement.workers == 1 else _DRIVER_RESOURCES
    tune.Tuner(
        tune.with_resources(_run_trial, tune.PlacementGroupFactory([resources])),
        tune_config=tune.TuneConfig(
            search_alg=_LaunchsChoice(ask),
            num_samples=-1,
            reuse_actors=True,
            max_concurrent_trials=placement.concurrency,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name=f"sweep-{uuid.uuid4().hex[:8]}",
            storage_path=str(scratch),
            storage_filesystem=pyarrow.fs.LocalFileSystem(),  # Else the path is parsed as a URI.
            verbose=0,
        ),
    ).fit()


def _run_trial(config: dict[str, Any]) -> dict[str, Any]:
    """Raises nothing, so that an error in Tune's eyes is always a death."""
    try:
        return pickle.loads(ray.get(config["call"][0]))()
    except Exception as error:
        return {"status": "failed", "refusal": " ".join(str(error).split())[-400:] or type(error).__name__}
