"""Telling the user once, and briefly, why training failed."""

import errno
import re
import traceback
from contextlib import suppress

from torch.distributed import DistNetworkError

from bitmill.config.errors import InputError
from bitmill.runs.attempt import Attempt, Superseded
from bitmill.runs.errors import LostContact, RayFailed
from bitmill.training.experiment import Experiment


class Diverged(ArithmeticError):
    def __init__(self, what: str, step: int) -> None:
        super().__init__(what, step)

    def __str__(self) -> str:
        what, step = self.args
        return f"training diverged: {what} is not finite at step {step:,}. Try a lower optimizer.lr."


# gloo and NCCL raise plain RuntimeErrors when a peer is gone.
_BROKEN_LINK = re.compile(r"gloo/transport|ncclRemoteError|NCCL communicator was aborted")


def is_lost_contact(error: BaseException) -> bool:
    """Whether another process's end explains it."""
    is_broken_link = isinstance(error, RuntimeError) and _BROKEN_LINK.search(str(error))
    return isinstance(error, LostContact | DistNetworkError) or bool(is_broken_link)


def brief(error: BaseException, experiment: Experiment) -> str:
    """One line."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        remedy = "Earlier checkpoints are whole: free some space, and repeat the command."
        return f"the disk is full ({error.strerror}). {remedy}"
    is_plain = isinstance(error, Diverged | InputError | Superseded | LostContact | RayFailed)
    return " ".join((str(error) if is_plain else experiment.explain(error)).split())


def record_error(attempt: Attempt, experiment: Experiment, error: BaseException) -> None:
    """Write the brief line, then the traceback. The first error stays: the others are its echoes."""
    with suppress(OSError, Superseded):
        attempt.verify()
        with attempt.folder.error_file.open("x", encoding="utf-8", errors="backslashreplace") as file:
            file.write(f"{brief(error, experiment)}\n\n{''.join(traceback.format_exception(error))}")
