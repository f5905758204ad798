"""The one place where an experiment gets what its images, its weights and its host decide."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bitmill.config.errors import Origin
from bitmill.data.images import ImageData
from bitmill.exchanges.partitions import Natural
from bitmill.experiment.conflicts import check_users
from bitmill.experiment.schema import Experiment
from bitmill.planning.plan import Plan
from bitmill.planning.start_settings import fitted_to_start
from bitmill.runs.folder import RunFolder
from bitmill.runs.image_record import ImageRecord
from bitmill.weights.pretrained import read_start
from bitmill.weights.starting import StartingWeights
from bitmill.weights.teacher import TeacherFile, read_teacher

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ComingRun:
    """What is known of an unfinished run that `init_from` or `teacher` names."""

    file: Path
    plan: Plan
    placeholder: StartingWeights
    data: dict[str, Any]
    record: ImageRecord


@dataclass(frozen=True)
class Resolved:
    """An experiment whose id is settled, with what its run reads."""

    experiment: Experiment
    origins: dict[str, Origin]
    out: Path
    data: ImageData
    start: StartingWeights | None
    teacher: TeacherFile | None
    coming: dict[str, ComingRun]
    """By the key that names them. Until they are trained, the id is provisional."""

    @property
    def fingerprints(self) -> list[str | None]:
        """Of its starting weights and its teacher."""
        known = {key: f"after {each.plan.folder.id}" for key, each in self.coming.items()}
        given = {"init_from": self.start, "teacher": self.teacher}
        return [known.get(key) or (each.fingerprint if each else None) for key, each in given.items()]

    @property
    def folder(self) -> RunFolder:
        name = self.experiment.id(self.data.fingerprint, *self.fingerprints)
        return RunFolder(self.out / self.experiment.name / name)


def resolve(
    experiment: Experiment,
    origins: dict[str, Origin],
    earlier: Mapping[str, RunFolder | ComingRun | None],
    load: Callable[[Experiment], ImageData],
    out: Path,
    is_local: bool,
) -> Resolved:
    """`earlier` are, by key, the runs that `init_from` and `teacher` stand for."""
    finished = {key: each.path for key, each in earlier.items() if isinstance(each, RunFolder)}
    coming = {key: each for key, each in earlier.items() if isinstance(each, ComingRun)}
    experiment = experiment.changed(finished).with_probe_results({})  # A file's own ranking may be stale.
    start = coming["init_from"].placeholder if "init_from" in coming else read_start(experiment, out)
    teacher = None if "teacher" in coming else read_teacher(experiment.teacher)
    experiment, data = fitted_to_start(experiment, start, out, load)
    if isinstance(partition := experiment.exchange.partition, Natural) and "exchange.users" not in origins:
        exchange = experiment.exchange.with_defaults(len(partition.owners(data.train).names))
        check_users(experiment := experiment.changed({"exchange": exchange}))
    return Resolved(_with_attainable_sync(experiment, is_local), origins, out, data, start, teacher, coming)


def _with_attainable_sync(experiment: Experiment, is_local: bool) -> Experiment:
    """The setting, and with it the id, says what really happens."""
    users, workers = experiment.users.count, 1 if is_local else experiment.workers
    if not experiment.sync_batch_norm or 1 < users == workers:
        return experiment
    if users > 1:
        problem = f"sync_batch_norm needs one user per worker, and there are {users} on {workers}"
        log.warning("%s: batch-norm statistics stay per user.", problem)
    return experiment.changed({"sync_batch_norm": False})
