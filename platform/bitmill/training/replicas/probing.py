"""A probe of frozen features in the ordinary loop: one epoch, whose only step fits the last layer."""

import time
from collections.abc import Iterator
from functools import cached_property
from typing import cast

import torch
from torch import Tensor

from bitmill.recipes.feature_probes import FeatureProbe, FittedClassifier
from bitmill.runs.folder import Metrics
from bitmill.training.features import FeatureCache
from bitmill.training.replicas.replica import StepsWithoutTraining

_TIMED_IMAGES = 16


class ProbeReplica(StepsWithoutTraining):
    learner: FittedClassifier

    @cached_property
    def _cache(self) -> FeatureCache:
        return FeatureCache(self.experiment, self.data, self.loader, self.learner)

    def steps(self, numbers: range) -> Iterator[Tensor]:
        from bitmill.labels.logistic import fit_logistic  # SciPy is slow to import.

        recipe, data = cast(FeatureProbe, self.experiment.recipe), self.data
        for _ in numbers:
            targets = recipe.targets(
                data.labelled_rows, data.train.labels.numpy(), self._cache, self.experiment.seed
            )
            layer = fit_logistic(
                self._cache.features(), *targets, len(data.classes), recipe.penalty, torch.get_num_threads()
            )
            self.learner.set_head(layer.weight, layer.bias)
            yield torch.tensor([layer.loss])

    def validate(self) -> Metrics:
        if self.experiment.validation.per_epoch:
            self._use_features("test" if self.data.validates_on_test else "val")
        return super().validate()

    def test(self) -> Metrics:
        self._use_features("test")
        return super().test()

    def _use_features(self, name: str) -> None:
        self.learner.use_features(getattr(self.data, name), self._cache.features(name))

    def estimate(self) -> tuple[float, dict[str, int]]:
        """The one pass over the images, which later runs are spared."""
        example = self.learner.task.example[:1].to(self.group.device)
        images = example.expand(_TIMED_IMAGES, *example.shape[1:]).clone()
        self.learner.features(images).tolist()
        began = time.perf_counter()
        self.learner.features(images).tolist()  # Waits for the device.
        seconds = (time.perf_counter() - began) / len(images) * len(self.data.all_images)
        return seconds, dict(self.take_counts()[0])
