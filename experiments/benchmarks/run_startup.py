"""Seconds from the command to the first step: `bitmill run` against a minimal TorchTrainer script.

Both train an MLP on the digits with two DDP workers. The script keeps all of Ray's defaults, so its Ray
listens on every interface. Run it on an idle machine: python experiments/benchmarks/run_startup.py
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXPERIMENT = "data: digits\nmodel: fcn\nepochs: 1\nworkers: 2\n"
SCRIPT = """
import pathlib, ray.train, ray.train.torch, torch

def work(config):
    from sklearn.datasets import load_digits

    images, labels = (torch.tensor(each[:64]) for each in load_digits(return_X_y=True))
    layers = torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10)
    model = ray.train.torch.prepare_model(torch.nn.Sequential(*layers))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    torch.nn.functional.cross_entropy(model(images.float()), labels).backward()
    optimizer.step()
    pathlib.Path(config["here"], "stepped").touch()

here = str(pathlib.Path.cwd())
ray.train.torch.TorchTrainer(
    work,
    train_loop_config={"here": here},
    scaling_config=ray.train.ScalingConfig(num_workers=2),
    run_config=ray.train.RunConfig(storage_path=here),
).fit()
"""
# Each with a file that appears after its first step. bitmill's appears only after all nine, and validation.
RIVALS = {
    "minimal script": (["script.py"], "stepped"),
    "bitmill": (["-m", "bitmill", "run", "tiny.yaml"], "runs/*/*/checkpoints"),
}


def seconds_to_first_step(arguments: list[str], sign: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tiny.yaml").write_text(EXPERIMENT)
        Path(folder, "script.py").write_text(SCRIPT)
        began, quiet = time.perf_counter(), subprocess.DEVNULL
        with subprocess.Popen(
            [sys.executable, *arguments], cwd=folder, stdout=quiet, stderr=quiet
        ) as process:
            while not any(Path(folder).glob(sign)):
                if process.poll() is not None:
                    raise RuntimeError(f"{arguments} ended without a step")
                time.sleep(0.05)
            return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    rounds = [
        [seconds_to_first_step(*each) for each in RIVALS.values()] for _ in range(parser.parse_args().repeats)
    ]
    for name, times in zip(RIVALS, zip(*rounds, strict=True), strict=True):
        print(f"{name}: median {statistics.median(times):.1f} s ({min(times):.1f} to {max(times):.1f})")


if __name__ == "__main__":
    main()
