"""FixMatch's strong views a second, normalised and on one thread, against torchvision's RandAugment.

Run it on an idle machine: python experiments/benchmarks/strong_views_speed.py
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms import v2
from turns import best_of, in_turns, ratio

from bitmill.data.augmentation.strong_views import StrongViews
from bitmill.data.images import Normalization

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BATCH_SIZE, SIDE = 448, 32  # FixMatch's unlabelled batch on CIFAR-10.
SECONDS = 0.4
NORMALIZE = Normalization(MEAN, STD)


def rate(batch_of: Callable[[int], Tensor]) -> float:
    began, batches = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - began) < SECONDS:
        batch_of(batches)
        batches += 1
    return batches * BATCH_SIZE / elapsed


def with_torchvision(images: Tensor, on_pillow: int) -> float:
    """Only RandAugment goes image by image. The cut-out and the normalisation are as cheap as can be."""
    augment, generator = v2.RandAugment(num_ops=3), np.random.default_rng(0)
    given = [Image.fromarray(each.permute(1, 2, 0).numpy()) for each in images] if on_pillow else list(images)

    def batch_of(_: int) -> Tensor:
        views = np.stack([np.asarray(augment(image)) for image in given])
        views = views.transpose(0, 3, 1, 2) if on_pillow else views
        squares = generator.integers((0, 0, 1), (SIDE, SIDE, SIDE // 2 + 1), (BATCH_SIZE, 3))
        for view, (top, left, side) in zip(views, squares.tolist(), strict=True):
            view[:, top : top + side, left : left + side] = 123
        return NORMALIZE(torch.from_numpy(views))

    return rate(batch_of)


def with_bitmill(images: Tensor) -> float:
    views, samples = StrongViews(), np.arange(BATCH_SIZE)
    return rate(lambda key: NORMALIZE(views(images, samples, key)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    images = torch.randint(0, 256, (BATCH_SIZE, 3, SIDE, SIDE), dtype=torch.uint8)

    with_bitmill(images)  # Loads or compiles the kernels.
    rivals = {
        "torchvision": best_of(partial(with_torchvision, images), [{"on_pillow": 0}, {"on_pillow": 1}]),
        "bitmill": partial(with_bitmill, images),
    }
    speed = in_turns(rivals, options.repeats)
    print(f"{SIDE} pixels: {ratio(speed['bitmill'], speed['torchvision'])} times torchvision")


if __name__ == "__main__":
    main()
