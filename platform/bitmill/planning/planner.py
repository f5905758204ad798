"""From what the user typed to a run that is known to be able to start."""

import logging
import os
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

from bitmill.config.errors import InputError, located
from bitmill.config.sources import Assignment, ExperimentSource, read_source
from bitmill.data.images import ImageData
from bitmill.data.seeding import borrowed_globals
from bitmill.exchanges.exchange import Footprint
from bitmill.exchanges.partitions import Iid
from bitmill.experiment.reading import read_experiment
from bitmill.experiment.schema import Experiment
from bitmill.planning.data_cache import DataCache
from bitmill.planning.doubts import idle_settings, notices
from bitmill.planning.dry_run import DryRun, dry_run, dry_run_key
from bitmill.planning.plan import Plan, data_facts
from bitmill.planning.refusals import check_partition, check_target, refuse_misfits
from bitmill.planning.resolution import ComingRun, Resolved, resolve
from bitmill.recipes.plugin import without_extras
from bitmill.runs.folder import RunFolder
from bitmill.runs.provenance import git_state
from bitmill.weights.learners import build_learner
from bitmill.weights.starting import StartingWeights, own_weights

_NAMING_RUNS = ("init_from", "teacher")
_LONGEST_CHAIN = 20

log = logging.getLogger(__name__)


def out_folder(out: str | os.PathLike[str]) -> Path:
    if "://" in os.fspath(out):
        raise InputError(f"'{out}' must be a local or shared folder, not a URL.", "--out")
    return Path(os.path.realpath(os.path.expanduser(out)))  # noqa: PTH111 (Path's raises on ~nobody)


class Planner:
    """Plans the runs of one command, without repeating the work that they share."""

    def __init__(
        self,
        source: ExperimentSource,
        out: str | os.PathLike[str],
        local: bool = False,
        needed_by: tuple[Path, ...] = (),
    ) -> None:
        """`needed_by` are the files that were followed through `init_from` or `teacher` to get here."""
        self._source, self._out = source, out_folder(out)
        self._git = cache(lambda: git_state(source.files[-1].origin.folder))
        self._local, self._needed_by = local, needed_by
        self._earlier: dict[Path, RunFolder | ComingRun] = {}
        """By the experiment file or the folder that names them."""
        self._data = DataCache(self._out)
        self._dry_runs: dict[str, DryRun] = {}
        self._footprints: dict[str, Footprint] = {}

    def data(self, experiment: Experiment, is_fresh: bool = False) -> ImageData:
        if is_fresh:
            self._data = DataCache(self._out)
        named = {key: self._earlier.get(getattr(experiment, key)) for key in _NAMING_RUNS}
        coming = {key: each.record for key, each in named.items() if isinstance(each, ComingRun)}
        return self._data.load(experiment, coming)

    def plan(self, point: Iterable[Assignment] = ()) -> Plan:
        return self.try_out(self.resolve(point))

    def resolve(self, point: Iterable[Assignment] = ()) -> Resolved:
        """Enough to find its folder. No model is built, unless it waits for another run."""
        experiment, origins = read_experiment(self._source, point)
        with located(origins):
            earlier = {key: self._earlier_run(getattr(experiment, key), key) for key in _NAMING_RUNS}
            return resolve(experiment, origins, earlier, self.data, self._out, self._local)

    def try_out(self, run: Resolved) -> Plan:
        experiment, data = run.experiment, run.data
        with located(run.origins):
            for sentence in idle_settings(experiment, data):
                log.warning("%s", sentence)
            refuse_misfits(run)
            sentences = tuple(notices(experiment, data, run.start))
            start_fingerprint, teacher_fingerprint = run.fingerprints
            key = repr((dry_run_key(experiment), data.fingerprint, start_fingerprint, teacher_fingerprint))
            if key not in self._dry_runs:
                self._dry_runs[key] = dry_run(experiment, data, run.start, run.teacher)
            check_target(experiment, data, tried := self._dry_runs[key])
            if (pair := repr((key, experiment.exchange.identity()))) not in self._footprints:
                self._footprints[pair] = experiment.exchange.dry_run(tried.shapes)
        first = next(iter(run.coming.values()), None)
        return Plan(
            experiment=experiment.with_chosen_bits(tried.chosen_bits),
            origins=run.origins,
            out=self._out,
            data=data_facts(experiment, data),
            dry_run=tried,
            footprint=self._footprints[pair],
            git=self._git(),
            notices=sentences,
            start_fingerprint=start_fingerprint,
            teacher_fingerprint=teacher_fingerprint,
            pretraining=first.plan if first else None,
            waits_for=first.file if first else None,
        )

    def with_seed(self, plan: Plan, seed: int) -> Plan:
        experiment = plan.experiment.changed({"seed": seed})
        if experiment.exchange.partition != Iid():  # Another seed may leave a user without images.
            with located(plan.origins):
                check_partition(experiment, self.data(experiment))
        return replace(plan, experiment=experiment)

    def expect(self, plan: Plan) -> None:
        """From now on `init_from` and `teacher` may name this run's folder, even before it is trained."""
        if (place := plan.folder.path) not in self._earlier and not plan.folder.finished_summary():
            self._earlier[place] = self._coming(place, plan, "checkpoints.enabled")

    def _earlier_run(self, place: Path | None, key: str) -> RunFolder | ComingRun | None:
        """An experiment file under that key stands for its run."""
        if place is None:
            return None
        known = self._earlier.get(place)
        waited = known.plan if isinstance(known, ComingRun) else None
        has_id_by_now = waited and waited.is_provisional and not waited.unfinished_prerequisites()
        if place.suffix.lower() in (".yaml", ".yml") and (known is None or has_id_by_now):
            known = self._earlier[place] = self._run_of(place, key)
        return (
            known.plan.folder
            if isinstance(known, ComingRun) and known.plan.folder.finished_summary()
            else known
        )

    def _run_of(self, file: Path, key: str) -> RunFolder | ComingRun:
        if file in self._needed_by or len(self._needed_by) > _LONGEST_CHAIN:
            raise InputError(
                f"{file} ends up {'starting from' if key == 'init_from' else 'teaching'} itself.", key
            )
        if not file.is_file():
            raise InputError(f"there is no experiment file {file}.", key)
        planner = Planner(read_source(file), self._out, self._local, (*self._needed_by, file))
        run = planner.resolve()
        return (
            run.folder if run.folder.finished_summary() else planner._coming(file, planner.try_out(run), key)
        )

    def _coming(self, file: Path, plan: Plan, key: str) -> ComingRun:
        if not plan.experiment.checkpoints.enabled:
            raise InputError(f"{file.name} keeps no weights: it has checkpoints.enabled off.", key)
        whole = plan.experiment.reset(("stop_after_steps", "stop_after_epochs"))
        data = self.data(whole)
        placeholder = _placeholder(file, whole, data)
        return ComingRun(file, replace(plan, experiment=whole), placeholder, data.description(), data.record)


def _placeholder(file: Path, experiment: Experiment, data: ImageData) -> StartingWeights:
    """Weights like those that the experiment will give, so that a misfit shows before it is trained."""
    with borrowed_globals():
        learner = build_learner(experiment, data)
    learner.start_epoch(experiment.epochs - 1)
    about = {
        "experiment": experiment.resolved(),
        "data": data.description(),
        "recipe": learner.low_bit.description(),
    }
    return replace(own_weights(file, without_extras(learner.state_dict()), about), is_placeholder=True)
