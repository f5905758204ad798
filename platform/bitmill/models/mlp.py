"""Fully connected networks."""

import math
from itertools import pairwise
from typing import ClassVar

from torch import nn

from bitmill.models.model import ImageShape, Model, named_sequence


def normalized_layers(*widths: int) -> nn.Sequential:
    """Linear layers, each with batch-norm, and all but the last with a ReLU.

    The last batch-norm brings the logits of a binary layer back to a useful scale.
    """
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


class Fcn(Model):
    """One hidden layer of 256, without batch-norm, as in the HSQ paper."""

    name: ClassVar[str] = "fcn"
    channels_last: ClassVar[bool] = False

    def build(self, image_shape: ImageShape, classes: int) -> nn.Module:
        features = nn.Sequential(nn.Linear(math.prod(image_shape), 256), nn.ReLU())
        return named_sequence(
            flatten=nn.Flatten(), features=features, classifier=nn.Sequential(nn.Linear(256, classes))
        )


class Mlp200200(Model):
    """Two hidden layers of 200, without batch-norm: the FedAvg paper's 2NN."""

    name: ClassVar[str] = "mlp-200-200"
    channels_last: ClassVar[bool] = False

    def build(self, image_shape: ImageShape, classes: int) -> nn.Module:
        features = nn.Sequential(
            nn.Linear(math.prod(image_shape), 200), nn.ReLU(), nn.Linear(200, 200), nn.ReLU()
        )
        return named_sequence(flatten=nn.Flatten(), features=features, classifier=nn.Linear(200, classes))


class Mlp300100(Model):
    """Hidden layers of 300 and 100, with batch-norm after every layer."""

    name: ClassVar[str] = "mlp-300-100"
    channels_last: ClassVar[bool] = False
    hidden: ClassVar[tuple[int, ...]] = (300, 100)
    layer_positions: ClassVar[tuple[int, ...] | None] = (2, 5, 9)

    def build(self, image_shape: ImageShape, classes: int) -> nn.Module:
        features = normalized_layers(math.prod(image_shape), *self.hidden).append(nn.ReLU())
        classifier = normalized_layers(self.hidden[-1], classes)
        return named_sequence(flatten=nn.Flatten(), features=features, classifier=classifier)


Mlp784784 = Mlp300100.variant(
    "mlp-784-784", "Two hidden layers of 784, with batch-norm after every layer.", hidden=(784, 784)
)
