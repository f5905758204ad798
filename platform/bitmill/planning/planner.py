"""From what the user typed to a run that is known to be able to start."""

import hashlib
import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, reduce
from operator import or_
from pathlib import Path
from typing import Any

import numpy as np

from bitmill import readable
from bitmill.cluster.capacity import this_machine
from bitmill.config.errors import InputError, located, suggest
from bitmill.config.sources import Assignment, ExperimentSource, read_source
from bitmill.data.images import ImageData, source_fingerprints
from bitmill.data.seeding import borrowed_globals
from bitmill.exchanges.exchange import Footprint
from bitmill.exchanges.partitions import Iid, Natural
from bitmill.experiment.label_budget import label_counts, within_budget
from bitmill.experiment.schema import Experiment, read_experiment
from bitmill.planning.bits import choose_bits
from bitmill.planning.doubts import (
    doubts_about_scores,
    doubts_about_start,
    idle_settings,
    require_trained_classifier,
)
from bitmill.planning.dry_run import DryRun, dry_run, dry_run_key
from bitmill.planning.memory import step_bytes
from bitmill.planning.plan import DataFacts, Plan, Prerequisite
from bitmill.planning.start_settings import normalised_as_before, resized_as_before, with_model_for
from bitmill.recipes.binarized import Binarization
from bitmill.recipes.fixmatch import FixMatch
from bitmill.recipes.plugin import without_extras
from bitmill.runs.image_record import NOTHING, ImageRecord
from bitmill.runs.left_out import LEAKS
from bitmill.runs.provenance import git_state
from bitmill.weights.learners import build_learner
from bitmill.weights.pretrained import read_start
from bitmill.weights.seen_images import seen_by
from bitmill.weights.starting import StartingWeights, own_weights
from bitmill.weights.teacher import check_fit, read_teacher, require_classifier

_LONGEST_CHAIN = 20

log = logging.getLogger(__name__)


def out_folder(out: str | os.PathLike[str]) -> Path:
    if "://" in os.fspath(out):
        raise InputError(f"'{out}' must be a local or shared folder, not a URL.", "--out")
    return Path(os.path.realpath(os.path.expanduser(out)))  # noqa: PTH111 (Path's raises on ~nobody)


@dataclass(frozen=True)
class _Pretraining:
    """The run of an experiment file that `init_from` or `teacher` names."""

    file: Path
    plan: Plan
    placeholder: StartingWeights | None = None
    """With the next two, what is known of it while it is unfinished."""
    data: dict[str, Any] = field(default_factory=dict)
    record: ImageRecord = NOTHING

    @property
    def prerequisite(self) -> Prerequisite:
        return Prerequisite(f"run of {self.file.name}", self.plan, shares_cores=False)

    @property
    def fingerprint(self) -> str:
        return f"after {self.plan.folder.id}"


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
        self._pretrainings: dict[Path, _Pretraining] = {}
        self._dry_runs: dict[str, tuple[DryRun, dict[str, int]]] = {}
        """With the bits that `max_bytes` chose."""
        self._footprints: dict[str, Footprint] = {}
        self._last_data: tuple[str, ImageData] | None = None

    def data(self, experiment: Experiment, is_fresh: bool = False) -> ImageData:
        source = experiment.data.model_copy(update={"label_budget": None, "label_choice": "balanced"})
        seen = self._seen(experiment)
        key = repr((source.resolved(), experiment.recipe.data_settings(), seen.digest))
        if is_fresh or self._last_data is None or self._last_data[0] != key:
            self._last_data = key, experiment.recipe.load_data(source, seen)
        return within_budget(experiment, self._last_data[1])

    def _seen(self, experiment: Experiment) -> ImageRecord:
        """A run that is yet to be trained is known by its plan."""
        known = {key: self._pretrainings.get(getattr(experiment, key)) for key in ("init_from", "teacher")}
        coming = {key: each.record for key, each in known.items() if each and each.placeholder}
        others = seen_by(experiment.model_copy(update=dict.fromkeys(coming)), self._out)
        return reduce(or_, coming.values(), others)

    def plan(self, point: Iterable[Assignment] = ()) -> Plan:
        experiment, origins = read_experiment(self._source, point)
        # A file's own ranking of layers may be stale.
        experiment = self._with_attainable_sync(experiment).with_probe_results({})
        with located(origins):
            experiment, coming_start = self._with_run_for(experiment, "init_from")
            experiment, coming_teacher = self._with_run_for(experiment, "teacher")
            start = coming_start.placeholder if coming_start else read_start(experiment, self._out)
            teacher = None if coming_teacher else read_teacher(experiment.teacher)
            experiment = resized_as_before(experiment, start)
            data = self.data(experiment)
            experiment = with_model_for(normalised_as_before(experiment, data, start), data, start, self._out)
            data = self.data(experiment)
            experiment = self._with_natural_users(experiment, data, is_counted="exchange.users" in origins)
            _check_fit(experiment, data)
            _check_users(experiment, data)
            if coming_teacher:
                require_classifier(coming_teacher.plan.experiment.recipe.uses_labels, coming_teacher.file)
                check_fit(coming_teacher.data, data)
            notices = tuple(_notices(experiment, data, start))
            start_fingerprint, teacher_fingerprint = (
                each.fingerprint if each else None
                for each in (coming_start or start, coming_teacher or teacher)
            )
            key = repr((dry_run_key(experiment), data.fingerprint, start_fingerprint, teacher_fingerprint))
            if key not in self._dry_runs:
                _check_memory(experiment, data)
                bits = choose_bits(experiment, data, start)
                self._dry_runs[key] = dry_run(experiment.with_chosen_bits(bits), data, start, teacher), bits
            tried, bits = self._dry_runs[key]
            _check_target(experiment, data, tried)
            if (pair := repr((key, experiment.exchange.identity()))) not in self._footprints:
                self._footprints[pair] = experiment.exchange.dry_run(tried.shapes)
        coming = coming_start or coming_teacher
        facts = DataFacts(
            fingerprint=data.fingerprint,
            classes=len(data.classes),
            learned_labels=experiment.recipe.learned_labels(data),
            validates_on_test=data.validates_on_test,
            skipped_images=data.skipped,
            scored_on=_scored_on(experiment, data),
            tested_on=_tested_on(experiment, data),
            test_images=len(data.test),
            test_groups=data.test.group_count,
            test_hashes=tuple(data.test.content_hashes.tolist()),
            test_copies={name: _kept_in_test(data, reasons) for name, reasons in LEAKS.items()},
            left_out=data.left_out,
            may_be_seen=data.may_be_seen,
        )
        return Plan(
            experiment=experiment.with_chosen_bits(bits),
            origins=origins,
            out=self._out,
            data=facts,
            dry_run=tried,
            footprint=self._footprints[pair],
            git=self._git(),
            notices=notices,
            start_fingerprint=start_fingerprint,
            teacher_fingerprint=teacher_fingerprint,
            pretraining=coming.prerequisite if coming else None,
            waits_for=coming.file if coming else None,
        )

    def expect(self, plan: Plan) -> None:
        """From now on `init_from` and `teacher` may name this run's folder, even before it is trained."""
        self._pretrainings[plan.folder.path] = self._pretraining(
            plan.folder.path, plan, "checkpoints.enabled"
        )

    def _with_run_for(self, experiment: Experiment, key: str) -> tuple[Experiment, _Pretraining | None]:
        """An experiment file under that key stands for its run. Returns that run too, if it is unfinished."""
        file = getattr(experiment, key)
        is_file = file and file.suffix.lower() in (".yaml", ".yml")
        if not (is_file or file in self._pretrainings):
            return experiment, None
        known = self._pretrainings.get(file)
        has_id_by_now = known and known.plan.is_provisional and not known.plan.unfinished_prerequisites()
        if is_file and (known is None or has_id_by_now):
            self._pretrainings[file] = self._plan_pretraining(file, key)
        if (before := self._pretrainings[file]).placeholder and not before.plan.folder.finished_summary():
            return experiment, before
        return experiment.model_copy(update={key: before.plan.folder.path}), None

    def _plan_pretraining(self, file: Path, key: str) -> _Pretraining:
        if file in self._needed_by or len(self._needed_by) > _LONGEST_CHAIN:
            raise InputError(
                f"{file} ends up {'starting from' if key == 'init_from' else 'teaching'} itself.", key
            )
        if not file.is_file():
            raise InputError(f"there is no experiment file {file}.", key)
        planner = Planner(read_source(file), self._out, self._local, (*self._needed_by, file))
        return planner._pretraining(file, planner.plan(), key)

    def _pretraining(self, file: Path, plan: Plan, key: str) -> _Pretraining:
        if plan.folder.finished_summary():
            return _Pretraining(file, plan)
        if not plan.experiment.checkpoints.enabled:
            raise InputError(f"{file.name} keeps no weights: it has checkpoints.enabled off.", key)
        whole = plan.experiment.model_copy(update={"stop_after_steps": None, "stop_after_epochs": None})
        data = self.data(whole)
        placeholder = _placeholder(file, whole, data)
        return _Pretraining(
            file, replace(plan, experiment=whole), placeholder, data.description(), data.record
        )

    def with_seed(self, plan: Plan, seed: int) -> Plan:
        experiment = plan.experiment.model_copy(update={"seed": seed})
        if experiment.exchange.partition != Iid():  # Another seed may leave a user without images.
            with located(plan.origins):
                _check_users(experiment, self.data(experiment))
        return replace(plan, experiment=experiment)

    def _with_natural_users(self, experiment: Experiment, data: ImageData, is_counted: bool) -> Experiment:
        if not isinstance(partition := experiment.exchange.partition, Natural):
            if data.train.owners and experiment.recipe.trains:
                log.warning("The data's users have no effect without exchange.partition: natural.")
            return experiment
        if not is_counted:
            exchange = experiment.exchange.with_defaults(len(partition.owners(data.train).names))
            experiment = experiment.model_copy(update={"exchange": exchange})
            experiment.check_users()
        return self._with_attainable_sync(experiment)

    def _with_attainable_sync(self, experiment: Experiment) -> Experiment:
        """The setting, and with it the id, says what really happens."""
        users, workers = experiment.users.count, 1 if self._local else experiment.workers
        if not experiment.sync_batch_norm or 1 < users == workers:
            return experiment
        if users > 1:
            problem = f"sync_batch_norm needs one user per worker, and there are {users} on {workers}"
            log.warning("%s: batch-norm statistics stay per user.", problem)
        return experiment.model_copy(update={"sync_batch_norm": False})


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


def _kept_in_test(data: ImageData, reasons: tuple[str, ...]) -> int:
    return sum(
        each.images
        for each in data.left_out
        if each.is_kept and each.reason in reasons and each.split != "val"
    )


def _notices(experiment: Experiment, data: ImageData, start: StartingWeights | None) -> Iterator[str]:
    yield from (each.sentence() for each in data.left_out)
    yield from data.notices
    if data.test.groups is not None:
        images = f"The {len(data.test):,} test images are of {readable.count(data.test.group_count, 'group')}"
        yield f"{images}, which intervals and claims count in their place."
    if experiment.recipe.converts_classifier:
        require_trained_classifier(data, start)
    if experiment.data.label_budget and (inherited := label_counts(experiment, data).get("labels/inherited")):
        yield f"Its budget does not count the {inherited:,} labels of the run that it starts or learns from."
    if start:
        yield from doubts_about_start(experiment, data, start)
    yield from doubts_about_scores(experiment, data, start)


def _check_memory(experiment: Experiment, data: ImageData) -> None:
    """Against this machine, which makes the dry run. A cluster's GPUs are rarely larger than its memory."""
    (weights, for_each), images = step_bytes(experiment, data), experiment.users.smallest_part
    if not weights:
        return
    [node], needed = this_machine().nodes, weights + images * for_each
    if needed > (has := max(node.memory, node.memory_per_gpu if node.gpus else 0)):
        step = f"a step on {images} images of {data.image_shape[1]} pixels"
        problem = f"{step} needs over {needed / 1e9:,.0f} GB, and this machine has {has / 1e9:,.0f} GB."
        raise InputError(f"{problem} Use a smaller size or batch_size, or set accumulate.", "data.image_size")


def _scored_on(experiment: Experiment, data: ImageData) -> str:
    """Scores are comparable where this is equal. Resizing or normalising the images leaves it so."""
    source = getattr(experiment.recipe, "knn_data", None) or experiment.data
    generated = source.scored_settings()
    digest = hashlib.sha256(repr((source_fingerprints(data.fingerprint)[-1], generated)).encode())
    for split in (data.val, data.test):
        digest.update(split.labels.numpy().astype("<i8").tobytes() + b"|")
    return digest.hexdigest()[:12]


def _tested_on(experiment: Experiment, data: ImageData) -> str:
    """Photos are known by their content, so that more training photos leave this as it is."""
    source = getattr(experiment.recipe, "knn_data", None) or experiment.data
    known = np.sort(data.test.content_hashes).tolist() or (
        source_fingerprints(data.fingerprint)[-1],
        source.scored_settings(),
        data.test.labels.tolist(),
    )
    return hashlib.sha256(repr(known).encode()).hexdigest()[:12]


def _check_target(experiment: Experiment, data: ImageData, tried: DryRun) -> None:
    valid = [
        name
        for name in tried.ranking_metrics
        if (experiment.validation.per_epoch or not name.startswith("val/"))
        and len(data.classes) >= (5 if "top5" in name else 2 if "top1" in name else 0)
    ]
    for name, goal in experiment.target.items():
        if name not in valid:
            reason = " The test split is scored only once, at the end." if name.startswith("test/") else ""
            raise InputError(f"cannot be on '{name}'.{reason} {suggest(name, valid)}", "target")
        if "top" in name and not 1 < goal <= 100:
            raise InputError(f"{name} is in per cent, so {goal:g} makes no target.", "target")


def _check_users(experiment: Experiment, data: ImageData) -> None:
    if (owned := experiment.owned_images(data.train)) and experiment.recipe.learns_unlabelled:
        experiment.exchange.partition.with_unlabelled(data, owned, experiment.seed)


def _check_fit(experiment: Experiment, data: ImageData) -> None:
    is_strong = experiment.data.augment.strong_share or isinstance(experiment.recipe, FixMatch)
    if is_strong and data.train.is_prepared:
        raise InputError("gives floats, which are used as they are. Strong views need uint8.", "data")
    if experiment.patience and not data.classes:
        raise InputError("needs a score, and the data has no labels. See recipe.knn_data.", "patience")
    if (
        isinstance(method := experiment.low_bit, Binarization)
        and method.is_by_sensitivity
        and not data.classes
    ):
        raise InputError("needs a score, and the data has no labels. See recipe.knn_data.", "low_bit.order")
    for sentence in idle_settings(experiment, data):
        log.warning("%s", sentence)
    if not (steps := experiment.epoch_steps(data)):
        images = experiment.recipe.epoch_images(len(data.train), len(data.all_images))
        problem = f"{experiment.batch_size:,} is more than the {images:,} training images of an epoch."
        raise InputError(f"{problem} It would have no step. Lower it, or set steps_per_epoch.", "batch_size")
    if experiment.validation.per_epoch > steps:
        raise InputError(f"is more than the {steps:,} steps of an epoch.", "validation.per_epoch")
