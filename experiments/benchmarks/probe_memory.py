"""The peak memory and the time of label propagation on 500,000 images, and then of another budget.

The images are noise over a pattern for each class. An untrained `cnn` gives each 1,024 features, twice as
many as a ResNet-18.

Run it on an idle machine: python experiments/benchmarks/probe_memory.py [--images N]
"""

import argparse
import os
import resource
import tempfile
import time

import numpy as np

import bitmill


class NoisyPatterns:
    """Every image differs, so that the search for neighbours does real work."""

    def __init__(self, count: int, seed: int) -> None:
        generator = np.random.default_rng(seed)
        self.labels = generator.integers(10, size=count)
        self.images = np.random.default_rng(0).integers(128, size=(10, 16, 16, 3), dtype=np.uint8)[
            self.labels
        ]
        self.images += generator.integers(128, size=self.images.shape, dtype=np.uint8)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        return self.images[index], int(self.labels[index])


def build(count: int) -> dict[str, NoisyPatterns]:
    return {"train": NoisyPatterns(count, 1), "val": NoisyPatterns(1000, 2), "test": NoisyPatterns(1000, 3)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=500_000)
    images = parser.parse_args().images
    data = {
        "name": f"{__file__}:build",
        "count": images,
        "image_size": 16,
        "version": "1",
        "label_choice": "typical",
    }
    settings = {"recipe": "label-propagation", "model": "cnn", "threads": 1}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["BITMILL_DATA"] = scratch
        for budget in (100, 1000):
            began = time.perf_counter()
            bitmill.run(settings | {"data": data | {"label_budget": budget}}, out=scratch, local=True)
            seconds, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            print(f"{budget:>5,} labels: {seconds:.0f} s, and a peak so far of {peak * 1024 / 1e9:.1f} GB")


if __name__ == "__main__":
    main()
