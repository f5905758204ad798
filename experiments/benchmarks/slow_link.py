"""Does compression pay on a slow link? Two worker hosts and a server, each linked at 100 Mbit/s.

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

sys.path.insert(0, str(Path(__file__).parents[2] / "scripts"))

from turns import ratio, spread

from hosts import Hosts, why_impossible

BASE = {
    "data": {"name": "synthetic", "image_size": 32, "classes": 10, "size": 2000},
    "model": "resnet18",
    "optimizer": {"lr": 0.01},
    "batch_size": 16,
    "workers": 2,
    "epochs": 3,
    "validation": {"per_epoch": 0},
    "checkpoints": {"enabled": False},
}
SERVER = {"name": "parameter-server", "two_phase": True}
# Each with its steps an epoch. Only the second epoch is measured.
RIVALS: dict[str, tuple[dict[str, Any], int]] = {
    "plain DDP": ({"name": "allreduce"}, 3),
    "none": ({"name": "parameter-server"}, 2),
    "topk": (SERVER | {"compressor": "topk"}, 10),
    "hsq": (SERVER | {"compressor": "hsq"}, 6),
}

# The first pass of each epoch notes its own host's counters, between one step's bytes and the next's.
MODEL = """
import json, os, pathlib
from bitmill.models.registry import MODELS

def build(notes, steps):
    network, passes = MODELS.components["resnet18"]().build((3, 32, 32), 10), []

    def note(module, inputs):
        if module.training and len(inputs[0]) == 8:
            if len(passes) % steps == 0:
                counters = pathlib.Path("/proc/net/dev").read_text().partition("eth0:")[2].split()
                with open(f"{notes}/{os.environ['RANK']}.jsonl", "a") as file:
                    print(json.dumps([int(counters[8]), int(counters[0])]), file=file)
            passes.append(None)

    network.register_forward_pre_hook(note)
    return network
"""


def measure(hosts: Hosts, name: str, turn: int) -> float:
    (exchange, steps), folder = RIVALS[name], hosts.shared / f"{name.replace(' ', '-')}-{turn}"
    folder.mkdir()
    (folder / "net.py").write_text(MODEL)
    model = {"name": "net.py:build", "notes": str(folder), "steps": steps}
    (folder / "e.yaml").write_text(
        json.dumps(
            BASE | {"exchange": exchange, "max_steps_per_epoch": steps, "model": model, "channels_last": True}
        )
    )
    summary = json.loads(
        hosts.head.run("bitmill", "run", "e.yaml", "--address", "auto", "--json", cwd=folder)
    )
    first, second, _ = map(json.loads, Path(summary["run_dir"], "metrics.jsonl").read_text().splitlines())
    notes = [list(map(json.loads, file.read_text().splitlines())) for file in folder.glob("?.jsonl")]
    counted = [sum(each[2][way] - each[1][way] for each in notes) / steps / 1e6 for way in (0, 1)]
    logged = [(second[key] - first[key]) / steps / 1e6 for key in ("bytes/up", "bytes/down")]
    parts = ", ".join(
        f"{part} {second[key] / steps:.2f}"
        for part in ("encode", "decode", "wait")
        if (key := f"exchange/{part}_seconds") in second
    )
    print(
        f"{name}: {second['train/seconds'] / steps:.2f} s a step ({parts}); MB up and down: "
        f"logged {logged[0]:.2f}, {logged[1]:.2f}; counted {counted[0]:.2f}, {counted[1]:.2f}",
        flush=True,
    )
    return second["train/seconds"] / steps


def compute_seconds(hosts: Hosts) -> float:
    """A worker's step without any exchange, while the other worker does the same."""
    alone = BASE | {"workers": 1, "threads": 1, "batch_size": 8, "max_steps_per_epoch": 10, "epochs": 2}
    (hosts.shared / "alone.yaml").write_text(json.dumps(alone))
    command = ["bitmill", "run", "alone.yaml", "--local", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    processes = [host.start([*command, f"name={host.name}"], hosts.shared, **pipes) for host in hosts.all[1:]]
    return statistics.fmean(
        json.loads(each.communicate()[0])["metrics"]["train/seconds"] / 10 for each in processes
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabits", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if reason := why_impossible():
        sys.exit(f"Error: {reason}.")
    with Hosts() as hosts:
        hosts.ray_up(head_cpus=0)
        hosts.limit_links(options.megabits)
        print(f"compute alone: {compute_seconds(hosts):.2f} s a step", flush=True)
        rounds = [{name: measure(hosts, name, turn) for name in RIVALS} for turn in range(options.repeats)]
    steps = {name: [each[name] for each in rounds] for name in RIVALS}
    for name, own in steps.items():
        print(f"{name}: {spread(own, 2)} s a step, {ratio(steps['plain DDP'], own)} times plain DDP's speed")
    print("The target is 4 times, for the best compressed step.")


if __name__ == "__main__":
    main()
