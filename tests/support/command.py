"""The `bitmill` command as a real process."""

import subprocess
import sys
import time

COMMAND = [sys.executable, "-m", "bitmill"]


def start(*arguments, **options):
    """In a process group of its own, as a shell would start it."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*COMMAND, *arguments], start_new_session=True, **pipes, **options)


def wait_for(condition, process=None, seconds=240):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert process is None or process.poll() is None, process.communicate()
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result
