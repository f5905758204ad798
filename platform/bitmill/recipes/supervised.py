"""Classification with labels."""

import math
import random
import statistics
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from bitmill.config.errors import InputError
from bitmill.data import keyed
from bitmill.data.images import Batch, Sampling, Split, to_device
from bitmill.models.forward import outputs_of
from bitmill.recipes.recipe import Learner, MapBatches, Predictions, Recipe
from bitmill.recipes.task import Task
from bitmill.runs.folder import Metrics


def count_hits(logits: Tensor, labels: Tensor) -> tuple[int, int]:
    """Top-1 and top-5. Of equal logits, which binary layers do produce, the first counts as larger."""
    own = logits.gather(1, labels[:, None])
    is_earlier = torch.arange(logits.shape[1], device=logits.device) < labels[:, None]
    ranks = torch.where(is_earlier, logits >= own, logits > own).sum(1)
    return int((ranks < 1).sum()), int((ranks < 5).sum())


class BatchScore(NamedTuple):
    images: int
    loss: float
    """Summed over them."""
    top5: int
    answers: Tensor
    """(2, images): each one's class, and the predicted one."""
    probabilities: Tensor
    """Of each predicted class."""


def score_batch(logits: Tensor, labels: Tensor) -> BatchScore:
    logits = logits.float()
    loss = functional.cross_entropy(logits, labels, reduction="sum").item()
    answers, probabilities = torch.stack([labels, logits.argmax(1)]), logits.softmax(1).amax(1)
    return BatchScore(len(logits), loss, count_hits(logits, labels)[1], answers.cpu(), probabilities.cpu())


def mix(images: Tensor, labels: Tensor, classes: int, alpha: float, key: int) -> tuple[Tensor, Tensor]:
    """Mixup: one weight from Beta(alpha, alpha) and one pairing for the shard. Targets become shares."""
    weight = random.Random(key).betavariate(alpha, alpha)
    partners = to_device(torch.from_numpy(keyed.permutation(key, len(labels))), images.device)
    targets = functional.one_hot(labels, classes).float()
    return torch.lerp(images[partners], images, weight), torch.lerp(targets[partners], targets, weight)


class Classifier(Learner):
    def __init__(self, network: nn.Module, task: Task, recipe: "Supervised") -> None:
        super().__init__(network, task)
        self.recipe = recipe
        self._answers: list[tuple[Tensor, Tensor]] = []
        self.answers = np.zeros((2, 0), np.int64)
        """Of the last evaluation: each image's class, and the predicted one."""

    def sampling(self, key: int) -> Sampling:
        return self.task.augment.sampling(key)

    def inputs(self, batch: Batch, key: int) -> tuple[Tensor, ...]:
        images = self.task.data.normalization(self.task.augment.strengthened(batch, key))
        if not self.recipe.mixup:
            return images, batch.labels
        shard_key = keyed.derive(key, "mixup", batch.samples[0])
        return mix(images, batch.labels, len(self.task.data.classes), self.recipe.mixup, shard_key)

    def training_logits(self, inputs: Tensor) -> Tensor:
        return self.network(inputs)

    def checked_logits(self, images: Tensor) -> Tensor:
        if not isinstance(logits := self.training_logits(images), Tensor):
            problem = f"returns a {type(logits).__name__} in training mode, and must return the logits alone."
            raise InputError(
                f"{problem} Turn its auxiliary outputs off, or use them in a recipe plug-in.", "model"
            )
        return logits.float()

    def labelled_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        # Hits are counted later, for many steps at once. A mixed image counts as its larger part.
        self._answers.append((logits.detach(), targets if targets.ndim == 1 else targets.argmax(1)))
        return functional.cross_entropy(logits, targets, label_smoothing=self.recipe.label_smoothing)

    def forward(self, images: Tensor, targets: Tensor) -> Tensor:
        logits = self.checked_logits(images)
        loss = self.labelled_loss(logits, targets)
        return self.teacher.loss(loss, images, logits) if self.teacher else loss

    def take_counts(self) -> dict[str, int]:
        answers, self._answers = self._answers, []
        top1, top5 = count_hits(*map(torch.cat, zip(*answers, strict=True)))
        return {"top1": top1} | ({"top5": top5} if len(self.task.data.classes) >= 5 else {})

    def evaluate(self, split: Split, map_batches: MapBatches) -> Metrics:
        def score(batch: Batch) -> BatchScore:
            return score_batch(
                outputs_of(self.network, self.task.data.normalization(batch.images)), batch.labels
            )

        return self.metrics_of(map_batches(score, split))

    def metrics_of(self, batches: list[BatchScore]) -> Metrics:
        self.answers = labels, predicted = torch.cat([each.answers for each in batches], 1).numpy()
        probabilities = torch.cat([each.probabilities for each in batches]).numpy()
        self.predictions = Predictions(labels, predicted, probabilities)
        count, sizes, self.correct = len(labels), np.bincount(labels), labels == predicted
        hits = np.bincount(labels[self.correct], minlength=len(sizes))
        metrics = {"top1": 100 * int(hits.sum()) / count}
        if len(self.task.data.classes) >= 5:
            metrics["top5"] = 100 * sum(each.top5 for each in batches) / count
        return metrics | {
            "balanced_top1": 100 * statistics.fmean(hits[sizes > 0] / sizes[sizes > 0]),
            "loss": math.fsum(each.loss for each in batches) / count,
            "count": count,
        }


class Supervised(Recipe):
    """Cross-entropy on the labels."""

    name: ClassVar[str] = "supervised"

    label_smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of each label's weight that is spread evenly over all classes."""
    mixup: Annotated[float, Field(ge=0, le=1000)] = 0.0
    """The alpha of the Beta distribution that weighs the two images."""

    def for_few_labels(self, has_features: bool) -> str | None:
        return super().for_few_labels(has_features) or "fixmatch"

    def build(self, network: nn.Module, task: Task) -> Learner:
        return Classifier(network, task, self)
