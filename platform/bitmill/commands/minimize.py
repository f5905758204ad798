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
from bitmill.config.minimize_settings import BASELINE, with_goal
from bitmill.config.sources import ExperimentLike, ExperimentSource, Overrides, read_source
from bitmill.config.yaml_text import to_yaml
from bitmill.deployment.measuring import is_exported, measure
from bitmill.execution.dispatcher import Dispatcher
from bitmill.execution.options import LaunchOptions
from bitmill.execution.progress import ProgressDisplay, SweepProgress, no_display
from bitmill.inference.formats.registry import FORMATS
from bitmill.log_once import each_message_once
from bitmill.planning.nodes import check_host
from bitmill.report.render.minimize_text import conclusion
from bitmill.runs.errors import ImagesChanged, Interrupted, RunFailed
from bitmill.runs.minimize_file import searching
from bitmill.runs.mirror import Mirror, mirroring
from bitmill.runs.replaced import replacing_files
from bitmill.search.minimize.method.policy import MinimizePolicy
from bitmill.search.minimize.method.procedure import Trial
from bitmill.search.minimize.method.result import describe_result
from bitmill.search.minimize.plan import MinimizePlan, without_routine_notes

_ANSWER_FILES = ("answer.yaml", "baseline.yaml", *(f"answer{each.ending}" for each in FORMATS))
"""In any format, since an earlier search's model must not pass for this one's."""
_FIGURE_FILE = "minimize.png"

log = logging.getLogger(__name__)


@each_message_once()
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
    """Find the cheapest setting that is shown to lose less than `within` points of the experiment's accuracy.

    It searches on validation, and then confirms its pick once, with fresh seeds and the test split.

    Args:
        experiment: A YAML file, a run folder, a shipped experiment's name, or a dictionary of settings.
        overrides: `key=value` strings, or a dictionary with dotted keys.
        cost: `model_bytes`, `download_bytes`, `bytes/up`, `labels` or `latency_ms`.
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
        have their `settings` and `cost`. `answer` is None if no setting was shown to hold.

    Raises:
        InputError: The input is wrong, or could give no sound answer.
        RunFailed: The baseline failed, or a machine did.
        ImagesChanged: The images or their labels changed during the search.
        MirrorFailed: The last upload failed.
        Interrupted: A signal stopped the search, and the same call continues it.

    Example:
        >>> mine = {"data": "digits", "model": "fcn", "epochs": 2, "minimize": {"seeds": 3}}
        >>> eight_bits = {"init_from": "baseline", "recipe": {"name": "post-training", "bits": 8}}
        >>> found = bitmill.minimize(mine, {"minimize.ladder": [eight_bits]}, within=5, local=True)
        >>> found["confirmed"], found["saving"] > 3
        (True, True)
    """
    source = with_goal(read_source(experiment, overrides), cost, within, under)
    planned = MinimizePlan(source, out, local)
    _refuse_own_files(source, planned.home)
    with searching(planned.home), mirroring(mirror) as copy:
        if copy:
            copy.restore_all(planned.home)
        policy, signal_number = MinimizePolicy(planned), None
        if policy.is_finished:
            log.info("All runs of this search are finished already.")
        else:
            check_host(policy.plans, local, address)
            _announce(planned)
            options = LaunchOptions(local=local, address=address, mirror=copy, display=watch)
            with Dispatcher(options) as dispatcher, without_routine_notes(), _recording_errors(policy):
                _search(policy, dispatcher, copy)
            signal_number = dispatcher.stop.signal_number
        if policy.is_finished:
            result = describe_result(policy, "finished")
            return _record(policy, result | {"files": _write_files(policy, result)})
        result = _record(policy, describe_result(policy, "interrupted" if signal_number else "stopped"))
        if signal_number:
            raise Interrupted(result, signal_number)
    return result


def _refuse_own_files(source: ExperimentSource, home: Path) -> None:
    own = {(home / name).resolve() for name in _ANSWER_FILES}
    for file in (each.origin.source for each in source.files):
        if Path(file).resolve() in own:
            raise InputError(f"this search would replace {file}. Give it another name, as in name=smaller.")


def _record(policy: MinimizePolicy, result: dict[str, Any]) -> dict[str, Any]:
    policy.record.result = result
    policy.record.write(policy.planned.home)
    return result


@contextmanager
def _recording_errors(policy: MinimizePolicy) -> Iterator[None]:
    """Else the search would look as if it had been killed. It can no longer be described anew."""
    try:
        try:
            yield
        except (InputError, RunFailed):
            policy.planned.require_same_images()
            raise
    except (ImagesChanged, InputError):
        with suppress(InputError):
            failed = (policy.record.result or {}) | {"status": "failed"}
            _record(policy, failed | {"sentence": conclusion(failed)})
        raise


def _announce(planned: MinimizePlan) -> None:
    runs, seconds = planned.usual_runs()
    settings, left_out = readable.count(len(planned.names), "setting"), len(planned.left_out)
    log.info(
        "Searching %s%s. That takes about %d runs, and %s of training on this machine.",
        settings,
        f" ({left_out} more cannot help, and bitmill check says why)" if left_out else "",
        runs,
        readable.duration(seconds),
    )
    for warning in planned.warnings():
        log.warning("%s", warning)


def _search(policy: MinimizePolicy, dispatcher: Dispatcher, mirror: Mirror | None) -> None:
    planned, budget, began = policy.planned, policy.planned.goal.max_minutes, time.monotonic()
    progress = SweepProgress(planned.baseline.plan.experiment.recipe.metric)

    def show_step() -> None:
        if policy.step:
            _record(policy, describe_result(policy, "running"))

    policy.on_step = show_step
    show_step()
    while True:
        minutes = budget and max(budget - (time.monotonic() - began) / 60, 1e-9)
        if failed := dispatcher.train(policy, progress, minutes):
            _record(policy, describe_result(policy, "failed"))
            raise RunFailed(failed[0])
        if dispatcher.stop.is_requested or policy.is_finished or not (runs := policy.unmeasured()):
            return
        dispatcher.end_ray()  # Its processes would slow the measurement.
        policy.keep_figures(runs, measure(planned.cost, runs, []))
        if mirror:
            for run in runs:
                mirror.follow(run)


def _write_files(policy: MinimizePolicy, result: dict[str, Any]) -> dict[str, str]:
    from bitmill.report.render.minimize_figure import draw_search  # Matplotlib is slow to import.

    home, ladder, names = policy.planned.home, policy.planned.ladder, {}
    with replacing_files(home, _ANSWER_FILES) as staged:
        if result["answer"]:
            # The first fresh seed's, since picking the best by its test score would flatter it.
            trial = Trial(result["answer"]["name"], policy.procedure.fresh_seeds[0])
            _write_experiment(policy, trial, staged / "answer.yaml", result["sentence"])
            names["answer"] = "answer.yaml"
            if ladder.exports:
                model = f"answer{ladder.ending(policy.planned.plan(trial).summary())}"
                names |= {"model": model} if is_exported(policy.folder(trial), staged / model) else {}
    with replacing_files(home, [_FIGURE_FILE]) as staged:
        (staged / _FIGURE_FILE).write_bytes(draw_search(result))
    return {kind: str(home / name) for kind, name in (names | {"figure": _FIGURE_FILE}).items()}


def _write_experiment(policy: MinimizePolicy, trial: Trial, file: Path, heading: str) -> None:
    plan = policy.planned.plan(trial)
    settings = plan.experiment.for_run_folder(f"{plan.folder.id}/")
    for key in policy.planned.settings[trial.setting].setting.keys_naming_baseline:
        needed = Trial(BASELINE, trial.seed)
        _write_experiment(policy, needed, file.with_name("baseline.yaml"), "The run that answer.yaml needs.")
        settings[key] = "baseline.yaml"
    comment = "".join(each if each.isprintable() else " " for each in heading)
    file.write_bytes(f"# {comment}\n{to_yaml(settings)}".encode())
