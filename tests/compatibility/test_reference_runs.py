"""A run that keeps its id keeps its weights."""

import json

import pytest

from bitmill.exchanges.registry import EXCHANGES
from bitmill.recipes.registry import RECIPES
from compatibility.write_reference_runs import CASES, FILE, measure


def test_every_recipe_and_exchange_has_a_case():
    assert CASES.keys() >= RECIPES.components.keys() | EXCHANGES.components.keys()


@pytest.mark.parametrize("name", CASES)
def test_a_run_gives_the_weights_that_it_always_gave(name):
    then, now = json.loads(FILE.read_text())[name], measure(name)
    assert now.pop("projections") == pytest.approx(then.pop("projections"), abs=1e-3)
    assert now == then
