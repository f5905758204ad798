"""Telling the user once, and briefly, why training failed."""

import traceback
from contextlib import suppress

from bitmill.config.errors import InputError
from bitmill.runs.attempt import Superseded
from bitmill.training.experiment import Experiment
from bitmill.training.job import Job


class Diverged(ArithmeticError):
    def __init__(self, what: str, step: int) -> None:
        super().__init__(what, step)

    def __str__(self) -> str:
        what, step = self.args
        return f"training diverged: {what} is not finite at step {step:,}. Try a lower optimizer.lr."


def brief(error: BaseException, experiment: Experiment) -> str:
    """One line."""
    text = str(error) if isinstance(error, Diverged | InputError | Superseded) else experiment.explain(error)
    return " ".join(text.split())


def record_error(job: Job, error: BaseException) -> None:
    """Write the brief line, then the traceback. The first error stays: the others are its echoes."""
    with suppress(OSError, Superseded):
        job.attempt.verify()
        with job.attempt.folder.error_file.open("x", encoding="utf-8", errors="backslashreplace") as file:
            file.write(f"{brief(error, job.experiment)}\n\n{''.join(traceback.format_exception(error))}")
