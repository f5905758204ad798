"""Recording the latency of runs, which must not have been measured beside a training."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from bitmill import readable
from bitmill.config.errors import InputError
from bitmill.report.analysis.index import Index
from bitmill.runs.attempt import attempts_under, claim, is_held
from bitmill.runs.folder import RunFolder

log = logging.getLogger(__name__)


def finished_runs(folder: Path) -> list[RunFolder]:
    """At or below a folder. Raises if there are none."""
    runs = Index(folder).runs
    TrainingWatch(runs).verify()
    finished = [run for run, summary in runs.items() if summary["status"] == "finished"]
    if not finished:
        raise InputError(f"{folder} holds no finished run. To measure files, name each one.")
    if unfinished := len(runs) - len(finished):
        log.info("Passed over in %s: %s.", folder, readable.count(unfinished, "unfinished run"))
    return finished


class TrainingWatch:
    """Notices a training, now or since it was made, in the out folders of some runs."""

    def __init__(self, runs: Iterable[RunFolder]) -> None:
        self._outs = {run.path.parent.parent for run in runs}
        self._attempts = self._current_attempts()

    def _current_attempts(self) -> dict[RunFolder, object]:
        return {run: token for out in self._outs for run, token in attempts_under(out).items()}

    def verify(self) -> None:
        for run, token in self._current_attempts().items():
            if (is_training := is_held(run)) or token != self._attempts.get(run):
                when = "is being trained" if is_training else "was trained during the measurement"
                raise InputError(
                    f"{run.path} {when}, which would make latencies too high, so none was recorded. "
                    "Repeat the command once the training has ended."
                )


def record_latency(run: RunFolder, record: dict[str, Any]) -> None:
    """In its summary, which the next command with a mirror uploads again."""
    try:
        if run.finished_summary() is None:  # Claiming it would create its folder again.
            raise InputError("it was moved during the measurement.")
        with claim(run) as attempt:
            attempt.update_summary(latency=record)
    except (InputError, OSError) as error:
        cause = str(error).removesuffix(" Choose another --out.")
        log.warning("The latency of %s is not recorded: %s", run.path, cause)
