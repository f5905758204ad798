"""`bitmill minimize`."""

import logging
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from bitmill import readable
from bitmill.config.errors import InputError
from bitmill.config.minimize_settings import with_goal
from bitmill.config.sources import ExperimentLike, ExperimentSource, Overrides, read_source
from bitmill.data.tables.page_saves import saves_taken_once
from bitmill.execution.dispatcher import Dispatcher
from bitmill.execution.options import LaunchOptions
from bitmill.execution.progress import ProgressDisplay, SweepProgress, no_display
from bitmill.experiment.schema import Experiment
from bitmill.inference.formats.registry import FORMATS
from bitmill.log_once import each_message_once
from bitmill.planning.nodes import check_host
from bitmill.report.render.minimize_text import conclusion
from bitmill.runs.errors import ImagesChanged, Interrupted, RunFailed
from bitmill.runs.folder import RunFolder
from bitmill.runs.minimize_file import MinimizeRecord, searching
from bitmill.runs.mirror import mirroring
from bitmill.runs.replaced import replacing_files
from bitmill.search.minimize.claims import plan_search
from bitmill.search.minimize.file.search import BASELINE_FILE, CARD_FILE
from bitmill.search.minimize.request import without_routine_notes
from bitmill.search.minimize.search import EXPERIMENT_FILES, Search
from bitmill.search.policy import SearchPolicy

_ANSWER_FILES = (*EXPERIMENT_FILES, CARD_FILE, *(f"answer{each.ending}" for each in FORMATS))
"""In any format, since an earlier search's model must not pass for this one's."""
_FIGURE_FILE = "minimize.png"

log = logging.getLogger(__name__)


@each_message_once()
@saves_taken_once()
def minimize(
    experiment: ExperimentLike,
    overrides: Overrides = (),
    *,
    cost: str | None = None,
    within: float | None = None,
    under: str | Iterable[str] | None = None,
    out: str | os.PathLike[str] = "runs",
    local: bool = False,
    address: str | None = None,
    mirror: str | None = None,
    watch: ProgressDisplay = no_display,
) -> dict[str, Any]:
    """Find the cheapest file or method that is shown to lose less than `within` points of accuracy.

    It searches on validation, and then tests once. For a size or a latency it tests the ONNX files that it
    leaves. For other costs, or with `minimize.seeds`, it tests the method with fresh seeds.

    Args:
        experiment: A YAML file, a run folder, a shipped experiment's name, or a dictionary of settings.
        overrides: `key=value` strings, or a dictionary with dotted keys.
        cost: `model_bytes`, `download_bytes`, `latency_ms`, `bytes/up`, `bytes/down`, `bytes` or `labels`.
            The default is the file's, or the first.
        within: The points of accuracy that may be lost. The default is the fewest that the test can show.
        under: Limits that the answer must fit, such as `500kB`, `2ms` or `download_bytes=250kB`.
            Without `cost` and `within`, the answer is the most accurate file that fits.
        out: The folder for run folders.
        local: Train the runs in turn in this process, without Ray.
        address: A running Ray, as `HOST:PORT` or `auto`. The default starts a private one.
        mirror: A URL such as `s3://bucket/runs`, to keep a copy at and to restore from.
        watch: Shows progress. The command line passes its own.

    Returns:
        The `sentence`, whether a setting was `confirmed`, its `saving` as a ratio, its `difference` from the
        baseline in points, the lower `bound` of that, and the number of `runs`. `baseline` and `answer` each
        have their `settings`, `cost` and `accuracy`. `answer` is None if no setting was shown to hold.
        `claim` is `file` or `method`, and `files` has the paths of what the search left.

    Raises:
        InputError: The input is wrong, or could give no sound answer.
        RunFailed: The baseline failed, or a machine did.
        ImagesChanged: The images or their labels changed during the search.
        MirrorFailed: The last upload failed.
        Interrupted: A signal stopped the search, and the same call continues it.

    Example:
        >>> mine = {"data": "digits", "model": "fcn", "epochs": 2}
        >>> eight_bits = {"init_from": "baseline", "recipe": {"name": "post-training", "bits": 8}}
        >>> found = bitmill.minimize(mine, {"minimize.ladder": [eight_bits]}, within=5, local=True)
        >>> found["confirmed"], found["saving"] > 3
        (True, True)
    """
    source = with_goal(read_source(experiment, overrides), cost, within, under)
    search = plan_search(source, out, local)
    _refuse_own_files(source, search.request.baseline.experiment, home := search.request.home)
    with searching(home), mirroring(mirror) as copy:
        if copy:
            copy.restore_all(home)
        search.record = MinimizeRecord.read(home)
        options = LaunchOptions(local=local, address=address, mirror=copy, display=watch, search=home.name)
        search.record.launch = options.launch().of_study(home)
        with Dispatcher(options) as dispatcher, without_routine_notes(), _recording_errors(search):
            is_finished = search.run(_Trainer(search, dispatcher, options))
        if is_finished:
            result = search.describe("finished")
            return search.keep(result | {"files": _write_files(search, result)})
        signal_number = dispatcher.stop.signal_number
        result = search.keep(search.describe("interrupted" if signal_number else "stopped"))
        if signal_number:
            raise Interrupted(result, signal_number)
    return result


def _refuse_own_files(source: ExperimentSource, baseline: Experiment, home: Path) -> None:
    own = {(home / name).resolve() for name in (*_ANSWER_FILES, BASELINE_FILE)}
    weights = baseline.init_from, baseline.teacher, baseline.own_onnx
    for file in (*(each.origin.source for each in source.files), *weights):
        if file and Path(file).resolve() in own:
            raise InputError(f"this search would replace {file}. Give it another name, as in name=smaller.")


@contextmanager
def _recording_errors(search: Search) -> Iterator[None]:
    """Else the search would look as if it had been killed. It can no longer be described anew."""
    earlier = search.record.result
    try:
        try:
            yield
        except (InputError, RunFailed):
            search.request.require_same_images()
            raise
    except (ImagesChanged, InputError):
        if search.record.result is not earlier:
            with suppress(InputError):
                failed = (search.record.result or {}) | {"status": "failed"}
                search.keep(failed | {"sentence": conclusion(failed)})
        raise


class _Trainer:
    def __init__(self, search: Search, dispatcher: Dispatcher, options: LaunchOptions) -> None:
        self._search, self._dispatcher, self._options = search, dispatcher, options
        self._progress = SweepProgress(search.request.baseline.experiment.recipe.metric)
        self._began: float | None = None

    @property
    def is_stopped(self) -> bool:
        return self._dispatcher.stop.is_requested

    def train(self, policy: SearchPolicy) -> None:
        check_host(policy.plans, self._options.local, self._options.address)
        if self._began is None:
            self._began = time.monotonic()
            _announce(self._search.describe_plan())
        budget = self._search.request.goal.settings.max_minutes
        minutes = budget and max(budget - (time.monotonic() - self._began) / 60, 1e-9)
        if failed := self._dispatcher.train(policy, self._progress, minutes):
            self._search.keep(self._search.describe("failed"))
            raise RunFailed(failed[0])

    def end_ray(self) -> None:
        self._dispatcher.end_ray()

    def upload(self, runs: Iterable[RunFolder]) -> None:
        if mirror := self._options.mirror:
            for run in runs:
                mirror.follow(run)


def _announce(planned: dict[str, Any]) -> None:
    left_out = len(planned["left_out"])
    log.info(
        "Searching %s%s. That takes about %s and %s on this machine.",
        readable.count(len(planned["ladder"]), "setting"),
        f" ({left_out} more are left out, and bitmill check says why)" if left_out else "",
        readable.count(planned["runs"], "run"),
        readable.duration(planned["estimated_seconds"]),
    )
    for warning in planned["warnings"]:
        log.warning("%s", warning)


def _write_files(search: Search, result: dict[str, Any]) -> dict[str, str]:
    from bitmill.report.render.minimize_figure import draw_search  # Matplotlib is slow to import.

    home = search.request.home
    with replacing_files(home, [BASELINE_FILE]) as others:
        names = search.write_others(others)
        with replacing_files(home, _ANSWER_FILES) as staged:
            names = (search.write_answer(staged, result) if result["answer"] else {}) | names
    with replacing_files(home, [_FIGURE_FILE]) as staged:
        (staged / _FIGURE_FILE).write_bytes(draw_search(result))
    return {kind: str(home / name) for kind, name in (names | {"figure": _FIGURE_FILE}).items()}
