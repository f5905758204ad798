"""How a run uses machines. Times are comparable only where this matches."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Placement:
    workers: int
    threads: int
    """Per worker."""
    device: Literal["cpu", "cuda"]
    concurrency: int = 1
    """How many runs of a sweep train at once."""

    @property
    def worker_resources(self) -> dict[str, float]:
        return {"CPU": self.threads, "GPU": 1} if self.device == "cuda" else {"CPU": self.threads}
