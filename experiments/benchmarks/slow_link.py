"""Does compression pay on a slow link? Worker hosts and a head, each linked at 100 Mbit/s.

CIFAR's ResNet-18 trains on noise, with 8 images and one user a worker. The hosts are those of
`scripts/hosts.py`, so it needs root. Run it on an idle machine: python experiments/benchmarks/slow_link.py
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[2] / "scripts"))

from turns import ratio, spread

from hosts import Hosts, why_impossible

BASE = {
    "data": {"name": "synthetic", "image_size": 32, "classes": 10, "size": 400},
    "model": "resnet18",
    "optimizer": {"lr": 0.01},
    "epochs": 2,
    "channels_last": True,
    "validation": {"per_epoch": 0},
    "checkpoints": {"enabled": False},
}
SERVER = {"name": "parameter-server", "two_phase": True}
PLAIN = "plain DDP"
# Each with its steps an epoch. Only the second epoch is measured.
RIVALS: dict[str, tuple[dict[str, Any], int]] = {
    PLAIN: ({"name": "allreduce"}, 3),
    "none": ({"name": "parameter-server"}, 3),
    "topk": (SERVER | {"compressor": "topk"}, 10),
    "hsq": (SERVER | {"compressor": "hsq"}, 8),
}

# Each pass notes its own host's counters, between one step's bytes and the next's.
MODEL = """
import json, os, pathlib
from bitmill.models.registry import MODELS

def build(notes):
    network = MODELS.components["resnet18"]().build((3, 32, 32), 10)

    def note(module, inputs):
        if module.training and "RANK" in os.environ:
            counters = pathlib.Path("/proc/net/dev").read_text().partition("eth0:")[2].split()
            with open(f"{notes}/{os.environ['RANK']}.jsonl", "a") as file:
                print(json.dumps([int(counters[8]), int(counters[0])]), file=file)

    network.register_forward_pre_hook(note)
    return network
"""


def measure(hosts: Hosts, name: str, turn: int) -> tuple[float, float]:
    """A step's seconds, and its MB on the busiest link, in the busier direction."""
    (exchange, steps), folder = RIVALS[name], hosts.shared / f"{name.replace(' ', '-')}-{turn}"
    folder.mkdir()
    (folder / "net.py").write_text(MODEL)
    workers, head_before = len(hosts.all) - 1, hosts.head.traffic()
    settings = {
        "model": {"name": "net.py:build", "notes": str(folder)},
        "exchange": exchange,
        "max_steps_per_epoch": steps,
        "workers": workers,
        "batch_size": 8 * workers,
    }
    (folder / "e.yaml").write_text(json.dumps(BASE | settings))
    summary = json.loads(
        hosts.head.run("bitmill", "run", "e.yaml", "--address", "auto", "--json", cwd=folder)
    )
    first, second = map(json.loads, Path(summary["run_dir"], "metrics.jsonl").read_text().splitlines())
    notes = np.array(
        [list(map(json.loads, file.read_text().splitlines())) for file in folder.glob("*.jsonl")]
    )
    links = (notes[:, -1] - notes[:, -steps]) / (steps - 1) / 1e6
    head = np.subtract(hosts.head.traffic(), head_before).max() / 1e6
    logged = [(second[key] - first[key]) / steps / 1e6 for key in ("bytes/up", "bytes/down")]
    parts = ", ".join(
        f"{part} {second[key] / steps:.2f}"
        for part in ("encode", "decode", "wait")
        if (key := f"exchange/{part}_seconds") in second
    )
    print(
        f"{name}: {second['train/seconds'] / steps:.2f} s a step ({parts}); "
        f"MB logged up and down: {logged[0]:.2f}, {logged[1]:.2f}; "
        f"each host sent and received {links.round(3).tolist()}; the head, in the whole run: {head:.1f}",
        flush=True,
    )
    return second["train/seconds"] / steps, links.max()


def compute_seconds(hosts: Hosts) -> float:
    """A worker's step without any exchange, while the other workers do the same."""
    alone = BASE | {"threads": 1, "batch_size": 8, "max_steps_per_epoch": 8}
    (hosts.shared / "alone.yaml").write_text(json.dumps(alone))
    command = ["bitmill", "run", "alone.yaml", "--local", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    processes = [host.start([*command, f"name={host.name}"], hosts.shared, **pipes) for host in hosts.all[1:]]
    return statistics.fmean(
        json.loads(each.communicate()[0])["metrics"]["train/seconds"] / 8 for each in processes
    )


def compare(workers: int, options: argparse.Namespace) -> dict[str, float]:
    """Prints the rivals' speeds. Returns the median MB a step on each one's busiest link."""
    with Hosts(workers + 1) as hosts:
        hosts.ray_up(head_cpus=0)
        hosts.limit_links(options.megabits)
        print(f"{workers} worker hosts. Compute alone: {compute_seconds(hosts):.2f} s a step", flush=True)
        rounds = [[measure(hosts, name, turn) for name in options.rivals] for turn in range(options.repeats)]
    seconds, megabytes = (
        dict(zip(options.rivals, each.tolist(), strict=True)) for each in np.transpose(rounds)
    )
    for name, own in seconds.items():
        speed = f", {ratio(seconds[PLAIN], own)} times {PLAIN}'s speed" if PLAIN in seconds else ""
        print(
            f"{name}: {spread(own, 2)} s a step{speed}; {spread(megabytes[name], 3)} MB on the busiest link"
        )
    return {name: statistics.median(own) for name, own in megabytes.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabits", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--workers", type=int, nargs="+", default=[2, 4], help="each on a host of its own")
    parser.add_argument("--rivals", nargs="+", choices=RIVALS, default=list(RIVALS))
    options = parser.parse_args()
    if reason := why_impossible():
        sys.exit(f"Error: {reason}.")
    fewest, *others = (compare(workers, options) for workers in options.workers)
    for workers, megabytes in zip(options.workers[1:], others, strict=True):
        growth = ", ".join(f"{name} {megabytes[name] / fewest[name]:.2f}" for name in megabytes)
        print(f"The busiest link's bytes from {options.workers[0]} to {workers} hosts grow by: {growth}")


if __name__ == "__main__":
    main()
