"""Catching real workers in the middle of training."""

from pathlib import Path

import psutil

from support.command import wait_for
from support.experiments import TINY, write

# While the file `armed` exists, a worker on Ray waits in one of its passes, and says who it is.
# Rank 1 does there what `Trap.release` has left for the next attempt.
TRAPPED_NET = """
    import os, pathlib, socket, time
    from torch import nn

    class Net(nn.Sequential):
        passes = 0

        def forward(self, x):
            self.passes += self.training and len(x) > 2
            trap = pathlib.Path(self.trap)
            is_due, rank = self.passes == self.caught_at and "RAY_JOB_ID" in os.environ, os.getenv("RANK", 0)
            if is_due and rank == "1" and (trap / "raise").exists():
                raise KeyError("only on rank 1")
            if is_due and rank == "1" and (trap / "hang").exists():
                time.sleep(600)
            if is_due and (trap / "armed").exists():
                (trap / f"caught-{socket.gethostname()}-{os.getpid()}-{rank}").touch()
                while (trap / "armed").exists():
                    time.sleep(0.02)
            return super().forward(x)

    def build(trap, caught_at):
        net = Net(nn.Flatten(), nn.Linear(64, 32), nn.BatchNorm1d(32), nn.Dropout(0.3), nn.Linear(32, 10))
        net.trap, net.caught_at = trap, caught_at
        return net
"""
SERVER = {
    "name": "parameter-server",
    "users": 2,
    "servers": 2,
    "compressor": "topk",
    "error_feedback": True,
    "two_phase": True,
}


class Trap:
    def __init__(self, folder="."):
        self.folder = Path(folder).absolute()
        self._armed = write(self.folder / "armed", "")
        self._net = write(self.folder / "net.py", TRAPPED_NET)

    def settings(self, caught_at=7, **more):
        """With a user to a worker, the seventh pass is in the second epoch."""
        return (
            TINY
            | {"model": {"name": f"{self._net}:build", "trap": str(self.folder), "caught_at": caught_at}}
            | more
        )

    def caught(self, count, process=None):
        """By rank, each one's host and process id."""
        wait_for(lambda: len(list(self.folder.glob("caught-*"))) >= count, process, seconds=400)
        names = (file.name.removeprefix("caught-").rsplit("-", 2) for file in self.folder.glob("caught-*"))
        return [(host, int(pid)) for host, pid, _ in sorted(names, key=lambda each: each[2])]

    def release(self, then=None):
        """`then` is `raise` or `hang`."""
        if then:
            write(self.folder / then, "")
        self._armed.unlink()


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def family_of(process):
    return psutil.Process(process.pid).children(recursive=True)


def titled(processes, title):
    return [each for each in processes if not is_gone(each) and title in " ".join(each.cmdline())]


def driver_of(process):
    """The fork server has the same title, and is the driver's child."""
    [driver] = titled(psutil.Process(process.pid).children(), "bitmill.cluster.driver")
    return driver
