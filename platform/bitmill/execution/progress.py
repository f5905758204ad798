"""What a command shows of itself while it works."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from bitmill.runs.folder import RunFolder, Summary


@dataclass
class SweepProgress:
    """Many runs, each with a label. One thread writes it while another reads."""

    metric: str
    mode: str = "max"
    total: int | None = None
    """How many will end, if that is known."""
    running: dict[RunFolder, str] = field(default_factory=dict)
    ended: list[tuple[str, Summary]] = field(default_factory=list)


ProgressDisplay = Callable[[RunFolder | SweepProgress], AbstractContextManager[object]]
"""Shows progress for as long as it is entered."""


def no_display(subject: RunFolder | SweepProgress) -> AbstractContextManager[object]:
    return nullcontext()
