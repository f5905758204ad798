"""How many copies are found, how many distinct photos are joined, and what the search adds to the first pass.

Run it on an idle machine: python experiments/benchmarks/copy_search.py PHOTOS [PHOTOS ...] [--many 200000]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from turns import ratio

from bitmill.data.images import Framing
from bitmill.data.listings.scan import images_under
from bitmill.data.pictures.decode import MAX_PIXELS
from bitmill.data.pictures.inspection import inspect_files

FRAMING = Framing((3, 128, 128), 146)  # What `init` chooses on a CPU.
SAMPLED = 500
VERSIONS = {
    "JPEG quality 70": (1, "jpg", {"quality": 70}),
    "half the size": (2, "png", {}),
    "both": (2, "jpg", {"quality": 70}),
    "WebP": (1, "webp", {}),
}


def pictures(paths: list[str]) -> np.ndarray:
    return inspect_files(paths, FRAMING, MAX_PIXELS, finds_copies=True).pictures


def show_cost(name: str, paths: list[str], repeats: int) -> np.ndarray:
    """Returns the pictures that it found."""
    seconds: dict[bool, list[float]] = {False: [], True: []}
    for finds_copies in [False, True] * repeats:
        began = time.perf_counter()
        found = inspect_files(paths, FRAMING, MAX_PIXELS, finds_copies)
        seconds[finds_copies].append(time.perf_counter() - began)
    each = 1e3 * np.median(seconds[True]) / len(paths)
    print(
        f"  {name}: {ratio(seconds[True], seconds[False])} times as long, {each:.2f} ms an image", flush=True
    )
    return found.pictures


def show_accuracy(paths: list[str], scratch: Path, repeats: int) -> None:
    found = pictures(paths)
    joined = np.flatnonzero(np.bincount(found)[found] > 1)
    print(f"  joined: {len(joined)} of {len(paths):,}", *(paths[row] for row in joined[:10]), sep="\n    ")
    rows = np.random.default_rng(0).permutation(len(paths))[:SAMPLED]
    for name, (shrink, ending, options) in VERSIONS.items():
        copies = [str(scratch / f"{row}.{ending}") for row in rows]
        for row, copy in zip(rows, copies, strict=True):
            photo = Image.open(paths[row]).convert("RGB")
            photo.resize((photo.width // shrink, photo.height // shrink)).save(copy, **options)
        found = pictures(paths + copies)
        print(f"  {name}: {np.sum(found[rows] == found[len(paths) :])} of {len(rows)} found", flush=True)
        if name == "JPEG quality 70":
            show_cost("first pass, with a tenth copied", paths + copies[: len(paths) // 10], repeats)
    show_cost("first pass", paths, repeats)


def write_many(photos: list[str], count: int, scratch: Path) -> list[str]:
    """Random crops of the photos. Every hundredth is the one before it, saved again."""
    random, paths = np.random.default_rng(0), []
    for number in range(count):
        if number % 50 == 0:
            photo = Image.open(photos[number // 50 % len(photos)]).convert("RGB")
        if number % 100 != 99:
            corner = random.uniform(0, 0.5, 2) * photo.size
            box = (*corner, *(corner + random.uniform(0.3, 0.5, 2) * photo.size))
            crop = photo.resize((160, 146), Image.Resampling.BILINEAR, box)
        crop.save(scratch / f"{number}.jpg", quality=70 if number % 100 == 99 else 90)
        paths.append(str(scratch / f"{number}.jpg"))
    return paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+")
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--many", type=int, help="Instead, time a tenth of so many crops, and then all.")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if given.many:
            photos = [path for folder in given.folders for path in images_under(folder)]
            paths = write_many(photos, given.many, Path(scratch))
            pictures(paths[:100])  # The kernels are compiled.
            for count in (given.many // 10, given.many):
                found = show_cost(f"{count:,} images", paths[:count], given.repeats)
            print(f"  {np.sum(found[98::100] == found[99::100]):,} of {len(paths) // 100:,} copies found")
            return
        for folder in given.folders:
            print(folder)
            show_accuracy(list(images_under(folder)), Path(scratch), given.repeats)


if __name__ == "__main__":
    main()
