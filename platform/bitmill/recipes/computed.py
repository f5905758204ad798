"""Recipes that compute their result from starting weights, in one epoch and without an optimizer."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor

from bitmill.data.keyed import Indices
from bitmill.data.loader import Loader
from bitmill.labels.embedding import Matrix
from bitmill.recipes.recipe import VALIDATION_METRICS, Recipe
from bitmill.runs.used_settings import TRAINING_KEYS


class Features(Protocol):
    """A frozen network's, which are computed once and kept."""

    def features(self, name: str = "all_images") -> Matrix: ...

    def embedding(self) -> Matrix: ...

    def neighbours(self, count: int) -> Indices: ...


@dataclass
class Computation(ABC):
    """It changes a learner in steps. A run may stop after any of them, and resume from its weights alone."""

    learner: Any
    loader: Loader
    cache: Features
    seed: int
    about: dict[str, Any]
    """The header that its exported file will have, or one as long."""
    steps: int = 1

    @property
    def device(self) -> torch.device:
        return next(self.learner.parameters()).device

    @abstractmethod
    def step(self, number: int) -> float:
        """Returns its loss."""

    @abstractmethod
    def seconds(self) -> float:
        """An estimate, for all steps."""

    def before_scoring(self, split: str) -> None:  # noqa: B027 (most need nothing)
        """Called with the name that the split has in the data."""

    @torch.no_grad()
    def seconds_per_image(self, function: Callable[[Tensor], Tensor], batch_size: int) -> float:
        example = self.learner.task.example[:1].to(self.device)
        images = example.expand(batch_size, *example.shape[1:]).clone()
        function(images).tolist()
        began = time.perf_counter()
        function(images).tolist()  # Waits for the device.
        return (time.perf_counter() - began) / batch_size


class ComputedRecipe(Recipe):
    """It ignores all settings of training, so that it can take the place of another recipe in any file."""

    computation: ClassVar[type[Computation]]
    ranking_metrics: ClassVar[tuple[str, ...]] = VALIDATION_METRICS
    ignored_keys: ClassVar[tuple[str, ...]] = TRAINING_KEYS
