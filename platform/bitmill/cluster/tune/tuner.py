"""A sweep's Tuner, in Ray's driver. The command says which run each trial trains, and hears how it goes."""

import logging
import pickle
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow.fs
import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.search import Searcher

from bitmill.cluster.environment import wait_minutes
from bitmill.cluster.session import TrialRequest, job_file
from bitmill.cluster.tune.callbacks import LOGS_FOLDER, CallbackSettings, GuardedCallbacks
from bitmill.cluster.tune.trainable import Curve, RunTrainable, trial_resources
from bitmill.runs.errors import LostContact, RayFailed
from bitmill.runs.placement import Placement

_SECONDS_BEFORE_SAYING_SO = 10

Ask = Callable[..., Any]
"""Calls a method of the command's `TrialSource`, by name."""


class _Unsaved:
    """Tune pickles these for a restore. A sweep resumes from its run folders instead."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Trials(_Unsaved, tune.Callback):
    def __init__(self, ask: Ask, placement: Placement) -> None:
        self._ask, self._placement = ask, placement
        self.requests: dict[str, TrialRequest] = {}
        self._live: set[str] = set()
        self._started: set[str] = set()
        self._has_news, self._has_said_so = True, False
        self._waiting_since = self._next_look = time.monotonic()

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        if self._has_news and (request := self._ask("next_trial", trial_id)):
            self.requests[trial_id] = request
            self._waiting_since = time.monotonic()  # Minutes of planning are no wait for room.
            self._live.add(trial_id)
            return request.config
        self._has_news = False
        return None if self._live else Searcher.FINISHED

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._started.add(trial.trial_id)

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        if self.requests[trial.trial_id].reports_epochs:
            self._ask("report", trial.trial_id, result)

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._end(trial, None)

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        failure: Exception = LostContact("its process died, or its node was lost.")
        if trial.pickled_error_file:
            raised = getattr(pickle.loads(Path(trial.pickled_error_file).read_bytes()), "cause", None)
            if isinstance(raised, Exception) and not isinstance(raised, ray.exceptions.RayError):
                failure = raised if isinstance(raised, LostContact) else RayFailed(str(raised))
        self._end(trial, failure)

    def _end(self, trial: Trial, failure: Exception | None) -> None:
        self._live.remove(trial.trial_id)
        self._has_news = True
        self._ask("end_trial", trial.trial_id, failure)

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        """While one of ours trains, the others will get its place. Otherwise they depend on the cluster."""
        now = time.monotonic()
        if not self._live or self._live & self._started:
            self._waiting_since = now
        elif now > max(self._waiting_since, self._next_look) + _SECONDS_BEFORE_SAYING_SO:
            self._next_look = now
            self._explain_wait(now - self._waiting_since)

    def _explain_wait(self, seconds: float) -> None:
        if not any(each["state"] == "PENDING" for each in ray.util.placement_group_table().values()):
            return  # It has its room, and its process is starting.
        needs = " and ".join(f"{count:g} {kind}" for kind, count in self._placement.worker_resources.items())
        if seconds > 60 * wait_minutes():
            raise RayFailed(f"the cluster had no room for a trial's {needs} within {wait_minutes()} minutes.")
        if not self._has_said_so:
            self._has_said_so = True
            self._ask(
                "warn",
                f"Waiting for room on the cluster for a trial's {needs}, for up to {wait_minutes()} min.",
            )


class _CommandSearcher(_Unsaved, Searcher):
    def __init__(self, trials: _Trials) -> None:
        super().__init__()  # With a metric, Tune would fail on a trial that stops in its first epoch.
        self._trials = trials

    def suggest(self, trial_id: str) -> Any:
        return self._trials.suggest(trial_id)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The callback hears of it too, and with the error."""

    def get_state(self) -> dict[str, Any]:
        return {}

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class _JobTrainable(RunTrainable):
    scratch: Path
    has_callbacks: bool

    def curve(self, config: dict[str, Any]) -> Curve:
        from bitmill.cluster.train import trial_curve  # On a cluster, only a trial's process imports torch.

        job, reports_epochs = pickle.loads(job_file(self.scratch, self.trial_id).read_bytes())
        # A round trip for each epoch slows short ones by a tenth, so Tune hears only the last if it may.
        yield from trial_curve(job) if reports_epochs or self.has_callbacks else list(trial_curve(job))[-1:]


def run_trials(ask: Ask, placement: Placement, scratch: Path, callbacks: CallbackSettings | None) -> None:
    """Trials of one shape, until none is running and the command has no more."""
    # At its end Tune looks for log files of its own, which are not kept.
    logging.getLogger("ray.tune.analysis.experiment_analysis").setLevel(logging.ERROR)
    trials = _Trials(ask, placement)
    listeners: list[tune.Callback] = [trials]
    if callbacks:
        listeners.append(
            GuardedCallbacks(
                callbacks,
                warn=lambda text: ask("warn", text),
                is_shown=lambda trial: not trials.requests[trial.trial_id].is_prerequisite,
            )
        )
    trainable = type("bitmill", (_JobTrainable,), {"scratch": scratch, "has_callbacks": bool(callbacks)})
    tune.Tuner(
        tune.with_resources(trainable, trial_resources(placement)),
        tune_config=tune.TuneConfig(
            search_alg=_CommandSearcher(trials),
            num_samples=-1,
            reuse_actors=True,  # So that each imports torch once.
            max_concurrent_trials=placement.concurrency,
            trial_name_creator=lambda trial: trials.requests[trial.trial_id].run_id,
            trial_dirname_creator=lambda trial: f"{trial}-{trial.trial_id}",
        ),
        run_config=tune.RunConfig(
            name=f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}",
            storage_path=str(callbacks.home / LOGS_FOLDER if callbacks else scratch),
            storage_filesystem=pyarrow.fs.LocalFileSystem(),  # Else the path is parsed as a URI.
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            callbacks=listeners,
            verbose=0,
        ),
    ).fit()
