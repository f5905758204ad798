"""What produced a run: software, source and hardware."""

import json
import os
import platform
import subprocess
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

SUBMITTED_GIT = "BITMILL_SUBMITTED_GIT"
"""In a job, the git state of where it was sent from."""


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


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


def processor_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else ():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
