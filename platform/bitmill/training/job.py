"""What a launch hands to its workers."""

from dataclasses import dataclass
from pathlib import Path

from bitmill.runs.attempt import Attempt
from bitmill.runs.placement import Placement
from bitmill.training.experiment import Experiment


@dataclass(frozen=True)
class Job:
    experiment: Experiment
    command: str
    """The command line that launched it."""
    attempt: Attempt
    placement: Placement
    stop_file: Path
    """Once it exists, the workers checkpoint and end. Its folder is the launch's scratch space."""
    until_epoch: int | None = None
    """Stop once this many epochs are finished, to be judged."""
