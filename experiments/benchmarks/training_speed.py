"""Images a second on Fashion-MNIST with crop and flip: bitmill, a plain script, and a bare loop.

The plain script has per-sample torchvision transforms and a DataLoader. The bare loop repeats one
batch with bitmill's memory layout and optimizer, so it is the ceiling. Each gets the threads and
loader workers that suit it best, and they then take turns.

Run it on an idle machine: python experiments/benchmarks/training_speed.py [--root FOLDER]
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from itertools import repeat
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms
from turns import best_of, in_turns, ratio

import bitmill
from bitmill.data.arrays.mnist import FashionMnist
from bitmill.models.registry import MODELS

BATCH_SIZE = 128
STEPS = {"mlp-300-100": 400, "cnn": 120, "resnet20": 25}
SGD = {"lr": 0.01, "momentum": 0.9, "weight_decay": 1e-4}


class PlainFashion(Dataset):
    """What torchvision's FashionMNIST does for each sample."""

    def __init__(self, images: Tensor, labels: Tensor) -> None:
        self.images, self.labels = images, labels
        self.transform = transforms.Compose(
            [
                transforms.RandomCrop(28, padding=2),
                transforms.RandomHorizontalFlip(),
                transforms.ToTensor(),
                transforms.Normalize((0.286,), (0.353,)),
            ]
        )

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.images[index, 0].numpy())), int(self.labels[index])


def second_epoch_speed(
    network: nn.Module, optimizer: torch.optim.Optimizer, epoch: Callable[[], Iterable]
) -> float:
    for _ in range(2):
        began, count = time.perf_counter(), 0
        for images, labels in epoch():
            optimizer.zero_grad()
            functional.cross_entropy(network(images), labels).backward()
            optimizer.step()
            count += len(labels)
    return count / (time.perf_counter() - began)


def plain_script(model: str, root: Path | None, threads: int, loader_workers: int) -> float:
    torch.set_num_threads(threads)
    train = FashionMnist(root=root, train_size=STEPS[model] * BATCH_SIZE).load().train
    dataset, keep = PlainFashion(train.images, train.labels), loader_workers > 0
    loader = DataLoader(
        dataset, BATCH_SIZE, shuffle=True, num_workers=loader_workers, persistent_workers=keep
    )
    network = MODELS.find(model)().build((1, 28, 28), 10)
    return second_epoch_speed(network, torch.optim.SGD(network.parameters(), **SGD), lambda: loader)


def bare_loop(model: str, root: Path | None, threads: int) -> float:
    torch.set_num_threads(threads)
    data = FashionMnist(root=root, train_size=BATCH_SIZE).load()
    batch = data.normalization(data.train.images), data.train.labels
    network = MODELS.find(model)().build((1, 28, 28), 10).to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(network.parameters(), fused=True, **SGD)
    return second_epoch_speed(network, optimizer, lambda: repeat(batch, STEPS[model]))


def with_bitmill(model: str, root: Path | None, threads: int) -> float:
    data = {"name": "fashion-mnist", "root": root, "augment": {"crop_padding": 2, "flip": True}}
    settings = {
        "data": data | {"train_size": STEPS[model] * BATCH_SIZE},
        "model": model,
        "optimizer": SGD,
        "schedule": "constant",
        "epochs": 3,
        "stop_after_epochs": 2,
        "batch_size": BATCH_SIZE,
        "validation": {"per_epoch": 0},
        "threads": threads,
        "device": "cpu",
    }
    with tempfile.TemporaryDirectory() as out:
        return bitmill.run(settings, out=out, local=True)["metrics"]["train/images_per_s"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--models", nargs="+", default=list(STEPS), choices=STEPS)
    options, cores = parser.parse_args(), os.cpu_count() or 1
    threads = [{"threads": count} for count in sorted({1, cores})]
    loaders = [each | {"loader_workers": count} for each in threads for count in sorted({0, 1, cores})]
    for model in options.models:
        print(model)
        rivals = {
            "bitmill": (with_bitmill, threads),
            "plain script": (plain_script, loaders),
            "bare loop": (bare_loop, threads),
        }
        tuned = {
            name: best_of(partial(work, model, options.root), tries) for name, (work, tries) in rivals.items()
        }
        speed = in_turns(tuned, options.repeats)
        for rival in ("plain script", "bare loop"):
            print(f"  {ratio(speed['bitmill'], speed[rival])} times the {rival}")


if __name__ == "__main__":
    main()
