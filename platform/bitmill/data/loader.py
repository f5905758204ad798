"""Making batches: on the spot, or ahead of time in other processes."""

import itertools
import math
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from bitmill.config.errors import InputError
from bitmill.data import keyed
from bitmill.data.augmentation.augment import auto_augment
from bitmill.data.augmentation.crops import mirror_in_place, shifted_crop
from bitmill.data.images import CPU, Batch, Sampling, Split, to_device
from bitmill.data.keyed import Indices

_PLAIN = Sampling()
_CHUNK_PIXELS = 2_000_000


def make_batch(
    split: Split, samples: Indices, sampling: Sampling = _PLAIN, device: torch.device = CPU
) -> Batch:
    views = split.views(samples, sampling, device) if sampling.has_images else ()
    if sampling.crop_padding or sampling.flip:
        draws = keyed.uniform(sampling.key, samples, 3)
        if sampling.crop_padding:
            top, left = (draws[:2] * (2 * sampling.crop_padding + 1)).astype(np.int64)
            views = tuple(shifted_crop(view, sampling.crop_padding, top, left) for view in views)
        for view in views if sampling.flip else ():
            mirror_in_place(view, draws[2] < 0.5)
    if policy := sampling.auto_augment:
        views = tuple(auto_augment(view, samples, policy, sampling.key) for view in views)
    return Batch(
        views, to_device(torch.from_numpy(split.labels.numpy()[samples % len(split)]), device), samples
    )


@dataclass(frozen=True)
class _Order:
    split: int
    shards: Sequence[Indices]
    sampling: Sampling


class _Maker(Dataset[Any]):
    def __init__(self, splits: Sequence[Split]) -> None:
        self._splits = splits

    def __getitem__(self, order: _Order) -> Any:
        try:
            batches = [make_batch(self._splits[order.split], each, order.sampling) for each in order.shards]
        except InputError as error:
            return error  # Raised here, it would arrive wrapped in a traceback.
        return [(batch.views, batch.labels, batch.samples) for batch in batches]


def _unconverted(made: Any) -> Any:
    """Keeps the DataLoader from turning the samples' positions into tensors."""
    return made


class _Orders:
    """A sampler whose content is replaced before each pass."""

    def __init__(self) -> None:
        self.orders: Iterable[_Order] = ()

    def __iter__(self) -> Iterator[_Order]:
        return iter(self.orders)


def _leave_process_group(worker: int) -> None:
    # A Ctrl-C then reaches only the training process, which still needs batches to end its step.
    os.setpgid(0, 0)


class Loader:
    """A batch depends only on its samples and sampling, so `workers` changes nothing but the speed.

    Starting a pass ends the one before it.
    """

    def __init__(self, splits: Sequence[Split], workers: int, device: torch.device = CPU) -> None:
        self._splits, self._workers, self._device = splits, workers, device
        self._orders = _Orders()
        self._pool: DataLoader[Any] | None = None

    def batches(
        self, split: Split, steps: Iterable[Sequence[Indices]], sampling: Sampling = _PLAIN
    ) -> Iterator[list[Batch]]:
        """For each step, a batch for each of its shards."""
        is_heavy = (split.streams or sampling.auto_augment) and sampling.has_images
        if is_heavy and self._workers:
            return self._from_workers(split, steps, sampling)
        if is_heavy or sampling.crops or not sampling.has_images:
            return (
                [make_batch(split, samples, sampling, self._device) for samples in shards] for shards in steps
            )
        return self._in_chunks(split, iter(steps), sampling)

    def _in_chunks(
        self, split: Split, steps: Iterator[Sequence[Indices]], sampling: Sampling
    ) -> Iterator[list[Batch]]:
        """Many steps' images at once, since a small model's step takes little longer than these calls do.

        Only whole pixels are moved, so the chunks leave no mark.
        """
        for first in steps:
            pixels = sum(map(len, first)) * math.prod(split.framing.shape)
            chunk = [first, *itertools.islice(steps, _CHUNK_PIXELS // pixels)]
            shards = [samples for step in chunk for samples in step]
            whole = make_batch(split, np.concatenate(shards), sampling, self._device)
            sizes = [*map(len, shards)]
            parts = zip(whole.images.split(sizes), whole.labels.split(sizes), shards, strict=True)
            batches = iter([Batch((images,), labels, samples) for images, labels, samples in parts])
            yield from [list(itertools.islice(batches, len(step))) for step in chunk]

    def _from_workers(
        self, split: Split, steps: Iterable[Sequence[Indices]], sampling: Sampling
    ) -> Iterator[list[Batch]]:
        place = next(place for place, each in enumerate(self._splits) if each is split)
        self._orders.orders = (_Order(place, shards, sampling) for shards in steps)
        for made in self._start_pass():
            if isinstance(made, InputError):
                raise made
            yield [Batch(tuple(views), labels, samples).to(self._device) for views, labels, samples in made]

    def _start_pass(self) -> Iterator[Any]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This DataLoader will create")
            if self._pool is None:
                self._pool = DataLoader(
                    _Maker(self._splits),
                    batch_size=None,
                    sampler=self._orders,
                    collate_fn=_unconverted,
                    num_workers=self._workers,
                    persistent_workers=True,
                    pin_memory=self._device.type == "cuda",
                    worker_init_fn=_leave_process_group,
                )
            return iter(self._pool)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._pool is not None and self._pool._iterator is not None:
            self._pool._iterator._shutdown_workers()  # type: ignore[attr-defined]
        self._pool = None
