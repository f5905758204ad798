"""Layer-by-layer weight binarization (Lan, arXiv 2111.07046)."""

import logging
from typing import Any, ClassVar, Literal

from pydantic import PositiveInt
from torch import nn

from bitmill.config.errors import InputError
from bitmill.lowbit.binary import BinaryWeight, make_binarizable
from bitmill.recipes.recipe import Learner, Task
from bitmill.recipes.supervised import Classifier, Supervised
from bitmill.runs.folder import Metrics

log = logging.getLogger(__name__)


class BinarizedClassifier(Classifier):
    def __init__(
        self, network: nn.Module, task: Task, recipe: "Binarized", layers: dict[str, BinaryWeight]
    ) -> None:
        super().__init__(network, task, recipe)
        self.layers = layers
        self.first_binary_epoch = {name: place * recipe.epochs_per_layer for place, name in enumerate(layers)}
        latent = {layer.latent_weight for layer in layers.values()}
        self.float_weights = [
            name for name, each in network.named_parameters() if each.ndim > 1 and each not in latent
        ]
        if self.float_weights:
            log.warning(
                "These weights belong to no convolution or linear layer, and stay float: %s",
                ", ".join(self.float_weights),
            )

    def binary_layers(self) -> list[str]:
        return [name for name, layer in self.layers.items() if layer.binary]

    def start_epoch(self, epoch: int) -> None:
        for name, layer in self.layers.items():
            layer.binary = epoch >= self.first_binary_epoch[name]

    def may_be_best(self) -> bool:
        return len(self.binary_layers()) == len(self.layers)

    def epoch_metrics(self) -> Metrics:
        return {"binary/layers": len(self.binary_layers())}

    def description(self) -> dict[str, Any]:
        return {"binary_layers": self.binary_layers(), "float_weights": self.float_weights}

    def timeline(self) -> list[str]:
        return [f"epoch {epoch + 1}: {name} turns binary" for name, epoch in self.first_binary_epoch.items()]


class Binarized(Supervised):
    """Weights become +1 or -1, one layer after another."""

    name: ClassVar[str] = "binarized"

    epochs_per_layer: PositiveInt = 1
    """One layer is binary from the start, and another joins after each stretch of this many epochs."""
    order: Literal["forward", "reverse"] = "forward"
    """`forward` is the order in which the model defines its layers."""

    def build(self, network: nn.Module, task: Task) -> Learner:
        try:
            layers = make_binarizable(network)
        except ValueError as error:
            raise InputError(f"{error}.", "model") from None
        if not layers:
            raise InputError("has no convolution or linear layer to binarize.", "model")
        needed = (len(layers) - 1) * self.epochs_per_layer + 1
        if task.epochs < needed:
            raise InputError(
                f"{task.epochs} is too few to binarize {len(layers)} layers with recipe.epochs_per_layer at "
                f"{self.epochs_per_layer}. That needs at least {needed} epochs.",
                "epochs",
            )
        ordered = layers if self.order == "forward" else dict(reversed(layers.items()))
        return BinarizedClassifier(network, task, self, ordered)
