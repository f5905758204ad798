"""What produced a run: software, source and hardware."""

import json
import os
import platform
import subprocess
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

SUBMITTED_GIT = "BITMILL_SUBMITTED_GIT"
"""In a job, the git state of where it was sent from."""
_MODEL_NUMBERS = {"cpu family": "family", "model": "model", "CPU part": "part"}


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


@cache
def versions() -> dict[str, str]:
    packages = ("bitmill", "torch", "ray", "numpy")
    return {"python": platform.python_version()} | {package: version(package) for package in packages}


def git_state(folder: Path) -> dict[str, Any] | None:
    """The commit of the repository around `folder`, and whether tracked files differ from it."""
    if submitted := os.environ.get(SUBMITTED_GIT):
        return json.loads(submitted)

    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
        return subprocess.run(command, capture_output=True, check=True, timeout=10).stdout.decode().strip()

    try:
        return {"commit": git("rev-parse", "HEAD"), "dirty": bool(git("status", "--porcelain", "-uno"))}
    except (OSError, subprocess.SubprocessError, UnicodeError):
        return None


def _cpu_info() -> dict[str, str]:
    """Of the first processor. It is empty without Linux."""
    file = Path("/proc/cpuinfo")
    lines = file.read_text().splitlines() if file.exists() else []
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines[::-1])}


def processor_name() -> str:
    return _cpu_info().get("model name") or platform.processor() or platform.machine()


def hardware_name() -> str:
    """With the processor's model numbers, since virtual machines give several generations one name."""
    info = _cpu_info()
    numbers = [f"{label} {info[key]}" for key, label in _MODEL_NUMBERS.items() if key in info]
    return f"{processor_name()} ({', '.join([*numbers, f'{os.cpu_count()} CPUs'])})"
