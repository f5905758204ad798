"""The server runs any script that Ray names, so these need no Ray. `test_on_ray.py` trains on its forks."""

import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from bitmill.cluster import fork_server
from support.command import wait_for
from support.experiments import write
from support.faults import is_gone

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks its workers")

SERVER = """
import sys
from bitmill.cluster import fork_server
fork_server.start(sys.argv[1], lambda: __import__("colorsys"))
"""
WORKER = """
    import json, os, subprocess, sys
    child = subprocess.run(["sh", "-c", "exit 3"]).returncode
    facts = [os.getpid(), "colorsys" in sys.modules, __name__, sys.argv[1:], os.getcwd(), child]
    print(json.dumps([*facts, os.environ.get("MINE"), os.environ.get("SERVERS")]), flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def server():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # A socket's path must be short.
        command = [sys.executable, "-c", SERVER, folder]
        first = subprocess.Popen(command, env=os.environ | {"SERVERS": "own"}, start_new_session=True)
        assert first.wait() == 0
        [process] = [each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == command]
        yield process, shlex.split(fork_server.runtime_env(folder)["py_executable"])
        if not is_gone(process):
            process.kill()


def worker(executable):
    Path("its folder").mkdir(exist_ok=True)
    stand_in = subprocess.Popen(
        [*executable, write("worker.py", WORKER).absolute(), "--name=é b"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd="its folder",
        env=os.environ | {"MINE": "x" * 100_000},
    )
    pid, *facts = json.loads(stand_in.stdout.readline())
    return stand_in, psutil.Process(pid), facts


def as_python_gives(has_imports):
    return [
        has_imports,
        "__main__",
        ["--name=é b"],
        str(Path("its folder").absolute()),
        3,
        "x" * 100_000,
        None,
    ]


def test_a_fork_has_the_servers_imports_and_all_else_of_its_stand_in(server):
    stand_in, fork, facts = worker(server[1])
    with stand_in:
        assert facts == as_python_gives(has_imports=True) and fork.ppid() == server[0].pid
        assert os.getpgid(fork.pid) == fork.pid
    wait_for(lambda: not fork.is_running(), seconds=10)  # Not even a zombie.


@pytest.mark.parametrize("victim", [0, 1])
def test_a_fork_and_its_stand_in_end_together_and_spare_the_others(server, victim):
    (stand_in, fork, _), (other, other_fork, _) = worker(server[1]), worker(server[1])
    with stand_in, other:
        os.kill((stand_in.pid, fork.pid)[victim], signal.SIGKILL)
        stand_in.wait(10)
        wait_for(lambda: is_gone(fork), seconds=10)
        assert other.poll() is None and not is_gone(other_fork)


def test_workers_outlive_the_server_and_later_ones_start_without_it(server):
    earlier, fork, _ = worker(server[1])
    server[0].kill()
    wait_for(lambda: is_gone(server[0]), seconds=10)
    later, process, facts = worker(server[1])
    with earlier, later:
        assert facts == as_python_gives(has_imports=False) and process.pid == later.pid
        assert not is_gone(fork)
