"""SimSiam (Chen and He, arXiv 2011.10566): features learned without labels."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal, Self, cast

import torch
from pydantic import Field, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn
from torch.nn import functional

from bitmill.config.errors import InputError
from bitmill.data.augmentation.views import Views
from bitmill.data.images import Batch, ImageData, Sampling, Split
from bitmill.data.keyed import Indices
from bitmill.data.source import DataSource
from bitmill.models.backbone import remove_classifier, silence_residual_blocks
from bitmill.recipes.feature_scores import collapse_warnings, effective_rank, knn_predict, output_spread
from bitmill.recipes.recipe import Learner, MapBatches, Recipe
from bitmill.recipes.scoring_data import LABELLED_SOURCES, load_for_pretraining
from bitmill.recipes.task import Task
from bitmill.runs.folder import Metrics
from bitmill.runs.image_record import ImageRecord

_LARGEST_PIXEL_SIDE = 32

log = logging.getLogger(__name__)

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
        blur_size = self.task.data.train.blur_size
        return tuple(map(self.task.data.normalization, self.recipe.views(batch, key, blur_size)))

    def forward(self, view1: Tensor, view2: Tensor) -> Tensor:
        z1, z2 = (self.projector(self.network(view)) for view in (view1, view2))
        return simsiam_loss(*(each.float() for each in (self.predictor(z1), self.predictor(z2), z1, z2)))

    def fixed_rate_parameters(self) -> list[nn.Parameter]:
        return list(self.predictor.parameters()) if self.recipe.fixed_predictor_lr else []

    def load_heads(self, heads: Mapping[str, Tensor]) -> None:
        own = {key: each for key, each in self.state_dict().items() if not key.startswith("network.")}
        if {key: each.shape for key, each in own.items()} == {key: each.shape for key, each in heads.items()}:
            self.load_state_dict(heads, strict=False)
        else:
            log.warning("The starting weights' projector and predictor have other sizes, so both start anew.")

    def evaluate(self, split: Split, map_batches: MapBatches) -> Metrics:
        is_right = self._knn(self._features, map_batches) if self.task.data.bank else None

        def score(batch: Batch) -> tuple[Tensor, Tensor]:
            features = self._features(batch)
            return is_right(features, batch) if is_right else torch.zeros(0), self.projector(features).cpu()

        hits, projections = zip(*map_batches(score, split), strict=True)
        outputs, correct = torch.cat(projections), torch.cat(hits).numpy()
        self.correct = correct if is_right else None
        return ({"knn_top1": 100 * int(correct.sum()) / len(outputs)} if is_right else {}) | {
            "spread": output_spread(outputs),
            "effective_rank": effective_rank(outputs),
            "count": len(outputs),
        }

    def baselines(self, split: Split, map_batches: MapBatches) -> Metrics:
        def accuracy(features: Callable[[Batch], Tensor]) -> float:
            is_right = self._knn(features, map_batches)
            hits = map_batches(lambda batch: int(is_right(features(batch), batch).sum()), split)
            return 100 * sum(hits) / len(split)

        if not self.task.data.bank:
            return {}
        return {
            "knn_top1_untrained": accuracy(self._features),
            "knn_top1_pixels": accuracy(self._pixels),
        }

    def _knn(
        self, features: Callable[[Batch], Tensor], map_batches: MapBatches
    ) -> Callable[[Tensor, Batch], Tensor]:
        """Fills the bank. Returns what tells which of a batch's features get the right answer."""
        split, device = self.task.data.bank or self.task.data.train, next(self.parameters()).device
        rows = map_batches(lambda batch: functional.normalize(features(batch)).cpu(), split)
        bank, labels = torch.cat(rows).to(device), split.labels.to(device)

        def is_right(queries: Tensor, batch: Batch) -> Tensor:
            k, temperature = self.recipe.knn_k, self.recipe.knn_temperature
            predicted = knn_predict(functional.normalize(queries), bank, labels, k, temperature)
            return (predicted == batch.labels).cpu()

        return is_right

    def _features(self, batch: Batch) -> Tensor:
        return self.network(self.task.data.normalization(batch.images)).float()

    def _pixels(self, batch: Batch) -> Tensor:
        """As the model gets them, but averaged down so that a bank of photos fits in memory."""
        size = [min(side, _LARGEST_PIXEL_SIDE) for side in batch.images.shape[2:]]
        pixels = self.task.data.normalization(batch.images)
        return functional.adaptive_avg_pool2d(pixels, (size[0], size[1])).flatten(1).float()


class SimSiam(Recipe):
    """No labels: two views of an image learn to predict each other. Scored by kNN accuracy."""

    name: ClassVar[str] = "simsiam"
    metric: ClassVar[str] = "val/knn_top1"
    # Never the loss: a collapsed encoder has the best one.
    ranking_metrics: ClassVar[tuple[str, ...]] = ("val/knn_top1", "val/spread", "val/effective_rank")
    output: ClassVar[Literal["features"]] = "features"
    why_no_teacher: ClassVar[str | None] = "it has no logits to compare with a teacher's"
    syncs_batch_norm: ClassVar[bool] = True
    optimizer_defaults: ClassVar[dict[str, dict[str, Any]]] = {
        "sgd": {"lr": 0.05, "lr_batch_size": 256, "no_decay": ()}
    }

    dim: Annotated[int, Field(ge=4, le=65536)] = 2048
    """The width of the projector's output."""
    projector_dim: Width | None = None
    """The width of the projector's hidden layers. The default is that of the model's features."""
    predictor_dim: Width | None = None
    """The width of the predictor's hidden layer. The default is a quarter of `dim`."""
    projector_layers: Annotated[int, Field(ge=1, le=16)] = 3
    """The number of linear layers in the projector. The paper has 2 for CIFAR-10."""
    fixed_predictor_lr: bool = True
    """Keep the predictor at the optimizer's rate, whatever the schedule."""
    zero_init_residual: bool = True
    """In a ResNet, each block's last batch-norm scale starts at 0."""
    views: Views = Views()
    """How the two random views of each image are made."""
    knn_data: Annotated[DataSource | None, LABELLED_SOURCES] = None
    """Labelled images to score on, in place of the training data's own. Their copies are not trained on."""
    knn_bank_size: PositiveInt = 50_000
    """The most training images that are searched for neighbours."""
    knn_k: PositiveInt = 200
    """How many of an image's nearest neighbours vote on its class."""
    knn_temperature: PositiveFloat = 0.1
    """Each neighbour's vote has the weight exp(similarity / this)."""

    @model_validator(mode="after")
    def _ignores_nothing(self) -> Self:
        """The images of `knn_data` are framed and normalised as the training images are."""
        if (labelled := self.knn_data) is None:
            return self
        for key in ("image_size", "channels", "mean", "std", "augment"):
            if key in type(labelled).model_fields and getattr(labelled, key) != labelled.default_of(key):
                raise InputError("follows the training data, and cannot be set.", f"knn_data.{key}")
        if labelled.label_budget:
            problem = "belongs under data, where it also limits these labels."
            raise InputError(problem, "knn_data.label_budget")
        return self

    def as_read(self, source: DataSource) -> DataSource:
        return source.allowing_no_labels()

    def scored_source(self, source: DataSource) -> DataSource:
        return self.knn_data or source

    def keep_labels(self, data: ImageData, choose: Callable[[Split], Indices]) -> ImageData:
        """Only the kNN score reads any."""
        labelled = data.bank or data.train
        return replace(data, bank=labelled.subset(choose(labelled)))

    def check_source(self, source: DataSource) -> None:
        if source.label_budget and source.label_choice == "typical":
            problem = f"cannot be typical under {self.name}, which has yet to learn its features."
            raise InputError(f"{problem} Use balanced or uniform.", "data.label_choice")
        if source.augment != source.default_of("augment"):
            raise InputError(f"has no effect on {self.name}. See recipe.views.", "data.augment")

    def output_count(self, data: ImageData) -> int:
        """A layer that is taken off anyway need not be as wide as 100,000 classes."""
        return min(len(data.classes) or 10, 1000)

    def label_counts(self, data: ImageData, inherited: list[int]) -> Metrics:
        return super().label_counts(data, inherited) | {"labels/training": 0}

    def load_data(self, source: DataSource, seen: ImageRecord) -> ImageData:
        return load_for_pretraining(source, self.knn_data, self.knn_bank_size, seen)

    def data_settings(self) -> object:
        return self.knn_data and self.knn_data.resolved(), self.knn_bank_size

    def initialize(self, network: nn.Module) -> None:
        if self.zero_init_residual:
            silence_residual_blocks(network)

    def build(self, network: nn.Module, task: Task) -> Learner:
        return Siamese(network, remove_classifier(network, task.example), task, self)

    def baselines(self, untrained: Callable[[], Learner], split: Split, map_batches: MapBatches) -> Metrics:
        return cast(Siamese, untrained()).baselines(split, map_batches)

    def warnings(self, metrics: Metrics) -> list[str]:
        rivals = {"untrained": "the untrained encoder", "pixels": "raw pixels"}
        unbeaten = [
            f"{rival} ({metrics[key]:.2f})"
            for ending, rival in rivals.items()
            if (key := f"test/knn_top1_{ending}") in metrics and metrics[key] >= metrics["test/knn_top1"]
        ]
        no_gain = [f"The learned features score no better than {' or '.join(unbeaten)}."] if unbeaten else []
        return collapse_warnings(metrics) + no_gain
