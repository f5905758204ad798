"""SimSiam (Chen and He, arXiv 2011.10566): features learned without labels."""

from itertools import pairwise
from typing import Annotated, ClassVar

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from bitmill.data.augment import Views
from bitmill.data.images import Batch, Sampling, Split
from bitmill.models.backbone import remove_classifier
from bitmill.recipes.knn import knn_predict, output_spread
from bitmill.recipes.recipe import Learner, MapBatches, Recipe, Task
from bitmill.runs.folder import Metrics

Width = Annotated[int, Field(ge=1, le=65536)]


def simsiam_loss(p1: Tensor, p2: Tensor, z1: Tensor, z2: Tensor) -> Tensor:
    """Each view's prediction p against the other's projection z, which gets no gradient as a target."""
    similarity = functional.cosine_similarity(p1, z2.detach()) + functional.cosine_similarity(p2, z1.detach())
    return -similarity.mean() / 2


def _hidden_layer(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.ReLU()]


class Siamese(Learner):
    def __init__(self, network: nn.Module, width: int, task: Task, recipe: "SimSiam") -> None:
        super().__init__(network, task)
        self.recipe = recipe
        widths = [width] + [recipe.projector_dim or width] * (recipe.projector_layers - 1)
        hidden = [module for sizes in pairwise(widths) for module in _hidden_layer(*sizes)]
        self.projector = nn.Sequential(
            *hidden, nn.Linear(widths[-1], recipe.dim, bias=False), nn.BatchNorm1d(recipe.dim, affine=False)
        )
        bottleneck = recipe.predictor_dim or recipe.dim // 4
        self.predictor = nn.Sequential(
            *_hidden_layer(recipe.dim, bottleneck), nn.Linear(bottleneck, recipe.dim)
        )

    def sampling(self, key: int) -> Sampling:
        return self.recipe.views.sampling(key)

    def inputs(self, batch: Batch, key: int) -> tuple[Tensor, ...]:
        return tuple(map(self.task.data.normalization, self.recipe.views(batch, key)))

    def forward(self, view1: Tensor, view2: Tensor) -> Tensor:
        z1, z2 = (self.projector(self.network(view)) for view in (view1, view2))
        return simsiam_loss(*(each.float() for each in (self.predictor(z1), self.predictor(z2), z1, z2)))

    def fixed_rate_parameters(self) -> list[nn.Parameter]:
        return list(self.predictor.parameters()) if self.recipe.fixed_predictor_lr else []

    def evaluate(self, split: Split, map_batches: MapBatches) -> Metrics:
        train, device = self.task.data.train, next(self.parameters()).device
        rows = map_batches(lambda batch: functional.normalize(self._features(batch)).cpu(), train)
        bank, bank_labels = torch.cat(rows).to(device), train.labels.to(device)

        def score(batch: Batch) -> tuple[int, Tensor]:
            features = self._features(batch)
            k, temperature = self.recipe.knn_k, self.recipe.knn_temperature
            predicted = knn_predict(functional.normalize(features), bank, bank_labels, k, temperature)
            return int((predicted == batch.labels).sum()), self.projector(features).cpu()

        hits, projections = zip(*map_batches(score, split), strict=True)
        outputs = torch.cat(projections)
        count = len(outputs)
        return {"knn_top1": 100 * sum(hits) / count, "spread": output_spread(outputs), "count": count}

    def _features(self, batch: Batch) -> Tensor:
        return self.network(self.task.data.normalization(batch.images)).float()


class SimSiam(Recipe):
    """No labels: two views of an image learn to predict each other. Scored by kNN accuracy."""

    name: ClassVar[str] = "simsiam"
    metric: ClassVar[str] = "val/knn_top1"
    # Never the loss: a collapsed encoder has the best one.
    ranking_metrics: ClassVar[tuple[str, ...]] = ("val/knn_top1", "val/spread")
    uses_augment: ClassVar[bool] = False

    dim: Annotated[int, Field(ge=4, le=65536)] = 2048
    """The width of the projector's output."""
    projector_dim: Width | None = None
    """The width of the projector's hidden layers. The default is that of the model's features."""
    predictor_dim: Width | None = None
    """The width of the predictor's hidden layer. The default is a quarter of `dim`."""
    projector_layers: Annotated[int, Field(ge=1, le=16)] = 3
    fixed_predictor_lr: bool = True
    """Keep the predictor at the optimizer's rate, whatever the schedule."""
    views: Views = Views()
    knn_k: PositiveInt = 200
    """How many training images vote on each scored image."""
    knn_temperature: PositiveFloat = 0.1

    def build(self, network: nn.Module, task: Task) -> Learner:
        return Siamese(network, remove_classifier(network, task.example), task, self)
