"""Scoring a learner on a split, shared among the workers."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from bitmill.data import keyed
from bitmill.data.images import Batch, ImageData, Sampling, Split
from bitmill.data.loader import Loader
from bitmill.data.seeding import reseed
from bitmill.exchanges.group import WorkerGroup
from bitmill.experiment.schema import Experiment
from bitmill.optim.precision import Precision, autocast
from bitmill.recipes.recipe import Learner
from bitmill.runs.folder import Metrics
from bitmill.tf32 import without_tf32
from bitmill.weights.learners import new_learner

ResultT = TypeVar("ResultT")

# For passes that shape a result, which `validation.batch_size` must not.
_FIXED_BATCH_SIZE = 64
_STATISTICS_IMAGES = 2048


def percentile(samples: Sequence[float], share: float) -> float:
    """The nearest sample, without interpolation."""
    return sorted(samples)[round(share * (len(samples) - 1))]


@dataclass(frozen=True)
class Evaluator:
    experiment: Experiment
    loader: Loader
    group: WorkerGroup

    def score(self, learner: Learner, split: Split, precision: Precision) -> tuple[Metrics, Metrics]:
        """The recipe's metrics, and how long they took."""
        began, latencies, waits = time.perf_counter(), list[float](), list[float]()

        def map_batches(
            function: Callable[[Batch], ResultT], over: Split, /, has_images: bool = True
        ) -> list[ResultT]:
            timed = self._map(function, over, self.experiment.validation.batch_size, has_images)
            if over is split:
                waits[:], latencies[:] = [each[1] for each in timed], [1000 * each[2] for each in timed]
            return [each[0] for each in timed]

        with self._evaluating(learner, precision):
            metrics = learner.evaluate(split, map_batches)
        seconds = time.perf_counter() - began
        return metrics, {
            "seconds": seconds,
            "data_seconds": sum(waits[self.group.rank :: self.group.size]),
            "images_per_s": len(split) / seconds,
            "latency_mean_ms": statistics.fmean(latencies),
            "latency_p95_ms": percentile(latencies, 0.95),
            "latency_p99_ms": percentile(latencies, 0.99),
            "latency_max_ms": max(latencies),
        }

    def baselines(self, data: ImageData, split: Split) -> Metrics:
        def untrained() -> Learner:
            learner = new_learner(self.experiment.changed({"low_bit": None}), data, self.group).eval()
            self._measure_batch_norm(learner.network, data)
            return learner

        with torch.no_grad(), without_tf32():
            return self.experiment.recipe.baselines(untrained, split, self._map_fixed_batches)

    def _measure_batch_norm(self, network: nn.Module, data: ImageData) -> None:
        """Real statistics alone improve random features, and that gain is none of training's."""
        norms = [module for module in network.modules() if isinstance(module, _BatchNorm)]
        images, size = data.bank or data.train, _FIXED_BATCH_SIZE
        if not norms or len(images) < 2:
            return
        for norm in norms:
            norm.reset_running_stats()
            norm.train().momentum = None
        order = keyed.permutation(keyed.derive("statistics"), len(images))[:_STATISTICS_IMAGES]
        steps = ([samples] for samples in np.array_split(order, max(1, len(order) // size)))
        for [batch] in self.loader.batches(images, steps):
            network(data.normalization(batch.images))
        network.eval()

    def prepare(self, learner: Learner) -> None:
        with self._evaluating(learner, self.experiment.precision):
            learner.prepare(self._map_fixed_batches)

    @contextmanager
    def _evaluating(self, learner: Learner, precision: Precision) -> Iterator[None]:
        learner.eval()
        with torch.no_grad(), without_tf32(), autocast(precision, self.group.device):
            yield
        learner.train()

    def _map_fixed_batches(
        self, function: Callable[[Batch], ResultT], split: Split, /, has_images: bool = True
    ) -> list[ResultT]:
        return [each[0] for each in self._map(function, split, _FIXED_BATCH_SIZE, has_images)]

    def _map(
        self, function: Callable[[Batch], ResultT], split: Split, size: int, has_images: bool
    ) -> list[tuple[ResultT, float, float]]:
        """Each batch's result, with the seconds spent waiting for it and computing it."""
        # Workers take whole batches, so that the batches, and with them every bit, ignore their number.
        group = self.group
        starts = range(0, len(split), size)
        own = (
            [np.arange(start, min(start + size, len(split)))] for start in starts[group.rank :: group.size]
        )
        results, asked = [], time.perf_counter()
        for [batch] in self.loader.batches(split, own, Sampling(has_images=has_images)):
            arrived = time.perf_counter()
            reseed(keyed.derive("evaluation", self.experiment.seed, batch.samples[0]), group.device)
            result = function(batch)  # Results are on the CPU, so the device is done.
            results.append((result, arrived - asked, (asked := time.perf_counter()) - arrived))
        by_rank = group.gather(results)
        return [by_rank[index % group.size][index // group.size] for index in range(len(starts))]


def prefixed(prefix: str, metrics: Metrics) -> Metrics:
    return {f"{prefix}/{name}": value for name, value in metrics.items()}
