"""The images that post-training looks at, and what they show of the float network, which is kept on disk."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from bitmill.config.errors import blamed_on
from bitmill.data import keyed
from bitmill.data.cache import kept, short_hash
from bitmill.data.keyed import Indices
from bitmill.data.loader import Loader, make_batch
from bitmill.data.progress import with_progress
from bitmill.lowbit import statistics
from bitmill.lowbit.input_choice import input_harms
from bitmill.lowbit.post_training import input_histograms
from bitmill.lowbit.quantized import QuantizedLayer
from bitmill.lowbit.wiring import Wiring, wiring_of
from bitmill.recipes.task import Task
from bitmill.runs.checkpoints import weights_sha256
from bitmill.tf32 import without_tf32

BATCH_SIZE = 32
_REVISION = 2
"""Raise it when what is kept changes."""


@dataclass(frozen=True)
class Calibration:
    original: nn.Module
    """Frozen, and in eval mode."""
    task: Task
    loader: Loader
    seed: int
    most_images: int

    @property
    def images(self) -> int:
        return min(self.most_images, len(self.task.data.all_images))

    @property
    def _device(self) -> torch.device:
        return next(self.original.parameters()).device

    @cached_property
    def _samples(self) -> list[Indices]:
        """By batch."""
        order = keyed.permutation(keyed.derive("calibration", self.seed), len(self.task.data.all_images))
        return np.split(order[: self.images], range(BATCH_SIZE, self.images, BATCH_SIZE))

    @cached_property
    def _pixels(self) -> list[Tensor]:
        batches = self.loader.batches(self.task.data.all_images, ([each] for each in self._samples))
        return [batch.images.cpu() for [batch] in batches]

    @cached_property
    def _first_pixels(self) -> Tensor:
        """Often no others are needed."""
        return make_batch(self.task.data.all_images, self._samples[0]).images

    def batches(self, most: int | None = None) -> Iterator[Tensor]:
        """Normalised."""
        pixels = [self._first_pixels] if most == 1 else self._pixels[:most]
        return (self.task.data.normalization(each.to(self._device)) for each in pixels)

    @cached_property
    def wiring(self) -> Wiring:
        return wiring_of(self.original, self.task.example.to(self._device))

    def statistics(self) -> statistics.Statistics:
        def gathered() -> dict[str, Tensor]:
            batches = with_progress(self.batches(), self.images, "Taking statistics of", len(self._samples))
            return statistics.flattened(statistics.gather(self.original, self.wiring, batches, self.seed))

        return statistics.unflattened(self._kept("statistics", gathered))

    def histograms(self, names: list[str], most_batches: int | None) -> dict[str, Tensor]:
        return self._kept(
            ("histograms", names, most_batches),
            lambda: input_histograms(self.original, names, lambda: self.batches(most_batches)),
        )

    def harms(self, layers: Mapping[str, QuantizedLayer], most_batches: int | None) -> dict[str, Tensor]:
        """Of rounding these layers' inputs, whose steps were fitted to the same batches."""
        about = [(name, layer.input_bits, layer.grid) for name, layer in layers.items()]
        return self._kept(
            ("harms", about, most_batches),
            lambda: input_harms(layers, self.original, self.batches(most_batches)),
        )

    @cached_property
    def _subject(self) -> object:
        """The first batch shows how the images are prepared, and their hashes tell the others."""
        hashes = self.task.data.all_images.content_hashes
        rest = (
            [hashes[each] for each in self._samples]
            if len(hashes)
            else [each.numpy() for each in self._pixels]
        )
        pixels = hashlib.sha256(self._first_pixels.numpy().tobytes())
        for part in rest:
            pixels.update(part.tobytes())
        network = self.task.architecture, weights_sha256(self.original.state_dict())
        data = self.task.data
        return network, pixels.hexdigest(), data.all_images.framing, data.normalization, self.seed

    def _kept(self, kind: object, make: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
        def content() -> bytes:
            with blamed_on("init_from"), without_tf32():  # Runs on CPUs and on GPUs share what is kept.
                return safetensors.torch.save({name: each.contiguous() for name, each in make().items()})

        return safetensors.torch.load(
            kept((self._subject, kind), short_hash(_REVISION), ".calibration", content)
        )
