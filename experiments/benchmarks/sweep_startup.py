"""Is a sweep's start-up paid once? Times whole `bitmill sweep` commands of 2 and of 12 tiny trials.

Run it on an idle machine: python experiments/benchmarks/sweep_startup.py
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXPERIMENT = "data: digits\nmodel: fcn\nepochs: 5\nbatch_size: 64\n"
TRIALS = (2, 12)
TARGET_RATIO = 2.5


def time_sweep(trials: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tiny.yaml").write_text(EXPERIMENT)
        command = [sys.executable, "-m", "bitmill", "sweep", "tiny.yaml", f"sweep.seeds={trials}", "--json"]
        began = time.perf_counter()
        output = subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout
        seconds = time.perf_counter() - began
    if [summary["status"] for summary in json.loads(output)] != ["finished"] * trials:
        raise RuntimeError(f"the sweep of {trials} trials did not finish them all")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    # In turns, so that a drift in the machine's speed falls on both sizes.
    rounds = [[time_sweep(trials) for trials in TRIALS] for _ in range(parser.parse_args().repeats)]
    medians = []
    for trials, times in zip(TRIALS, zip(*rounds, strict=True), strict=True):
        medians.append(statistics.median(times))
        print(f"{trials:>2} trials: median {medians[-1]:.1f} s ({min(times):.1f} to {max(times):.1f})")
    print(f"ratio {medians[1] / medians[0]:.2f} (target: at most {TARGET_RATIO})")


if __name__ == "__main__":
    main()
