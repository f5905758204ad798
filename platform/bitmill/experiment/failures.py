"""Telling the user once, and briefly, why training failed."""

import errno
import re
import traceback
from contextlib import suppress

from torch import OutOfMemoryError
from torch.distributed import DistError, DistNetworkError

from bitmill.config.errors import InputError
from bitmill.experiment.schema import Experiment
from bitmill.runs.attempt import Attempt, Superseded
from bitmill.runs.errors import LostContact, RayFailed
from bitmill.runs.folder import RunFolder


class Diverged(ArithmeticError):
    def __init__(self, what: str, step: int) -> None:
        super().__init__(what, step)

    def __str__(self) -> str:
        what, step = self.args
        return f"training diverged: {what} is not finite at step {step:,}. Try a lower optimizer.lr."


_OF_THE_MACHINE = "The cause lies outside the experiment, so the same command may succeed next time."

# gloo and NCCL raise plain RuntimeErrors when a peer is gone.
_BROKEN_LINK = re.compile(r"gloo/transport|ncclRemoteError|NCCL communicator was aborted")
# So do the GPU's libraries, the CPU's allocator, and a loader whose process was killed.
_BROKEN_DEVICE = re.compile(
    r"(CUDA|CUDA driver|cuDNN|cuFFT|NCCL|HIP) error|CU[A-Z]+_STATUS_|MPS backend|No CUDA GPUs|NVIDIA driver"
    r"|unable to find an engine|can't allocate memory|DataLoader worker .* (killed|exited)"
)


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
            file.write(f"{brief(error, experiment)}\n")
            file.write(f"{_OF_THE_MACHINE}\n" if _is_machine_fault(error) else "")
            file.write(f"\n{''.join(traceback.format_exception(error))}")


def _is_machine_fault(error: BaseException) -> bool:
    if isinstance(error, InputError):
        # The input was checked before the run started, so a file has changed since. Only what a recipe
        # makes of it can go wrong later.
        return not (error.key or "").startswith("recipe")
    kinds = OSError | MemoryError | OutOfMemoryError | DistError | RayFailed | Superseded
    is_broken_device = isinstance(error, RuntimeError) and _BROKEN_DEVICE.search(str(error))
    return is_lost_contact(error) or isinstance(error, kinds) or bool(is_broken_device)


def own_failure(folder: RunFolder) -> str | None:
    """The error of a run that failed by itself, and so would only fail again."""
    summary = folder.summary()
    with suppress(OSError):
        lines = folder.error_file.read_text(encoding="utf-8").splitlines()
        if summary and summary["status"] == "failed" and lines[1:2] == [""]:
            return lines[0]
    return None
