"""Where a command trains, and who is told of it."""

from dataclasses import dataclass, replace

from bitmill.execution.progress import ProgressDisplay, no_display
from bitmill.runs.launch import Launch, current_launch, option_words
from bitmill.runs.mirror import Mirror


@dataclass(frozen=True, kw_only=True)
class LaunchOptions:
    local: bool = False
    address: str | None = None
    mirror: Mirror | None = None
    display: ProgressDisplay = no_display
    is_in_trial: bool = False
    """Whether this is a trial of the user's own Tuner, which has the signals, and may have a twin."""
    search: str = ""
    """The name of the `minimize` whose runs it trains."""

    def launch(self) -> Launch:
        mirror = self.mirror.url if self.mirror else None
        hosting = option_words(local=self.local, address=self.address, mirror=mirror)
        return replace(current_launch(hosting), search=self.search)
