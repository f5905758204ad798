"""Starting the embedded Ray's workers as forks of one process that has done their imports.

A TorchTrainer of two workers starts seven processes, and each would import for seconds. Ray runs this file
in Python's place, as its `py_executable`. It then stands in for the fork, and each ends with the other.
It imports only the standard library, since Ray waits for it.
"""

import marshal
import os
import runpy
import shlex
import signal
import socket
import sys
import threading
from collections.abc import Callable
from typing import Any, NoReturn

_CAN_FORK = sys.platform == "linux"  # macOS's own libraries do not survive a fork.
_SOCKET = "forks"
_STREAMS = [0, 1, 2]


def start(folder: str, prepare: Callable[[], None]) -> None:
    """Forks the server off, which first calls `prepare`. Neither may have started a thread or used a GPU."""
    if not _CAN_FORK:
        return
    with socket.create_server(f"{folder}/{_SOCKET}", family=socket.AF_UNIX) as listener:
        if os.fork():
            return
        prepare()
        connection = _fork_for_each_caller(listener)
    _become_worker(connection)


def runtime_env(folder: str) -> dict[str, Any]:
    """For a job whose workers are to come from the server in that private folder."""
    stand_in = [sys.executable, "-I", "-S", __file__, f"{folder}/{_SOCKET}"]
    return {"py_executable": shlex.join(stand_in)} if _CAN_FORK else {}


def _fork_for_each_caller(listener: socket.socket) -> socket.socket:
    """Returns only in the forks."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Leaves no zombies.
    while True:
        connection, _ = listener.accept()
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return connection
        connection.close()


def _become_worker(connection: socket.socket) -> NoReturn:
    os.setpgid(0, 0)  # Ray kills a worker's whole group.
    for theirs, ours in zip(socket.recv_fds(connection, 1, len(_STREAMS))[1], _STREAMS, strict=True):
        os.dup2(theirs, ours)
        os.close(theirs)
    with connection.makefile("rb") as stream:
        sys.argv, environment, folder = marshal.load(stream)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    connection.sendall(b".")

    def end_with_stand_in() -> None:
        connection.recv(1)
        os._exit(1)

    threading.Thread(target=end_with_stand_in, daemon=True).start()
    runpy.run_path(sys.argv[0], run_name="__main__")
    sys.exit()


def _stand_in(address: str, arguments: list[str]) -> None:
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(address)
            socket.send_fds(connection, [b"."], _STREAMS)
            connection.sendall(marshal.dumps((arguments, dict(os.environ), os.getcwd())))  # noqa: PTH109
            is_forked = bool(connection.recv(1))
        except OSError:
            is_forked = False
        if not is_forked:  # The server was killed, which must not cost a run its restarts.
            os.execv(sys.executable, [sys.executable, *arguments])
        connection.recv(1)


if __name__ == "__main__":
    _stand_in(sys.argv[1], sys.argv[2:])
