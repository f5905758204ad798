"""Images a second from a folder of JPEGs to normalised 224-pixel crops, without a model.

Run it on an idle machine: python experiments/benchmarks/loader_speed.py FOLDER
FOLDER has `train/<class>/` and `val/<class>/`.
"""

import argparse
import os
import time
from functools import partial
from pathlib import Path

import torch
from torch.utils.data import DataLoader
from torchvision import datasets, transforms
from turns import best_of, in_turns, ratio

from bitmill.data import keyed
from bitmill.data.loader import Loader
from bitmill.data.photos.folder import Folder

BATCH_SIZE = 32
IMAGES = 1500


def sample_order(size: int) -> keyed.Indices:
    """One long pass, so that a small folder's short epochs do not count against either loader."""
    return keyed.permutation(0, IMAGES - IMAGES % BATCH_SIZE) % size


def image_folder(root: Path, loader_workers: int) -> float:
    steps = [
        transforms.RandomResizedCrop(224),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
    dataset = datasets.ImageFolder(root / "train", transforms.Compose(steps))
    order, keep = sample_order(len(dataset)).tolist(), loader_workers > 0
    loader = DataLoader(
        dataset, BATCH_SIZE, sampler=order, num_workers=loader_workers, persistent_workers=keep
    )
    for _ in range(2):
        began = time.perf_counter()
        count = sum(len(images) for images, _ in loader)
    return count / (time.perf_counter() - began)


def with_bitmill(root: Path, cache: bool, loader_workers: int) -> float:
    source = Folder(root=root, cache=cache)
    data = source.load()
    steps = sample_order(len(data.train)).reshape(-1, 1, BATCH_SIZE)
    with Loader([data.train], loader_workers) as loader:
        for key in range(2):
            began = time.perf_counter()
            batches = loader.batches(data.train, map(list, steps), source.augment.sampling(key))
            count = sum(len(data.normalization(batch.images)) for [batch] in batches)
    return count / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(1)  # The cores go to loader processes.
    tries = [{"loader_workers": count} for count in sorted({0, 1, os.cpu_count() or 1})]
    rivals = {
        "ImageFolder": partial(image_folder, options.root),
        "bitmill": partial(with_bitmill, options.root, False),
        "bitmill, cached": partial(with_bitmill, options.root, True),
    }
    speed = in_turns({name: best_of(work, tries) for name, work in rivals.items()}, options.repeats)
    for name in ("bitmill", "bitmill, cached"):
        print(f"{name}: {ratio(speed[name], speed['ImageFolder'])} times ImageFolder")


if __name__ == "__main__":
    main()
