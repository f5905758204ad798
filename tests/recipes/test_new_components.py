"""A new recipe or low-bit method is one class and one registry entry."""

from typing import ClassVar

import torch

import bitmill
from bitmill.recipes.computed import Computation, ComputedRecipe
from bitmill.recipes.low_bit import LowBit, LowBitLayers
from bitmill.recipes.registry import LOW_BITS, RECIPES
from bitmill.recipes.shorthand import shorthand
from bitmill.recipes.supervised import Classifier, Supervised
from support.experiments import TINY, checkpoint, outcome, train


class Halve(Computation):
    @torch.no_grad()
    def step(self, number):
        for parameter in self.learner.parameters():
            parameter /= 2
        return 0.0

    def seconds(self):
        return 7.0


class Halved(ComputedRecipe):
    name: ClassVar[str] = "halved"
    computation: ClassVar[type[Computation]] = Halve

    def build(self, network, task):
        return Classifier(network, task, Supervised())


class ClampedLayers(LowBitLayers):
    def __init__(self, network, limit):
        self.network, self.limit = network, limit

    def after_update(self):
        for parameter in self.network.parameters():
            parameter.data.clamp_(-self.limit, self.limit)
        return {}


class Clamped(LowBit):
    """Weights stay small."""

    name: ClassVar[str] = "clamped"
    limit: float = 1.0

    def convert(self, network, task):
        return ClampedLayers(network, self.limit)


def test_a_recipe_that_trains_nothing(monkeypatch):
    monkeypatch.setitem(RECIPES.components, Halved.name, Halved)
    before = train(epochs=1)
    settings = {"recipe": "halved", "init_from": before["run_dir"]}
    assert bitmill.check(TINY | settings)["estimated_seconds"] == 7
    after = train(**settings)
    halves = {key: each / 2 for key, each in checkpoint(before)["weights"].items()}
    torch.testing.assert_close(checkpoint(after)["weights"], halves, rtol=0, atol=0)
    assert (after["epochs"], after["steps"], after["metrics"]["bytes/up"]) == (1, 1, 0)


def test_a_low_bit_method_in_both_spellings(monkeypatch):
    monkeypatch.setitem(LOW_BITS.components, Clamped.name, Clamped)
    monkeypatch.setitem(RECIPES.components, Clamped.name, shorthand(Supervised, Clamped))
    method = {"name": "clamped", "limit": 0.125}
    summary = train(recipe=method, epochs=1)
    assert max(each.abs().max() for each in checkpoint(summary)["weights"].values()) == 0.125
    assert outcome(train("other", low_bit=method, epochs=1)) == outcome(summary)
