"""The user's Tune callbacks, kept from harming the sweep."""

import copy
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ray.tune import Callback
from ray.tune.experiment import Trial

from bitmill.cluster.tune.components import build
from bitmill.cluster.tune.run_trial import RunTrial
from bitmill.config.settings import Component
from bitmill.config.sweep_components import Mlflow
from bitmill.runs.folder import Metrics, RunFolder

LOGS_FOLDER = ".tune"
"""Beside a sweep's runs, for the files that its callbacks write."""

_MODULES = dict.fromkeys(("CSVLoggerCallback", "JsonLoggerCallback", "TBXLoggerCallback"), "ray.tune.logger")
_HOOKS = [name for name in vars(Callback) if name.startswith("on_") or name == "setup"]


@dataclass(frozen=True)
class CallbackSettings:
    callbacks: tuple[Component, ...]
    home: Path
    """The folder of the sweep's runs."""
    metric: str
    mode: str

    def build(self) -> list[Callback]:
        return list(map(self._build, self.callbacks))

    def _build(self, settings: Component) -> Callback:
        if isinstance(settings, Mlflow):
            from bitmill.cluster.tune.mlflow import MlflowCallback

            return MlflowCallback(settings, self.home)
        return build(
            settings, "sweep.callbacks", Callback, {"metric": self.metric, "mode": self.mode}, _MODULES
        )


class GuardedCallbacks(Callback):
    """Shows them only the sweep's own trials, and turns their errors into warnings."""

    def __init__(
        self, settings: CallbackSettings, warn: Callable[[str], None], is_shown: Callable[[Trial], bool]
    ) -> None:
        self._warn, self._is_shown, self._warned = warn, is_shown, set[tuple[int, str]]()
        self._callbacks = list(zip(settings.callbacks, settings.build(), strict=True))

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its callbacks for a restore, which a sweep never uses.

    def _call(self, hook: str, **arguments: Any) -> None:
        if "trial" in arguments and not self._is_shown(arguments["trial"]):
            return
        if "trials" in arguments:
            arguments["trials"] = list(filter(self._is_shown, arguments["trials"]))
        for place, (settings, callback) in enumerate(self._callbacks):
            try:
                # A copy, since Tune and the other callbacks read the result too.
                own = {"result": copy.deepcopy(arguments["result"])} if "result" in arguments else {}
                getattr(callback, hook)(**arguments | own)
            except (Exception, SystemExit) as error:
                if (place, hook) not in self._warned:
                    self._warned.add((place, hook))
                    cause = " ".join(settings.explain(error).split())[:400]
                    self._warn(f"{type(callback).__name__}.{hook} failed, and the sweep goes on: {cause}")


def _forwarding(hook: str) -> Callable[..., None]:
    return lambda self, **arguments: self._call(hook, **arguments)


for _hook in _HOOKS:
    setattr(GuardedCallbacks, _hook, _forwarding(_hook))


def _with_last_lines(epochs: Iterable[Metrics], folder: RunFolder) -> Iterator[Metrics]:
    yield from epochs
    yield from folder.curve()


class LocalCallbacks:
    """Calls them as Tune would, for trials that train in turn without Ray."""

    def __init__(self, settings: CallbackSettings, warn: Callable[[str], None]) -> None:
        self._callbacks = GuardedCallbacks(settings, warn, lambda _: True)
        self._logs, self._trials, self._iteration = settings.home / LOGS_FOLDER / "local", list[RunTrial](), 0
        self._callbacks.setup(stop=None, num_samples=None, total_num_samples=None)

    def _call(self, hook: str, **arguments: Any) -> None:
        self._iteration += 1
        own = {"iteration": self._iteration, "trials": self._trials, "trial": self._trials[-1]}
        getattr(self._callbacks, hook)(**own | arguments)

    def follow(
        self, folder: RunFolder, config: dict[str, Any], epochs: Iterable[Metrics]
    ) -> Iterator[Metrics]:
        """Passes the epochs on. The trial starts with the first, when its folder has been prepared."""
        trial, heard, rest = (
            RunTrial(folder, config, self._logs / f"{folder.id}-{uuid.uuid4().hex[:8]}"),
            0.0,
            iter(epochs),
        )
        first = list(islice(rest, 1))
        self._trials.append(trial)
        trial.init_local_path()
        self._call("on_trial_start")
        try:
            for line in _with_last_lines(chain(first, rest), folder):
                if line["epoch"] > heard:
                    heard = line["epoch"]
                    self._call("on_trial_result", result=trial.add_result(line))
                    yield line
        finally:
            trial.end((folder.summary() or {}).get("error"))
            self._call("on_trial_error" if trial.failure else "on_trial_complete")

    def close(self) -> None:
        self._callbacks.on_experiment_end(trials=list(self._trials))
