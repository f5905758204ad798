"""A federated round against Flower's simulation: the 2NN on MNIST, 10 of 100 users, E = 1, B = 10.

Both get the same two cores and the same users' images, and take turns. A figure is the wall-clock mean over a
run's rounds after the first few. Neither validates, and bitmill writes its checkpoint after every round.

Flower is no dependency. Give it an environment of its own, with the same torch and ray:

    python -m venv /tmp/flower && /tmp/flower/bin/pip install flwr torch ray

Its Ray listens on every interface. Run it on an idle machine that is closed to others:

    python experiments/benchmarks/federated_speed.py --flower /tmp/flower/bin/python [--root FOLDER] [--quick]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import torch
from rounds import fedavg, round_ends, steady_seconds
from turns import ratio, spread

import bitmill
from bitmill.config.sources import read_source
from bitmill.experiment.reading import read_experiment

Result = tuple[list[float], float]
"""When each round ended, and the last one's training loss."""


def save_holdings(settings: dict[str, Any], file: Path) -> None:
    experiment = read_experiment(read_source(settings, ()))[0]
    data = experiment.load_data()
    images, labels = data.normalization(data.train.images).flatten(1), data.train.labels
    torch.save([(images[own], labels[own]) for own in experiment.owned_images(data.train)], file)


def with_flower(settings: dict[str, Any], scratch: Path, python: Path, poll_seconds: float | None) -> Result:
    job = settings["exchange"] | {
        "lr": settings["optimizer"]["lr"],
        "batch_size": settings["batch_size"],
        "rounds": settings["stop_after_steps"],
        "poll_seconds": poll_seconds,
        "images": str(scratch / "images.pt"),
        "result": str(result := scratch / "flower.json"),
    }
    environment = os.environ | {
        "FLOWER_ROUNDS": json.dumps(job),
        "FLWR_HOME": str(scratch),
        "FLWR_TELEMETRY_ENABLED": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "PYTHONPATH": str(Path(__file__).absolute().parent),
    }
    result.unlink(missing_ok=True)
    command = [python, "-c", "import flower_rounds; flower_rounds.main()"]
    log = subprocess.run(command, env=environment, capture_output=True, text=True, check=False).stderr
    # A round in which clients failed would pass for a fast one.
    if not result.exists() or log.count("Received 10 results and 0 failures") != job["rounds"]:
        sys.exit(f"Flower did not train every round:\n{log[-4000:]}")
    found = json.loads(result.read_text())
    return found["ends"], found["loss"]


def with_bitmill(settings: dict[str, Any], local: bool) -> Result:
    with tempfile.TemporaryDirectory() as out:
        return round_ends(bitmill.run(settings | {"workers": 1 if local else 2}, out=out, local=local))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--flower", type=Path, required=True, help="a Python that has flwr")
    parser.add_argument(
        "--flower-poll", type=float, help="seconds between its server's looks, in place of 0.1"
    )
    parser.add_argument("--root", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--quick", action="store_true", help="only to see that it works")
    options = parser.parse_args()
    rounds, skipped, repeats = (5, 2, 1) if options.quick else (19, 4, options.repeats)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    settings = fedavg(options.root, 100, rounds)
    with tempfile.TemporaryDirectory() as scratch:
        save_holdings(settings, Path(scratch, "images.pt"))
        rivals = {
            "Flower": partial(with_flower, settings, Path(scratch), options.flower, options.flower_poll),
            "bitmill, 2 workers": partial(with_bitmill, settings, local=False),
            "bitmill --local": partial(with_bitmill, settings, local=True),
        }
        seconds: dict[str, list[float]] = {name: [] for name in rivals}
        for name in [*rivals] * repeats:
            ends, loss = rivals[name]()
            seconds[name].append(steady_seconds(ends, skipped))
            print(f"  {name:<20}{seconds[name][-1]:.3f} s a round, last loss {loss:.3f}", flush=True)
    for name, own in seconds.items():
        against = "" if name == "Flower" else f", {ratio(seconds['Flower'], own)} times as fast"
        print(f"{name:<22}{spread(own, 3)} s a round{against}")


if __name__ == "__main__":
    main()
