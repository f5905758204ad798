"""Whether torch can compute on this machine's GPUs. It also counts cards that it has no kernels for."""

import subprocess
import sys
from functools import cache

# One card of each kind stands for all. A card that others keep busy may be free when the run starts.
_TRIAL = """
import sys, torch
try:
    torch.cuda.init()
    kinds = {torch.cuda.get_device_name(card): card for card in range(torch.cuda.device_count())}
    for card in kinds.values():
        ones = torch.ones(1, 1, 2, 2, device=f"cuda:{card}")
        torch.conv2d(ones, ones).item()
except Exception as error:
    if not any(words in str(error) for words in ("out of memory", "ALLOC_FAILED", "busy or unavailable")):
        sys.exit(str(error).strip().partition("\\n")[0])
"""


@cache
def why_gpus_fail() -> str | None:
    """From one small convolution. It runs in a process of its own, so that this one holds no card."""
    trial = subprocess.run(
        [sys.executable, "-P", "-c", _TRIAL], capture_output=True, text=True, errors="replace"
    )
    if trial.returncode == 0:
        return None
    cause = trial.stderr.strip().rpartition("\n")[2] or f"a trial ended with the status {trial.returncode}"
    return cause.rstrip(".")
