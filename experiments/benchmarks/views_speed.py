"""Pairs of SimSiam's views a second, normalised and without a model, against torchvision's transforms.

Run it on an idle machine: python experiments/benchmarks/views_speed.py FOLDER
FOLDER has JPEGs under `train/<class>/`.
"""

import argparse
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageFilter
from torch.utils.data import DataLoader, Dataset
from torchvision import datasets, transforms
from turns import best_of, in_turns, ratio

from bitmill.data import keyed
from bitmill.data.arrays.split import ArraySplit
from bitmill.data.augmentation.views import Views
from bitmill.data.fractals.source import Fractals
from bitmill.data.images import Normalization, Split
from bitmill.data.loader import Loader

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# By the images' side: the batch size, and the batches of a pass.
WORK = {32: (256, 4), 224: (32, 8)}


def pillow_blur(image: Image.Image) -> Image.Image:
    """As in the published scripts. It is faster than torchvision's."""
    return image.filter(ImageFilter.GaussianBlur(float(torch.empty(1).uniform_(0.1, 2))))


def two_views(side: int) -> Callable[[Image.Image], Any]:
    view = transforms.Compose(
        [
            transforms.RandomResizedCrop(side, (0.2, 1)),
            transforms.RandomApply([transforms.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8),
            transforms.RandomGrayscale(0.2),
            transforms.RandomApply([pillow_blur], 0.5),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize(MEAN, STD),
        ]
    )
    return lambda image: (view(image), view(image))


class Arrays(Dataset):
    """As torchvision's CIFAR-10 serves its images."""

    def __init__(self, images: np.ndarray) -> None:
        self.images, self.transform = images, two_views(32)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> Any:
        return self.transform(Image.fromarray(self.images[index])), 0


def with_torchvision(dataset: Any, side: int, loader_workers: int) -> float:
    torch.set_num_threads(1)
    batch_size, batches = WORK[side]
    order = (keyed.permutation(0, batch_size * batches) % len(dataset)).tolist()
    loader = DataLoader(
        dataset, batch_size, sampler=order, num_workers=loader_workers, persistent_workers=loader_workers > 0
    )
    for _ in range(2):
        began = time.perf_counter()
        count = sum(len(first) for (first, _), _ in loader)
    return count / (time.perf_counter() - began)


def with_bitmill(split: Split, loader_workers: int = 0, threads: int = 1) -> float:
    torch.set_num_threads(threads)
    batch_size, batches = WORK[split.framing.shape[1]]
    batches *= 1 if split.streams else 8
    steps = (keyed.permutation(0, batch_size * batches) % len(split)).reshape(-1, 1, batch_size)
    views, normalize = Views(), Normalization(MEAN, STD)
    with Loader([split], loader_workers) as loader:
        for key in range(2):
            began, count = time.perf_counter(), 0
            for [batch] in loader.batches(split, map(list, steps), views.sampling(key)):
                first, _ = map(normalize, views(batch, key, split.blur_size))
                count += len(first)
    return count / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    options, cores = parser.parse_args(), os.cpu_count() or 1
    processes = [{"loader_workers": count} for count in sorted({0, cores})]

    small = np.stack(
        [image for image, _ in datasets.ImageFolder(options.root / "train", transforms.Resize((32, 32)))]
    )
    split = ArraySplit.of(
        torch.from_numpy(small).permute(0, 3, 1, 2).contiguous(), torch.zeros(len(small)).long()
    )
    rivals = {
        "torchvision": best_of(partial(with_torchvision, Arrays(small), 32), processes),
        "bitmill": best_of(
            partial(with_bitmill, split), [{"threads": count} for count in sorted({1, cores})]
        ),
    }
    speed = in_turns(rivals, options.repeats)
    print(f"32 pixels: {ratio(speed['bitmill'], speed['torchvision'])} times torchvision")

    folder = datasets.ImageFolder(options.root / "train", two_views(224))
    fractals = {
        "fractals": Fractals(),
        "5 objects, no bg": Fractals(classes=100_000, objects=5, background=False),
    }
    rivals = {"ImageFolder": best_of(partial(with_torchvision, folder, 224), processes)} | {
        name: best_of(partial(with_bitmill, each.load().train), processes) for name, each in fractals.items()
    }
    speed = in_turns(rivals, options.repeats)
    for name in fractals:
        print(f"224 pixels, {name}: {ratio(speed[name], speed['ImageFolder'])} times ImageFolder")


if __name__ == "__main__":
    main()
