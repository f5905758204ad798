"""Fitting a last layer to a frozen network's features, without training steps."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from bitmill.config.errors import InputError
from bitmill.data import keyed
from bitmill.data.images import ImageData, Split
from bitmill.data.keyed import Indices
from bitmill.data.source import DataSource
from bitmill.labels.embedding import Matrix
from bitmill.lowbit.binary import sign_inputs
from bitmill.lowbit.frozen import convert_to_match, load_frozen_state
from bitmill.recipes.computed import Computation, ComputedRecipe, Features
from bitmill.recipes.linear_probe import FrozenClassifier, LinearProbe, Probe
from bitmill.recipes.recipe import Learner, MapBatches, without_unlabelled
from bitmill.recipes.task import Task

_TIMED_IMAGES = 16


class FittedClassifier(FrozenClassifier):
    """No setting names its low-bit layers: it takes them from its starting weights, or its checkpoint."""

    def __init__(self, network: nn.Module, task: Task, probe: "LogisticProbe") -> None:
        self.probe = probe
        super().__init__(network, task, LinearProbe())
        self.state = nn.Module()
        self.state.register_buffer("takes_signs", torch.zeros(len([*network.modules()]), dtype=torch.bool))

    def _check_head(self, features: Tensor) -> None:
        if isinstance(self.probe, FeaturesAlone):  # Its last layer is not fitted, so anything may follow it.
            return
        super()._check_head(features)
        if self._head.bias is None:
            raise InputError(
                f"needs a bias in its last layer ('{self._head_name}'). Use linear-probe.", "model"
            )

    def load_low_bit_state(self, state: Mapping[str, Tensor]) -> None:
        body = {key: each for key, each in state.items() if not key.startswith(f"{self._head_name}.")}
        signed = load_frozen_state(self.network, body, self.task.example)
        self.state.takes_signs = torch.tensor([each in signed for each in self.network.modules()])
        self._freeze()

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        own = {key.removeprefix("network."): each for key, each in state_dict.items()}
        convert_to_match(self.network, own, self.task.example)
        for module, takes_signs in zip(self.network.modules(), state_dict["state.takes_signs"], strict=True):
            if takes_signs:
                sign_inputs(module)
        self._freeze()
        return super().load_state_dict(state_dict, strict, assign)

    def _freeze(self) -> None:
        self.network.requires_grad_(False)
        self._head.requires_grad_(True)

    def body_state(self) -> dict[str, Tensor]:
        """All that its features depend on."""
        head, state = f"network.{self._head_name}.", self.state_dict()
        return {
            key: each for key, each in state.items() if isinstance(each, Tensor) and not key.startswith(head)
        }

    def prepare(self, map_batches: MapBatches) -> None:
        """Its features come from `use_features`."""

    def use_features(self, split: Split, features: Matrix) -> None:
        self._cache[id(split)] = torch.from_numpy(features)

    @torch.no_grad()
    def set_head(self, weight: Matrix, bias: Matrix) -> None:
        self._head.weight.copy_(torch.from_numpy(weight))
        self._head.bias.copy_(torch.from_numpy(bias))


class _Fit(Computation):
    learner: FittedClassifier

    def step(self, number: int) -> float:
        from bitmill.labels.logistic import fit_logistic  # SciPy is slow to import.

        data, cache, recipe = self.learner.task.data, self.cache, self.learner.probe
        targets = recipe.targets(data.labelled_rows, data.train.labels.numpy(), cache, self.seed)
        layer = fit_logistic(
            cache.features(), *targets, len(data.classes), recipe.penalty, torch.get_num_threads()
        )
        self.learner.set_head(layer.weight, layer.bias)
        return layer.loss

    def before_scoring(self, split: str) -> None:
        self.learner.use_features(getattr(self.learner.task.data, split), self.cache.features(split))

    def seconds(self) -> float:
        """The one pass over the images, which later runs are spared."""
        return self.seconds_per_image(self.learner.features, _TIMED_IMAGES) * len(
            self.learner.task.data.all_images
        )


class LogisticProbe(Probe, ComputedRecipe):
    """In seconds: logistic regression on the cached features of pretrained weights or of `init_from`."""

    name: ClassVar[str] = "logistic-probe"
    computation: ClassVar[type[Computation]] = _Fit
    takes: ClassVar[Literal["frozen layers"]] = "frozen layers"
    why_no_teacher: ClassVar[str | None] = "it is fitted to classes alone, so set teacher=null"
    why_no_low_bit: ClassVar[str | None] = (
        "its network is frozen. To probe a low-bit run, name it as init_from"
    )

    penalty: PositiveFloat = 0.01
    """The L2 penalty: half of this times the squared weights is added to the summed loss."""

    def explain_guessing(self, about_images: str | None) -> tuple[str, str | None]:
        return super().explain_guessing(
            about_images or "Check the labels, or take features from other weights."
        )

    def build(self, network: nn.Module, task: Task) -> Learner:
        return FittedClassifier(network, task, self)

    def targets(self, rows: Indices, labels: Indices, cache: Features, seed: int) -> tuple[Indices, Indices]:
        """From the labelled images: those to which the layer is fitted, and their classes."""
        return rows, labels


class FeaturesAlone(LogisticProbe):
    """No run's recipe: it builds the network by whose features images are chosen."""


class LabelPropagation(LogisticProbe):
    """Logistic regression on cached features, after spreading the labels to similar unlabelled images."""

    name: ClassVar[str] = "label-propagation"

    neighbours: Annotated[int, Field(ge=1, le=100)] = 10
    """How many of its most similar images each image is linked to."""
    iterations: Annotated[int, Field(ge=1, le=10_000)] = 100
    """How many links far a label spreads."""
    fitted_images: PositiveInt = 5000
    """Beside the labelled images, the layer is fitted to at most this many of the others."""

    def doubts(self, source: DataSource, data: ImageData) -> Iterator[str]:
        return without_unlabelled(self.name, data)

    def for_few_labels(self, has_features: bool) -> None:
        return None

    def targets(self, rows: Indices, labels: Indices, cache: Features, seed: int) -> tuple[Indices, Indices]:
        from bitmill.labels.propagation import neighbour_graph, propagate  # SciPy is slow to import.

        graph = neighbour_graph(cache.embedding(), cache.neighbours(self.neighbours))
        classes = propagate(graph, rows, labels, self.iterations)
        others = np.setdiff1d(np.flatnonzero(classes >= 0), rows)
        others = others[keyed.permutation(keyed.derive("fitted", seed), len(others))[: self.fitted_images]]
        fitted = np.sort(np.concatenate([rows, others]))
        return fitted, classes[fitted]
