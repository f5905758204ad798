"""What the machines have, and how a run is fitted onto them."""

import logging
import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

import psutil

from bitmill.config.errors import InputError
from bitmill.runs.gpus import why_gpus_fail
from bitmill.runs.placement import Placement

# More threads than this slow most CPU training down. `threads` may still ask for them.
_MOST_THREADS_BY_DEFAULT = 16

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int
    memory: float = math.inf
    """In bytes, as is the next."""
    memory_per_gpu: float = math.inf


@dataclass(frozen=True)
class Capacity:
    nodes: tuple[Node, ...]
    owner: Literal["this machine", "the cluster"]
    gpu_problem: str | None = None
    """Why it has cards that are not counted."""

    def place(
        self, workers: int, threads: int | None, device: str, runs: int = 1, gpu_share: float = 1.0
    ) -> Placement:
        """Fit `runs` runs of this shape, as many at once as there is room for."""
        cpus, gpus = sum(node.cpus for node in self.nodes), sum(node.gpus for node in self.nodes)
        if device == "cuda" and not gpus:
            problem = self.gpu_problem or f"{self.owner} has no GPU that torch can see."
            raise InputError(f"is cuda, but {problem} Use cpu or auto.", "device")
        if device == "auto" and self.gpu_problem:
            _mention_fallback(self.gpu_problem)
        on_gpu = device != "cpu" and gpus > 0

        def room(threads: int) -> int:
            per_gpu = int(1 / gpu_share + 1e-9)
            return sum(
                min(node.cpus // threads, node.gpus * per_gpu if on_gpu else node.cpus) for node in self.nodes
            )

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
        # Ray counts in ten-thousandths, and a third rounded up would fit only twice.
        return Placement(
            workers,
            threads,
            "cuda" if on_gpu else "cpu",
            concurrency,
            math.floor(gpu_share * 10_000) / 10_000 if on_gpu else 1.0,
        )

    def runs_that_fit(self, placement: Placement, per_worker: int, per_checkpoint: int) -> float:
        """How many runs the memory holds if the users' state takes so many bytes. None is an error."""
        on_gpu, nodes = placement.device == "cuda", self.nodes
        own = 0 if on_gpu else per_worker
        needed = placement.workers * own + per_checkpoint
        for what, need, has in (
            (
                "on each GPU",
                per_worker * on_gpu,
                max(node.memory_per_gpu for node in nodes) * placement.gpu_share,
            ),
            ("on one node", own + per_checkpoint, max(node.memory for node in nodes)),
            ("in all", needed, sum(node.memory for node in nodes)),
        ):
            if need > has:
                raise InputError(
                    f"the users' residuals or waiting gradients, with a checkpoint's copy, need "
                    f"{need / 1e9:,.1f} GB {what}, and {self.owner} has {has / 1e9:,.1f} GB. "
                    "Use fewer users, a smaller model or no error_feedback.",
                    "exchange.users",
                )
        return sum(node.memory / needed for node in nodes) if needed else math.inf


@cache
def _mention_fallback(problem: str) -> None:
    log.warning("The CPU is used, since %s", problem)


def _memory_limit() -> int:
    limits = [psutil.virtual_memory().total]
    for container_limit in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int(Path(container_limit).read_text()))
    return min(limits)


def this_machine() -> Capacity:
    # Imported here because Ray's driver, which also uses this module, needs neither.
    import joblib
    import torch

    gpus, problem = torch.cuda.device_count(), None
    if gpus and (cause := why_gpus_fail()):
        gpus, problem = 0, f"torch {torch.__version__} cannot compute on this machine's GPU: {cause}."
    per_gpu = min(
        (torch.cuda.get_device_properties(gpu).total_memory for gpu in range(gpus)), default=math.inf
    )
    # joblib heeds CPU affinity and container quotas.
    return Capacity((Node(joblib.cpu_count(), gpus, _memory_limit(), per_gpu),), "this machine", problem)
