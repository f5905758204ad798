"""Classification with labels."""

import math
from typing import ClassVar

from torch import Tensor, nn
from torch.nn import functional

from bitmill.data.images import Batch, Split
from bitmill.recipes.recipe import Learner, MapBatches, Recipe, Task
from bitmill.runs.folder import Metrics


class Classifier(Learner):
    def __init__(self, network: nn.Module, task: Task) -> None:
        super().__init__()
        self.network, self.task = network, task

    def inputs(self, batch: Batch, key: int) -> tuple[Tensor, ...]:
        return self.task.data.normalization(self.task.augment(batch, key)), batch.labels

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(self.network(images), labels)

    def evaluate(self, split: Split, map_batches: MapBatches) -> Metrics:
        sums = map_batches(self._batch_sums, split)
        count, loss, top1, top5 = (math.fsum(column) for column in zip(*sums, strict=True))
        metrics = {"top1": 100 * top1 / count, "top5": 100 * top5 / count, "loss": loss / count}
        if len(self.task.data.classes) < 5:
            del metrics["top5"]
        return metrics | {"count": int(count)}

    def _batch_sums(self, batch: Batch) -> tuple[float, ...]:
        logits = self.network(self.task.data.normalization(batch.images)).float()
        loss = functional.cross_entropy(logits, batch.labels, reduction="sum")
        # A stable sort breaks ties, which binary layers do produce, as `argmax` does.
        hits = logits.argsort(dim=1, descending=True, stable=True)[:, :5] == batch.labels[:, None]
        return len(logits), loss.item(), hits[:, 0].sum().item(), hits.sum().item()


class Supervised(Recipe):
    """Cross-entropy on the labels."""

    name: ClassVar[str] = "supervised"
    metric: ClassVar[str] = "val/top1"
    ranking_metrics: ClassVar[tuple[str, ...]] = ("val/top1", "val/top5", "val/loss", "train/loss")

    def build(self, network: nn.Module, task: Task) -> Learner:
        return Classifier(network, task)
