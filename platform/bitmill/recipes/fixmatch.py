"""FixMatch (Sohn et al., arXiv 2001.07685), with FreeMatch's thresholds (Wang et al., arXiv 2205.07246).

Unlike in the papers, a step's unlabelled images are drawn with replacement, a strong view starts from the
crop of the weak one, and FreeMatch's fairness loss is left out.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Annotated, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional

from bitmill.config.errors import InputError
from bitmill.data import keyed
from bitmill.data.augmentation.crops import mirror_in_place
from bitmill.data.images import Batch, ImageData, Split
from bitmill.data.keyed import Indices
from bitmill.data.source import DataSource
from bitmill.recipes.recipe import MEAN_UNIT, TALLY, Learner, without_unlabelled
from bitmill.recipes.supervised import Classifier, Supervised
from bitmill.recipes.task import Task
from bitmill.runs.folder import Metrics

_COLLAPSED = 0.6
_TOO_FEW_KEPT = 0.01


def require_pixels(data: ImageData) -> None:
    if data.train.is_prepared:
        raise InputError("gives floats, which are used as they are. Strong views need uint8.", "data")


def effective_classes(counts: Iterable[float]) -> float:
    """The number of equally common classes that would have the same entropy."""
    present = [count for count in counts if count]
    total = sum(present)
    return math.exp(-math.fsum(count / total * math.log(count / total) for count in present))


class AdaptiveThresholds(nn.Module):
    """Running means of the confidence and of each class's probability.

    They are buffers, so they are saved, and averaged over the users as batch-norm statistics are.
    """

    confidence: Tensor
    shares: Tensor

    def __init__(self, classes: int, momentum: float) -> None:
        super().__init__()
        self.momentum = momentum
        self.register_buffer("confidence", torch.tensor(1 / classes))
        self.register_buffer("shares", torch.full((classes,), 1 / classes))

    def forward(self, probabilities: Tensor) -> Tensor:
        """Each class's threshold, after taking in this batch."""
        self.confidence.lerp_(probabilities.amax(1).mean(), 1 - self.momentum)
        self.shares.lerp_(probabilities.mean(0), 1 - self.momentum)
        return self.confidence * self.shares / self.shares.max()


class PseudoLabelClassifier(Classifier):
    """Each labelled image brings its own unlabelled ones, so any exchange can share out a batch."""

    recipe: "FixMatch"

    def __init__(self, network: nn.Module, task: Task, recipe: "FixMatch") -> None:
        super().__init__(network, task, recipe)
        data = task.data
        self.state = (
            AdaptiveThresholds(len(data.classes), recipe.threshold_momentum) if recipe.adapts else None
        )
        self._guesses: list[tuple[Tensor, Tensor]] = []
        self.divide_images([np.arange(len(data.train))], [np.arange(len(data.all_images))])

    @property
    def training_split(self) -> Split:
        return self.task.data.all_images

    def divide_images(self, labelled: list[Indices], everything: list[Indices]) -> None:
        sizes, self._pool = np.array([len(each) for each in everything]), np.concatenate(everything)
        # For each labelled image, where its user's images lie in `_pool`.
        self._starts, self._sizes = np.zeros((2, len(self.task.data.train)), np.int64)
        for rows, end, size in zip(labelled, np.cumsum(sizes), sizes, strict=True):
            self._starts[rows], self._sizes[rows] = end - size, size

    def draw(self, samples: Indices, key: int) -> Indices:
        data, ratio = self.task.data, self.recipe.unlabelled_ratio
        laps, rows = np.divmod(samples, len(data.train))
        draws = keyed.uniform(keyed.derive(key, "unlabelled"), samples, ratio)
        unlabelled = self._pool[self._starts[rows] + (draws * self._sizes[rows]).astype(np.int64)]
        own_laps = samples * ratio + np.arange(ratio)[:, None]  # So that each draw has views of its own.
        size = len(data.all_images)
        return np.concatenate(
            [laps * size + data.labelled_rows[rows], (own_laps * size + unlabelled).T.ravel()]
        )

    def inputs(self, batch: Batch, key: int) -> tuple[Tensor, ...]:
        augment, count = self.task.augment, len(batch.samples) // (1 + self.recipe.unlabelled_ratio)
        labelled = replace(
            batch, views=(batch.images[:count],), labels=batch.labels[:count], samples=batch.samples[:count]
        )
        weak, samples, strong_key = batch.images[count:], batch.samples[count:], keyed.derive(key, "strong")
        strong = augment.strong_views(weak, samples, strong_key)
        if augment.flip:
            mirror_in_place(strong, keyed.uniform(keyed.derive(strong_key, "flip"), samples, 1)[0] < 0.5)
        views = (self.task.data.normalization(each).unflatten(0, (count, -1)) for each in (weak, strong))
        return *super().inputs(labelled, key), *views

    def views(self, inputs: tuple[Tensor, ...]) -> Tensor:
        """The weak and the strong view of each sample's first unlabelled image."""
        return torch.stack([each[:, 0] for each in inputs[2:]], 1)

    def forward(self, images: Tensor, targets: Tensor, weak: Tensor, strong: Tensor) -> Tensor:  # type: ignore[override]
        parts = images, strong.flatten(0, 1), weak.flatten(0, 1)
        together = torch.cat(parts)  # In one pass, so that they share batch-norm's statistics.
        logits = self.checked_logits(together)
        labelled, of_strong, of_weak = logits.split([len(each) for each in parts])
        probabilities = of_weak.detach().softmax(1)
        confidence, guesses = probabilities.max(1)
        threshold = self.state(probabilities)[guesses] if self.state else self.recipe.threshold
        is_kept = confidence >= threshold
        self._guesses.append((guesses, is_kept))
        unlabelled_loss = (functional.cross_entropy(of_strong, guesses, reduction="none") * is_kept).mean()
        loss = self.labelled_loss(labelled, targets) + self.recipe.unlabelled_weight * unlabelled_loss
        return self.teacher.loss(loss, together, logits) if self.teacher else loss

    def take_counts(self) -> dict[str, int]:
        noted, self._guesses = self._guesses, []
        guesses, is_kept = map(torch.cat, zip(*noted, strict=True))
        by_class = {f"{TALLY}{label}": count for label, count in enumerate(guesses.bincount().tolist())}
        kept = {"sum:kept_share": int(is_kept.sum()) * MEAN_UNIT, "images:kept_share": len(is_kept)}
        return super().take_counts() | by_class | kept

    def epoch_metrics(self, sums: Mapping[str, float]) -> Metrics:
        if not (counts := [each for name, each in sums.items() if name.startswith(TALLY)]):
            return {}
        return {
            "train/predicted_classes": effective_classes(counts),
            "train/labelled_classes": effective_classes(np.bincount(self.task.data.train.labels).tolist()),
            "train/commonest_share": max(counts) / sum(counts),
        }


class FixMatch(Supervised):
    """Few labels: confident answers on weak views of unlabelled images are learned on strong views."""

    name: ClassVar[str] = "fixmatch"
    draws_unlabelled: ClassVar[bool] = True

    unlabelled_ratio: Annotated[int, Field(ge=1, le=100)] = 3
    """A step has this many unlabelled images for each of its `batch_size` labelled ones."""
    unlabelled_weight: NonNegativeFloat = 1.0
    """The weight of the unlabelled images' loss: a mean over all of them, kept or not."""
    threshold: Annotated[float, Field(ge=0, le=1)] | Literal["adaptive"] = 0.95
    """The confidence from which an answer is learned. `adaptive` follows the model's own, class by class."""
    threshold_momentum: Annotated[float, Field(ge=0, lt=1)] = 0.999
    """The decay of the running means that `threshold: adaptive` follows."""

    @property
    def adapts(self) -> bool:
        return self.threshold == "adaptive"

    def idle_keys(self) -> dict[str, object]:
        return {"threshold_momentum": not self.adapts}

    def epoch_images(self, data: ImageData) -> int:
        return len(data.all_images) // self.unlabelled_ratio

    def doubts(self, source: DataSource, data: ImageData) -> Iterator[str]:
        return without_unlabelled(self.name, data)

    def for_few_labels(self, has_features: bool) -> None:
        return None

    def build(self, network: nn.Module, task: Task) -> Learner:
        require_pixels(task.data)
        return PseudoLabelClassifier(network, task, self)

    def warnings(self, metrics: Metrics) -> list[str]:
        if (predicted := metrics.get("train/predicted_classes")) is None:
            return []
        if predicted <= _COLLAPSED * (labelled := metrics["train/labelled_classes"]):
            return [
                f"Its answers on the unlabelled images have collapsed onto about {predicted:.1f} classes, "
                f"where the labels have {labelled:.1f}. Unless the images are that uneven, try more labels, "
                "a fixed and higher recipe.threshold, or a lower data.augment.strong_views.strength."
            ]
        if metrics["train/kept_share"] < _TOO_FEW_KEPT:
            return [
                "Hardly any unlabelled image passes the threshold, so it learns from its labels alone. "
                "Train for longer, or set recipe.threshold=adaptive."
            ]
        return []
