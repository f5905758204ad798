"""What a command hands to the workers of one attempt."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from bitmill.experiment.schema import Experiment
from bitmill.runs.attempt import Attempt
from bitmill.runs.placement import Placement

SCRATCH_PREFIX = ".launch-"

StopStatus = Literal["stopped", "interrupted"]


@dataclass(frozen=True)
class Job:
    experiment: Experiment
    command: str
    """The command line that launched it."""
    attempt: Attempt
    placement: Placement
    until_epoch: int | None = None
    """Stop once this many epochs are finished."""

    @property
    def scratch(self) -> Path:
        """A folder that every node sees, for as long as the attempt lasts."""
        return self.attempt.folder.path / f"{SCRATCH_PREFIX}{self.attempt.token[:8]}"

    def request_stop(self, status: StopStatus) -> None:
        """The workers will checkpoint, and end with this status."""
        with suppress(FileNotFoundError):  # The attempt is over.
            (self.scratch / status).touch()

    def requested_stop(self) -> StopStatus | None:
        return next((status for status in get_args(StopStatus) if (self.scratch / status).exists()), None)
