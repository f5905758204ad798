"""Ending the processes that one driver started, and no others."""

import os
import time
from contextlib import suppress

import psutil

_PATIENCE_SECONDS = 10


def end_session(leader: int) -> None:
    """Kill every process in the session that `leader` founded, and their children, except the caller.

    Membership of a session outlives a parent's death, so this also finds orphans.
    """
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while (members := _members(leader)) and time.monotonic() < deadline:
        for process in members:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.02)


def _members(leader: int) -> set[psutil.Process]:
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.pid and os.getsid(process.pid) == leader:
                found |= {process, *process.children()}
    return {process for process in found if process.pid != os.getpid() and _is_alive(process)}


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
