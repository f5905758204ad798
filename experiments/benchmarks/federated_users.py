"""Do time, memory and disk follow the participants? 10 a round, of 100, 1,000 and 10,000 users.

Each user takes 5 steps of 5 images with the 2NN on MNIST, and sends STC with error feedback. Each population
trains in a process of its own, under --local on one thread, with a checkpoint after every round.

Run it on an idle machine: python experiments/benchmarks/federated_users.py [--root FOLDER] [--quick]
"""

import argparse
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from rounds import fedavg, round_ends, steady_seconds

import bitmill

POPULATIONS = (100, 1_000, 10_000)
USER_MEMORY_MB = 50
COLUMNS = ("users", "took part", "s a round", "peak MB", "files", "MB on disk", "MB a checkpoint")


def show(*cells: str) -> None:
    print("".join(f"{cell:>{len(name) + 3}}" for name, cell in zip(COLUMNS, cells, strict=True)), flush=True)


def measure(root: Path | None, users: int, rounds: int) -> None:
    exchange = {"compressor": "stc", "error_feedback": True, "user_memory_mb": USER_MEMORY_MB}
    settings = fedavg(root, users, rounds, local_steps=5, **exchange) | {"batch_size": 5, "threads": 1}
    with tempfile.TemporaryDirectory() as out:
        summary = bitmill.run(
            settings | {"optimizer": settings["optimizer"] | {"lr": 0.02}}, out=out, local=True
        )
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        checkpoints = Path(summary["run_dir"], "checkpoints")
        files = list(checkpoints.glob("users/*.safetensors"))
        written = [checkpoints / "last.pt", *checkpoints.glob(f"users/*-{rounds - 1}.safetensors")]
        show(
            f"{users:,}",
            f"{len({file.name.partition('-')[0] for file in files}):,}",
            f"{steady_seconds(round_ends(summary)[0], 2):.3f}",
            f"{peak / 1e6:,.0f}",
            f"{len(files):,}",
            *(f"{sum(file.stat().st_size for file in each) / 1e6:,.1f}" for each in (files, written)),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", type=Path)
    parser.add_argument("--rounds", type=int, default=45)
    parser.add_argument("--quick", action="store_true", help="only to see that it works")
    parser.add_argument("--users", type=int, help="measure only this many, in this process")
    options = parser.parse_args()
    rounds = 9 if options.quick else options.rounds
    if options.users:
        return measure(options.root, options.users, rounds)
    print(f"{rounds} rounds, with user_memory_mb: {USER_MEMORY_MB}")
    show(*COLUMNS)
    for users in POPULATIONS:
        subprocess.run([sys.executable, *sys.argv, "--users", str(users)], check=True)


if __name__ == "__main__":
    main()
