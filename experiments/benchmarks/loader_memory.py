"""Does memory grow with the number of images? Trains an epoch on generated JPEGs, then on ten times as many.

It reports the peak of the memory that the command and its loader processes allocate (Linux's
Pss_Anon). Pages of files, the decoded cache among them, are the kernel's to evict and do not count.

Run it on Linux: python experiments/benchmarks/loader_memory.py
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

SIDE = 128
EXPERIMENT = f"data: {{name: folder, root: images, image_size: {SIDE * 7 // 8}}}\nmodel: fcn\n"
EXPERIMENT += "optimizer: {lr: 1e-4}\nepochs: 1\nbatch_size: 64\nvalidation: {batch_size: 64}\n"


def add_images(folder: Path, numbers: range) -> None:
    for number in numbers:
        path = folder / f"class{number % 10}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        blocks = np.random.default_rng(number).integers(0, 256, (8, 8, 3), np.uint8)
        Image.fromarray(blocks).resize((SIDE, SIDE)).save(path)


def allocated_mb(process: psutil.Process) -> float:
    kilobytes = 0
    with suppress(psutil.Error, OSError):
        for each in (process, *process.children(recursive=True)):
            rollup = Path(f"/proc/{each.pid}/smaps_rollup").read_text()
            kilobytes += sum(map(int, re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", rollup)))
    return kilobytes * 1.024 / 1000


def peak_mb(folder: Path, cache: bool) -> float:
    command = [sys.executable, "-m", "bitmill", "run", "e.yaml", f"data.cache={cache}", "--local"]
    variables = os.environ | {"BITMILL_DATA": str(folder / "home")}
    process = psutil.Popen(
        command, cwd=folder, env=variables, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    peak = 0.0
    while process.poll() is None:
        peak = max(peak, allocated_mb(process))
        time.sleep(0.1)
    if process.returncode:
        raise RuntimeError(f"{command} ended with {process.returncode}")
    return peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=4000)
    count = parser.parse_args().images
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "e.yaml").write_text(EXPERIMENT)
        for numbers in (range(count), range(count, 10 * count)):
            add_images(Path(folder, "images"), numbers)
            streamed, cached = (peak_mb(Path(folder), cache) for cache in (False, True))
            decoded = f"{numbers.stop * SIDE**2 * 3 / 1e6:,.0f} MB decoded"
            print(f"{numbers.stop:,} images ({decoded}): {streamed:.0f} MB streamed, {cached:.0f} MB cached")


if __name__ == "__main__":
    main()
