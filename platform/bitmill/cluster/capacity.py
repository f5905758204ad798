"""What the machines have, and how a run is fitted onto them."""

from dataclasses import dataclass
from typing import Literal

from bitmill.config.errors import InputError
from bitmill.runs.placement import Placement

# More threads than this slow most CPU training down. `threads` may still ask for them.
_MOST_THREADS_BY_DEFAULT = 16


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int


@dataclass(frozen=True)
class Capacity:
    nodes: tuple[Node, ...]
    owner: Literal["this machine", "the cluster"]

    def place(self, workers: int, threads: int | None, device: str, runs: int = 1) -> Placement:
        """Fit `runs` runs of this shape, as many at once as there is room for."""
        cpus, gpus = sum(node.cpus for node in self.nodes), sum(node.gpus for node in self.nodes)
        if device == "cuda" and not gpus:
            raise InputError(f"is cuda, but {self.owner} has no GPU. Use cpu or auto.", "device")
        on_gpu = device != "cpu" and gpus > 0

        def room(threads: int) -> int:
            return sum(min(node.cpus // threads, node.gpus if on_gpu else node.cpus) for node in self.nodes)

        if threads and room(threads) < workers <= room(1):
            problem = f"{workers} x {threads} threads do not fit the {cpus} CPUs of {self.owner}. Use fewer."
            raise InputError(problem, "threads")
        if room(1) < workers:
            needs, has = (
                ("a GPU and a CPU", f"{gpus} GPUs and {cpus} CPUs") if on_gpu else ("a CPU", f"{cpus} CPUs")
            )
            raise InputError(
                f"{workers:,} workers need {needs} each, and {self.owner} has {has}. Use fewer workers: "
                "exchange.users cuts batches into more shards without more processes.",
                "workers",
            )
        concurrency = min(runs, room(threads or 1) // workers)
        if threads is None:
            choices = range(1, _MOST_THREADS_BY_DEFAULT + 1)
            threads = max(each for each in choices if room(each) >= workers * concurrency)
        return Placement(workers, threads, "cuda" if on_gpu else "cpu", concurrency)


def this_machine() -> Capacity:
    # Imported here because Ray's driver, which also uses this module, needs neither.
    import joblib
    import torch

    # joblib heeds CPU affinity and container quotas.
    return Capacity((Node(joblib.cpu_count(), torch.cuda.device_count()),), "this machine")
