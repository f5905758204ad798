"""The errors that end a command, or an attempt at a run."""

import signal

from bitmill.runs.folder import Summary


class LostContact(RuntimeError):
    """A process or a node of the run is gone. It is the one kind of failure that is worth another try."""


class RayFailed(RuntimeError):
    """Ray, or something running on it, failed."""


class MirrorFailed(RuntimeError):
    """The last upload failed, so the mirror is behind the run folders. The same command catches up."""


class RunFailed(RuntimeError):
    """Training failed. `summary` is the run's, and its folder keeps the last good checkpoint."""

    def __init__(self, summary: Summary) -> None:
        super().__init__(summary)
        self.summary = summary

    def __str__(self) -> str:
        return str(self.summary["error"])


class ImagesChanged(RuntimeError):
    """The images or their labels changed during a search, so its runs cannot be compared."""


class ExportFailed(RuntimeError):
    """The model could not be written, or the file did not behave like it. No file is left."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the work, and the same call continues it. `result` holds the results so far."""

    def __init__(self, result: Summary | list[Summary], signal_number: int = signal.SIGINT) -> None:
        super().__init__()
        self.result, self.signal_number = result, signal_number
