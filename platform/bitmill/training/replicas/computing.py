"""A recipe that trains nothing, in the ordinary loop. It has no rate, and sends nothing."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import cast

import torch
from torch import Tensor

from bitmill.recipes.computed import Computation, ComputedRecipe
from bitmill.recipes.feature_probes import FittedClassifier
from bitmill.runs.folder import Metrics
from bitmill.training.features import FeatureCache
from bitmill.training.replicas.replica import Replica
from bitmill.training.train_state import TrainState
from bitmill.weights.model_file import about_coming_model


class ComputingReplica(Replica):
    @cached_property
    def _computation(self) -> Computation:
        features = FeatureCache(self.experiment, self.data, self.loader, cast(FittedClassifier, self.learner))
        recipe = cast(ComputedRecipe, self.experiment.recipe)
        about = about_coming_model(self.experiment, self.data)
        return recipe.computation(self.learner, self.loader, features, self.experiment.seed, about)

    @property
    def steps_per_epoch(self) -> int:
        return self._computation.steps

    def calibrate(self) -> None:
        """Its steps do that."""

    def steps(self, numbers: range) -> Iterator[Tensor]:
        return (torch.tensor([self._computation.step(number)]) for number in numbers)

    def validate(self) -> Metrics:
        if self.experiment.validation.per_epoch:
            self._computation.before_scoring("test" if self.data.validates_on_test else "val")
        return super().validate()

    def test(self) -> Metrics:
        self._computation.before_scoring("test")
        return super().test()

    def take_counts(self) -> tuple[Counter[str], float]:
        return Counter(dict.fromkeys(("bytes/up", "bytes/down", "bytes/dense"), 0)), 0.0

    def step_loss(self, by_worker: tuple[list[float], ...]) -> float | None:
        return super().step_loss(by_worker) if self.experiment.is_trained else None

    def training_metrics(self, state: TrainState) -> Metrics:
        sums = state.epoch_sums
        return {"train/loss": sums["loss"] / sums["steps"]} if "loss" in sums else {}

    def images_per_s(self, steps: int, seconds: float) -> dict[str, float]:
        return {}

    def estimate(self) -> tuple[float, dict[str, int]]:
        return self._computation.seconds(), dict(self.take_counts()[0])
