"""The peak memory and the time of label propagation on 500,000 images, and then of another budget.

The images are noise, and an untrained `cnn` gives each 1,024 features, twice as many as a ResNet-18.

Run it on an idle machine: python experiments/benchmarks/probe_memory.py [--images N]
"""

import argparse
import os
import resource
import tempfile
import time

import bitmill


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=500_000)
    images = parser.parse_args().images
    data = {"name": "synthetic", "size": images, "classes": 10, "image_size": 16, "label_choice": "typical"}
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
