"""What a node has, for comparison with the command's. It imports little, so that asking is quick."""

import hashlib
import os
from pathlib import Path
from typing import Any

from bitmill.runs.gpus import why_gpus_fail
from bitmill.runs.provenance import versions


def software() -> dict[str, str]:
    """Versions, and a hash of bitmill's source: two checkouts may differ under one version."""
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for file in sorted(package.rglob("*.py")):
        digest.update(file.relative_to(package).as_posix().encode() + file.read_bytes())
    found = versions()
    return {
        "Python": found["python"].rpartition(".")[0],
        "torch": found["torch"].partition("+")[0],  # A CPU and a CUDA build may work together.
        "bitmill": found["bitmill"],
        "bitmill's source": digest.hexdigest()[:8],
    }


def _gpu_problem() -> str | None:
    import torch

    if not (torch.version.cuda or torch.version.hip):
        return "it was built for CPUs alone"
    return why_gpus_fail() if torch.cuda.device_count() else None


def node_facts(marker: Path, uses_gpus: bool, resources: dict[str, float]) -> dict[str, Any]:
    """`marker` is a file that the command has just made."""
    return {
        "software": software(),
        "sees": marker.is_file(),
        "writes": os.access(marker.parent, os.W_OK),
        "cannot_use_its_gpus": _gpu_problem() if uses_gpus and resources.get("GPU") else None,
    }
