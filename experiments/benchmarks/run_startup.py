"""How long everyday commands take: to the first step on Ray, to repeat a finished run, and to check a search.

The first is set beside a minimal TorchTrainer script, which keeps all of Ray's defaults, so that its Ray
listens on every interface. Run it on an idle machine:
python experiments/benchmarks/run_startup.py [--photos FOLDER] [--against ANOTHER_CHECKOUT]
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from turns import ratio, spread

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
BITMILL = ["-m", "bitmill"]
Timer = Callable[[], float]


class Checkout:
    """A version of bitmill, with a working folder and caches of its own."""

    def __init__(self, root: Path, folder: Path) -> None:
        self.folder = folder
        self.variables = os.environ | {
            "PYTHONPATH": str(root.absolute() / "platform"),
            "BITMILL_DATA": str(folder / "data"),
        }
        folder.mkdir()
        (folder / "tiny.yaml").write_text(EXPERIMENT)
        (folder / "script.py").write_text(SCRIPT)

    def seconds(self, *arguments: str, until: str | None = None) -> float:
        """To the command's end, or until a file matches a pattern."""
        began = time.perf_counter()
        with tempfile.TemporaryFile("w+") as log:
            command = [sys.executable, *arguments]
            process = subprocess.Popen(command, cwd=self.folder, env=self.variables, stdout=log, stderr=log)
            while process.poll() is None and not (until and any(self.folder.glob(until))):
                time.sleep(0.02)
            seconds = time.perf_counter() - began
            if process.wait():
                log.seek(0)
                raise RuntimeError(log.read())
        return seconds

    def bitmill_step(self) -> float:
        """Its sign appears only after all nine steps, and validation."""
        shutil.rmtree(self.folder / "runs" / "tiny", ignore_errors=True)
        return self.seconds(*BITMILL, "run", "tiny.yaml", until="runs/tiny/*/checkpoints")

    def script_step(self) -> float:
        (self.folder / "stepped").unlink(missing_ok=True)
        return self.seconds("script.py", until="stepped")


def compare(title: str, timers: dict[str, Timer], repeats: int) -> None:
    """In turns, after a round that fills the caches. Ratios are to the first of the timers."""
    rounds = [[timer() for timer in timers.values()] for _ in range(1 + repeats)][1:]
    times = list(zip(*rounds, strict=True))
    print(title)
    for name, own in zip(timers, times, strict=True):
        print(f"  {name:<16}{spread(own, 1)} s, {ratio(own, times[0])} times as long", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--photos", type=Path, help="a folder for `bitmill init`")
    parser.add_argument("--against", type=Path, help="a checkout of another version")
    options = parser.parse_args()
    roots = {"bitmill": Path(__file__).parents[2]} | (
        {"the other": options.against} if options.against else {}
    )
    with tempfile.TemporaryDirectory() as scratch:
        checkouts = {name: Checkout(root, Path(scratch, name)) for name, root in roots.items()}

        def command(title: str, *arguments: str) -> None:
            timers = {name: partial(each.seconds, *BITMILL, *arguments) for name, each in checkouts.items()}
            compare(title, dict(timers), options.repeats)

        steps = {name: each.bitmill_step for name, each in checkouts.items()}
        script = {"minimal script": checkouts["bitmill"].script_step}
        compare("To the first step, with 2 workers", steps | script, options.repeats)
        command("Repeating that run", "run", "tiny.yaml")
        if options.photos:
            for each in checkouts.values():
                each.seconds(*BITMILL, "init", str(options.photos.absolute()), "-o", "photos.yaml")
            command(
                "Repeating a run on the photos", "run", "photos.yaml", "epochs=1", "max_steps_per_epoch=2"
            )
            command("Checking a search on the photos", "check", "photos.yaml", "--within", "4")


if __name__ == "__main__":
    main()
