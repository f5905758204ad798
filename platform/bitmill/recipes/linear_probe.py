"""Linear evaluation: one new layer on a frozen network's features."""

import logging
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from bitmill.config.errors import InputError
from bitmill.data.images import Batch, ImageData, Sampling, Split
from bitmill.models.backbone import last_linear_layer
from bitmill.recipes.recipe import Learner, MapBatches, Recipe, Start
from bitmill.recipes.supervised import BatchScore, Classifier, Supervised, score_batch
from bitmill.recipes.task import Task
from bitmill.runs.folder import Metrics

_MOST_CACHED_VALUES = 2**29

log = logging.getLogger(__name__)


class FrozenClassifier(Classifier):
    def __init__(self, network: nn.Module, task: Task, recipe: "LinearProbe") -> None:
        super().__init__(network, task, recipe)
        self._head_name, features = last_linear_layer(network, task.example)
        self._cache: dict[int, Tensor] = {}
        """Features, by the `id` of their split."""
        network.requires_grad_(False)
        head = self._head.requires_grad_(True)
        nn.init.normal_(head.weight, std=0.01)
        if head.bias is not None:
            nn.init.zeros_(head.bias)
        self._check_head(features)

    @torch.no_grad()
    def _check_head(self, features: Tensor) -> None:
        ours, whole = self._head(features), self.network(self.task.example)
        if ours.shape != whole.shape or not torch.allclose(ours.softmax(1), whole.softmax(1), atol=1e-5):
            raise InputError(
                f"must end in its last linear layer ('{self._head_name}') to be probed.", "model"
            )

    @property
    def _head(self) -> nn.Linear:
        return self.network.get_submodule(self._head_name)  # type: ignore[return-value]

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.network.eval()
        return self

    @torch.no_grad()
    def features(self, images: Tensor) -> Tensor:
        received: list[Tensor] = []
        with self._head.register_forward_pre_hook(lambda _, inputs: received.append(inputs[0])):
            self.network(images)
        return received[-1].float()

    def _fill_cache(self, split: Split, map_batches: MapBatches) -> None:
        fits = len(split) * self._head.in_features <= _MOST_CACHED_VALUES
        if fits and id(split) not in self._cache:
            normalize = self.task.data.normalization
            rows = map_batches(lambda batch: self.features(normalize(batch.images)).cpu(), split)
            self._cache[id(split)] = torch.cat(rows)

    def _cached(self, split: Split, batch: Batch) -> Tensor:
        return self._cache[id(split)][batch.samples % len(split)].to(batch.labels.device)

    @property
    def _trains_on_cache(self) -> bool:
        return id(self.task.data.train) in self._cache

    def prepare(self, map_batches: MapBatches) -> None:
        train = self.task.data.train
        needs_images = self.recipe.mixup or self.task.augment.strong_share or self.teacher or train.varies
        if self.task.augment.sampling(0) == Sampling(0) and not needs_images:
            self._fill_cache(train, map_batches)

    def sampling(self, key: int) -> Sampling:
        return Sampling(has_images=False) if self._trains_on_cache else super().sampling(key)

    def inputs(self, batch: Batch, key: int) -> tuple[Tensor, ...]:
        if self._trains_on_cache:
            return self._cached(self.task.data.train, batch), batch.labels
        return super().inputs(batch, key)

    def training_logits(self, inputs: Tensor) -> Tensor:
        return self._head(inputs if self._trains_on_cache else self.features(inputs))

    def evaluate(self, split: Split, map_batches: MapBatches) -> Metrics:
        if split is self.task.data.val and self._trains_on_cache:
            self._fill_cache(split, map_batches)
        if id(split) not in self._cache:
            return super().evaluate(split, map_batches)

        def score(batch: Batch) -> BatchScore:
            return score_batch(self._head(self._cached(split, batch)), batch.labels)

        return self.metrics_of(map_batches(score, split, has_images=False))


class Probe(Recipe):
    """A new classifier on a frozen network's features."""

    def check_start(self, start: Start | None, data: ImageData) -> list[str]:
        if start is None:
            log.warning("Without init_from, the probe scores the features of an untrained network.")
        return []

    def check_foreign_weights(self) -> None:
        raise InputError("needs training. Use bitmill run with init_from.", "recipe")


class LinearProbe(Probe, Supervised):
    """How good are the features of `init_from`? Only a new last layer is trained."""

    name: ClassVar[str] = "linear-probe"
    why_no_low_bit: ClassVar[str | None] = "its network is frozen, so low-bit layers could not be trained"
    optimizer_defaults: ClassVar[dict[str, dict[str, Any]]] = {
        "sgd": {"weight_decay": 0.0},
        "lars": {"lr_batch_size": 256},
    }

    def check_start(self, start: Start | None, data: ImageData) -> list[str]:
        if start and start.is_low_bit:
            problem = (
                f"{start.path} is a low-bit network's, and frozen as a float one it gives other features."
            )
            raise InputError(
                f"{problem} Use logistic-probe, or fine-tune it with its own recipe.", "init_from"
            )
        return super().check_start(start, data)

    def build(self, network: nn.Module, task: Task) -> Learner:
        return FrozenClassifier(network, task, self)
