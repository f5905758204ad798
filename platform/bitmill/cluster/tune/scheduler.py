"""One of Tune's schedulers, asked about runs.

It lives in the command's process, where it can be given the earlier curves again after a restart, and
where its verdict becomes a request to stop with a checkpoint.
"""

from collections.abc import Callable
from typing import Any

from ray.tune.experiment import Trial
from ray.tune.schedulers import TrialScheduler

from bitmill.cluster.tune.components import blaming, build, open_properties
from bitmill.cluster.tune.run_trial import RunTrial
from bitmill.config.errors import InputError
from bitmill.config.settings import Component, LibraryClass
from bitmill.runs.folder import Metrics, RunFolder

_KEY = "sweep.early_stopping"
_MODULES = dict.fromkeys(
    ("ASHAScheduler", "AsyncHyperBandScheduler", "FIFOScheduler", "MedianStoppingRule"), "ray.tune.schedulers"
)
_CHANGES_SETTINGS = (
    "it changes a trial's config and weights midway. A run is named by what it computes, so another "
    "config is another run."
)
_PAUSES = "it pauses trials, and a paused one would keep its slot and its run's lock. Use asha."
_REFUSED = {
    **dict.fromkeys(("PopulationBasedTraining", "PopulationBasedTrainingReplay", "PB2"), _CHANGES_SETTINGS),
    **dict.fromkeys(("HyperBandScheduler", "HyperBandForBOHB"), _PAUSES),
    "ResourceChangingScheduler": "it changes a trial's resources midway, and with its threads its bits.",
}
_EPOCH_CLOCKS = ("epoch", "training_iteration")
_NEVER = 10**18
"""The `max_t` in other clocks. How far a run gets in seconds or bytes is known only once it has ended."""


class Scheduler:
    """To Tune's scheduler, this object is the `tune_controller`."""

    def __init__(
        self,
        settings: Component,
        metric: str,
        mode: str,
        first_epoch: int,
        epochs: int,
        steps: Callable[[], int],
    ) -> None:
        """It hears of no epoch before `first_epoch`. The longest run has `epochs` and `steps`."""
        self._settings, self._first_epoch = settings, first_epoch
        self._trials: dict[RunFolder, RunTrial] = {}
        asked = (
            settings.arguments.get("time_attr", "epoch") if isinstance(settings, LibraryClass) else "epoch"
        )
        most = epochs if asked in _EPOCH_CLOCKS else steps() if asked == "step" else _NEVER
        defaults = {"time_attr": "epoch", "grace_period": min(first_epoch, epochs), "max_t": most}
        supplied = {"metric": metric, "mode": mode}
        self._scheduler = own = build(settings, _KEY, TrialScheduler, supplied, _MODULES, defaults, _REFUSED)
        with blaming(settings, _KEY):
            own.set_search_properties(*open_properties(own, metric, mode))
        # Tune has no public way to read these.
        clock = getattr(own, "_time_attr", "epoch")
        if clock not in (
            clocks := (*_EPOCH_CLOCKS, "step", "seconds", "time_total_s", "bytes/up", "bytes/down")
        ):
            raise InputError(
                f"has the time_attr '{clock}', and no run reports it. Valid: {', '.join(clocks)}.", _KEY
            )
        length, unit = (steps(), "steps") if clock == "step" else (epochs, "epochs")
        if clock in (*_EPOCH_CLOCKS, "step") and getattr(own, "_max_t", length) < length:
            problem = (
                f"has a max_t of {own._max_t}, so no run would reach its {length:,} {unit} and be tested."
            )
            raise InputError(f"{problem} Raise max_t, or lower epochs.", _KEY)
        if not getattr(own, "_hard_stop", True):
            raise InputError(f"cannot have hard_stop off: {_PAUSES}", _KEY)

    def get_trials(self) -> list[Trial]:
        return list(self._trials.values())

    def get_live_trials(self) -> list[Trial]:
        return [trial for trial in self._trials.values() if not trial.is_finished()]

    def should_stop(self, folder: RunFolder, config: dict[str, Any], line: Metrics) -> bool:
        """Each of a run's epochs is to be given once, in order, and none after a yes."""
        if line["epoch"] < self._first_epoch:
            return False
        with blaming(self._settings, _KEY):
            if folder not in self._trials:
                self._trials[folder] = RunTrial(folder, config)
                self._scheduler.on_trial_add(self, self._trials[folder])
            trial = self._trials[folder]
            decision = self._scheduler.on_trial_result(self, trial, trial.add_result(line))
        if decision == TrialScheduler.PAUSE:
            raise InputError(f"cannot be used: {_PAUSES}", _KEY)
        if decision == TrialScheduler.STOP:
            self.end(folder)
        return decision == TrialScheduler.STOP

    def end(self, folder: RunFolder, has_failed: bool = False) -> None:
        if (trial := self._trials.get(folder)) and not trial.is_finished():
            with blaming(self._settings, _KEY):
                if has_failed:
                    self._scheduler.on_trial_error(self, trial)
                else:
                    self._scheduler.on_trial_complete(self, trial, trial.last_result)
            trial.end("failed" if has_failed else None)
