"""What HSQ adds to a whole training step: `fcn` on MNIST, 8 users of 32 images, against no codec.

It is measured through Ray with 2 workers, and under --local. Each figure is the median epoch of
runs that take turns, without their first epochs.

Run it on an idle machine: python experiments/benchmarks/step_cost.py [--root FOLDER]
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from turns import ratio

import bitmill
from bitmill.runs.folder import Metrics, RunFolder

STEPS = 100
PARTS = ("train/seconds", "exchange/encode_seconds", "exchange/decode_seconds", "exchange/wait_seconds")


def warm_epochs(compressor: str, root: Path | None, local: bool) -> list[Metrics]:
    settings = {
        "data": {"name": "mnist", "root": root},
        "model": "fcn",
        "exchange": {"name": "parameter-server", "users": 8, "compressor": compressor},
        "epochs": 6,
        "max_steps_per_epoch": STEPS,
        "batch_size": 256,
        "validation": {"per_epoch": 0},
        "workers": 2,
        "device": "cpu",
    }
    with tempfile.TemporaryDirectory() as out:
        return RunFolder(Path(bitmill.run(settings, out=out, local=local)["run_dir"])).metrics()[1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    for host, local in (("Ray, 2 workers", False), ("--local", True)):
        epochs: dict[str, list[Metrics]] = {"none": [], "hsq": []}
        for compressor in [*epochs] * options.repeats:
            epochs[compressor] += warm_epochs(compressor, options.root, local)
        for compressor, lines in epochs.items():
            step, encode, decode, wait = (
                statistics.median(line[part] for line in lines) * 1000 / STEPS for part in PARTS
            )
            parts = f"encode {encode:.1f} and decode {decode:.1f} in all processes, wait {wait:.1f}"
            print(f"  {compressor:<5}{step:5.1f} ms a step ({parts})")
        none, hsq = ([line["train/seconds"] for line in lines] for lines in epochs.values())
        print(f"{host}: HSQ takes {ratio(hsq, none)} times as long", flush=True)


if __name__ == "__main__":
    main()
