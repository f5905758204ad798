"""What a search knows of a float network before it is trained."""

import time
from dataclasses import dataclass
from typing import Self

import torch

from bitmill.data.seeding import borrowed_globals
from bitmill.experiment.schema import Experiment
from bitmill.inference.onnx_import.content import read_content
from bitmill.search.minimize.changes import budget_for
from bitmill.search.minimize.ladder import Changes, Forecast

_TIMED_IMAGES = 8


@dataclass(frozen=True)
class Network:
    name: str
    changes: Changes
    """To the baseline."""
    experiment: Experiment
    side: int
    """Of its images."""
    weights: int
    layers: int
    multiplications: int
    """For each pixel."""
    file_bytes: int
    image_seconds: float
    """Of a forward pass on one thread, or on its GPU."""

    @classmethod
    def of(cls, name: str, changes: Changes, run: Forecast) -> Self:
        layers, (_, height, width) = run.estimate.layers, run.data.image_shape
        work = sum(
            (each["bit_operations"] or 0) // (each["weight_bits"] * each["input_bits"]) for each in layers
        )
        sizes = sum(each["weights"] for each in layers), len(layers), work // (height * width)
        return cls(name, changes, run.plan.experiment, height, *sizes, _file_bytes(run), _image_seconds(run))

    def bytes_at(self, bits: float) -> int:
        return budget_for(self.weights, self.layers, bits)


def _file_bytes(run: Forecast) -> int:
    if own := run.plan.experiment.own_onnx:
        return len(read_content(own).graph)
    return run.estimate.model_bytes


def _image_seconds(run: Forecast) -> float:
    learner = run.estimate.replica.learner.eval()
    example = learner.task.example[:1].to(run.estimate.replica.group.device)
    images, seconds = example.expand(_TIMED_IMAGES, *example.shape[1:]).clone(), []
    with borrowed_globals(1), torch.no_grad():
        for _ in range(3):
            began = time.perf_counter()
            learner.network(images).tolist()  # Waits for the device.
            seconds.append(time.perf_counter() - began)
    return min(seconds) / _TIMED_IMAGES
