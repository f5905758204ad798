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
    gpu_share: float = 1.0
    """How much of a GPU a worker reserves."""

    @property
    def worker_resources(self) -> dict[str, float]:
        return (
            {"CPU": self.threads, "GPU": self.gpu_share} if self.device == "cuda" else {"CPU": self.threads}
        )
