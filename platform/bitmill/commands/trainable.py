"""`bitmill.trainable`."""

import os
import sys
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from bitmill.cluster.train import train_in_trial
from bitmill.cluster.tune.trainable import Curve, Resources, RunTrainable, cluster_capacity, trial_resources
from bitmill.config.errors import InputError
from bitmill.config.sources import ExperimentLike, ExperimentSource, Overrides, read_source
from bitmill.execution.attempts import ActiveRun
from bitmill.execution.dispatcher import Dispatcher
from bitmill.execution.options import LaunchOptions
from bitmill.experiment.reading import read_experiment
from bitmill.planning.plan import Plan
from bitmill.planning.planner import Planner, out_folder
from bitmill.runs.errors import RunFailed
from bitmill.runs.placement import Placement


class _ExperimentTrainable(RunTrainable):
    source: ClassVar[ExperimentSource]
    out: ClassVar[Path]
    working_folder: ClassVar[Path]
    """The user's, from which paths in a config start. Tune gives each trial another."""

    @classmethod
    def _source(cls, config: dict[str, Any]) -> ExperimentSource:
        return cls.source.with_overrides(config, cls.working_folder)

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> Resources:
        with suppress(InputError):  # The trial will fail with it, and the others go on.
            settings, capacity = read_experiment(cls._source(config))[0], cluster_capacity()
            shape = settings.workers, settings.threads or 1, settings.device
            return trial_resources(capacity.place(*shape, gpu_share=settings.gpu_share))
        return trial_resources(None)

    def _place(self, plan: Plan) -> Placement:
        settings, given = plan.experiment, self.trial_resources.bundles[0] if self.trial_resources else {}
        shape: dict[str, Any] = {"threads": settings.threads or max(1, int(given.get("CPU", 0)))}
        if settings.workers == 1 and settings.device == "auto" and not given.get("GPU"):
            shape["device"] = "cpu"
        return replace(plan, experiment=settings.model_copy(update=shape)).place(
            cluster_capacity(), sys.maxsize
        )

    def curve(self, config: dict[str, Any]) -> Curve:
        source = self._source(config)
        with Dispatcher(LaunchOptions(is_in_trial=True), (train_in_trial, self._place)) as dispatcher:
            while (plan := Planner(source, self.out).plan()).is_provisional:
                dispatcher.train_prerequisites([plan])
            if not plan.folder.finished_summary():
                dispatcher.train_prerequisites([plan])
        if not plan.folder.finished_summary():
            with closing(ActiveRun(plan.with_choices(), waits_for_lock=True)) as run:
                try:
                    with closing(run.train(train_in_trial, self._place(plan))) as epochs:
                        yield from ((plan.folder, line) for line in epochs)
                except GeneratorExit:
                    run.request_stop("stopped")
                    raise
            if run.summary and run.summary["status"] == "failed":
                raise RunFailed(run.summary)
        yield from ((plan.folder, line) for line in plan.folder.curve())


def trainable(
    experiment: ExperimentLike, overrides: Overrides = (), *, out: str | os.PathLike[str] = "runs"
) -> type[RunTrainable]:
    """Make a trainable from an experiment, for your own `ray.tune.Tuner`.

    Each trial is an ordinary run under `out`, and reports every epoch's metrics. One that a scheduler stops
    is a stopped run. A trial of a run that has already trained first reports the epochs that it has.

    Args:
        experiment: A YAML file, a shipped experiment's name, or a dictionary. Its `sweep` is ignored.
        overrides: Settings for all trials. Each trial's config adds its own, under dotted or nested keys.
        out: Where runs are kept. On a cluster, every node must see it.

    Returns:
        A `tune.Trainable` class, which reserves the experiment's `threads` (or one CPU) and its `device`.

    Raises:
        InputError: The experiment cannot be read. A wrong config fails only its own trial.

    Example:
        >>> from ray import tune
        >>> tuner = tune.Tuner(
        ...     bitmill.trainable("quickstart", out="runs"),
        ...     param_space={"optimizer.lr": tune.loguniform(1e-4, 0.1)},
        ...     tune_config=tune.TuneConfig(metric="val/top1", mode="max", num_samples=8, reuse_actors=True),
        ... )  # doctest: +SKIP
        >>> tuner.fit().get_best_result().metrics["run_dir"]  # doctest: +SKIP
    """
    own = {"source": read_source(experiment, overrides), "out": out_folder(out), "working_folder": Path.cwd()}
    return type("bitmill", (_ExperimentTrainable,), own)
