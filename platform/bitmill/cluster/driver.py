"""Ray's driver process: the other end of a `RaySession`."""

import gc
import os
import shutil
import signal
import sys
import threading
import traceback
from contextlib import suppress
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from bitmill.cluster import fork_server
from bitmill.cluster.autoscaling import node_with, startable_workers
from bitmill.cluster.capacity import Capacity
from bitmill.cluster.environment import EMBEDDED_FOLDER, JOB_SETTINGS, WAIT_MINUTES
from bitmill.cluster.processes import end_session
from bitmill.runs.errors import LostContact, RayFailed

_HEAD = "node:__internal_head__"
_MINUTES_TO_GROW = 30

_VERBS = {
    "connect": ("bitmill.cluster.driver", "connect"),
    "log_to": ("bitmill.cluster.driver", "log_to"),
    "train": ("bitmill.cluster.train", "fit"),
    "tune": ("bitmill.cluster.tune.tuner", "run_trials"),
    "survey": ("bitmill.cluster.survey", "survey"),
}


def connect(address: str | None, offered: Capacity | None) -> tuple[Capacity, str, str | None]:
    """Join a cluster, or start the embedded one. Returns its capacity, address and dashboard."""
    import ray

    if offered is None:
        growth = startable_workers()
        # Starting a node, and installing on it, takes far longer than waiting for a busy one should.
        patience = (
            os.environ.setdefault(WAIT_MINUTES, str(_MINUTES_TO_GROW))
            if growth
            else os.environ.get(WAIT_MINUTES)
        )
        context = ray.init(
            address, runtime_env={"env_vars": JOB_SETTINGS | ({WAIT_MINUTES: patience} if patience else {})}
        )
        alive = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
        own = alive.get(ray.get_runtime_context().get_node_id(), {})
        nodes = (node_with(own), *growth) if growth and _HEAD in own else map(node_with, alive.values())
        offered = Capacity(tuple(nodes), "the cluster")
    else:
        folder, home = os.environ[EMBEDDED_FOLDER], str(Path.home())
        os.environ["HOME"] = folder
        context = ray.init(
            "local",
            num_cpus=offered.nodes[0].cpus,
            num_gpus=offered.nodes[0].gpus,
            include_dashboard=True,
            dashboard_host="127.0.0.1",
            _temp_dir=folder,
            # Ray's own processes have a private HOME. The user's code gets the real one.
            runtime_env={"env_vars": JOB_SETTINGS | {"HOME": home}} | fork_server.runtime_env(folder),
        )
        os.environ["HOME"] = home
    # A scheduler may signal every process of a job. Stopping is for the command to arrange.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    return offered, str(ray.get_runtime_context().gcs_address), context.dashboard_url


def log_to(file: Path) -> None:
    with file.open("ab") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())


def _import_ahead(*modules: str) -> None:
    # Ray gives a worker one thread until it knows its CPUs. Libraries read this when they are imported.
    is_ours = "OMP_NUM_THREADS" not in os.environ
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    gc.disable()  # It would take a fifth of the time, and find nothing.
    with suppress(Exception):  # The verb will meet the error again, when there is a log to tell.
        for module in modules:
            import_module(module)
    gc.freeze()  # Forks then share these pages.
    gc.enable()
    if is_ours:
        del os.environ["OMP_NUM_THREADS"]


def _prepare_forks(pipe: int) -> None:
    os.close(pipe)  # Else the command would not notice the driver's death.
    _import_ahead("torch._dynamo")  # DDP and timm import it. Ray is starting meanwhile.


def _end_with_command() -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    end_session(os.getpid())
    if folder := os.environ.get(EMBEDDED_FOLDER):
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


def _serve(connection: Connection) -> None:
    def ask(*question: Any) -> Any:
        connection.send(("ask", question))
        return connection.recv()

    while True:
        verb, arguments = connection.recv()
        module, function = _VERBS[verb]
        if verb == "tune":
            arguments = ask, *arguments
        try:
            answer = "done", getattr(import_module(module), function)(*arguments)
        except LostContact as error:
            answer = "lost", str(error)
        except RayFailed as error:
            answer = "error", str(error)
        except Exception as error:
            with suppress(OSError):  # Its log may be on the disk that is full.
                traceback.print_exc()
            answer = "error", f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"
        connection.send(answer)


if __name__ == "__main__":
    os.set_inheritable(pipe := int(sys.argv[1]), False)
    _import_ahead(_VERBS["tune"][0])
    if private_folder := os.environ.get(EMBEDDED_FOLDER):
        _import_ahead(_VERBS["train"][0])  # With it come torch and the loop.
        fork_server.start(private_folder, partial(_prepare_forks, pipe))
    watchdog = threading.Thread(target=_end_with_command, daemon=True)
    watchdog.start()
    try:
        with Connection(pipe) as command:
            _serve(command)
    except (EOFError, BrokenPipeError):
        watchdog.join()
