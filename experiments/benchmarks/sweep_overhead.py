"""A sweep of 24 one-worker runs against the same runs in a bare pool of two processes.

Both are whole commands. Run it on an idle machine: python experiments/benchmarks/sweep_overhead.py
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TRIALS = 24
EXPERIMENT = "data: digits\nmodel: cnn\nbatch_size: 64\nthreads: 1\nepochs: {epochs}\n"
POOL = f"""
import multiprocessing, bitmill

def train(seed):
    return bitmill.run("trial.yaml", {{"seed": seed}}, local=True)["status"]

if __name__ == "__main__":
    with multiprocessing.Pool(2) as pool:
        assert pool.map(train, range({TRIALS}), chunksize=1) == ["finished"] * {TRIALS}
"""
RIVALS = {
    "bare pool": ["pool.py"],
    "bitmill sweep": ["-m", "bitmill", "sweep", "trial.yaml", f"sweep.seeds={TRIALS}", "sweep.concurrency=2"],
}


def timed(name: str, epochs: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "trial.yaml").write_text(EXPERIMENT.format(epochs=epochs))
        Path(folder, "pool.py").write_text(POOL)
        began = time.perf_counter()
        subprocess.run([sys.executable, *RIVALS[name]], cwd=folder, capture_output=True, check=True)
        seconds = time.perf_counter() - began
        each = [
            json.loads(file.read_text())["metrics"]["seconds"]
            for file in Path(folder).glob("runs/*/*/summary.json")
        ]
    print(
        f"{name}: {seconds:.0f} s for {len(each)} runs that train {statistics.median(each):.1f} s",
        flush=True,
    )
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=110, help="as many as make a run take about 10 s")
    parser.add_argument("--rounds", type=int, default=3)
    arguments, ratios = parser.parse_args(), []
    for number in range(arguments.rounds):
        # They take turns to go first, since a machine's speed drifts.
        names = reversed(RIVALS) if number % 2 else RIVALS
        seconds = {name: timed(name, arguments.epochs) for name in names}
        ratios.append(seconds["bitmill sweep"] / seconds["bare pool"])
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    print(f"ratio {statistics.median(ratios):.2f} ({spread})")


if __name__ == "__main__":
    main()
