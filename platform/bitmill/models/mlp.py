"""Fully connected networks."""

import math
from collections import OrderedDict
from itertools import pairwise
from typing import ClassVar

from torch import nn

from bitmill.models.model import ImageShape, Model


def _network(features: list[nn.Module], classifier: list[nn.Module]) -> nn.Module:
    parts: OrderedDict[str, nn.Module] = OrderedDict(
        flatten=nn.Flatten(), features=nn.Sequential(*features), classifier=nn.Sequential(*classifier)
    )
    return nn.Sequential(parts)


class Fcn(Model):
    """One hidden layer of 256, without batch-norm, as in the HSQ paper."""

    name: ClassVar[str] = "fcn"

    def build(self, image_shape: ImageShape, classes: int) -> nn.Module:
        return _network([nn.Linear(math.prod(image_shape), 256), nn.ReLU()], [nn.Linear(256, classes)])


class Mlp300100(Model):
    """Hidden layers of 300 and 100, with batch-norm after every layer."""

    name: ClassVar[str] = "mlp-300-100"

    def build(self, image_shape: ImageShape, classes: int) -> nn.Module:
        features: list[nn.Module] = []
        for inputs, outputs in pairwise((math.prod(image_shape), 300, 100)):
            features += [nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs), nn.ReLU()]
        # The last batch-norm brings the logits of a binary layer back to a useful scale.
        return _network(features, [nn.Linear(100, classes), nn.BatchNorm1d(classes)])
