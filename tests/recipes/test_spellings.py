"""A low-bit method is typed under `recipe` or under `low_bit`, and has one form once it is read."""

import pytest

import bitmill
from bitmill.recipes.supervised import Supervised
from support.experiments import TINY, settings_of

METHODS = [{"name": "quantized", "bits": 3}, {"name": "binarized", "activations": "binary"}]


@pytest.mark.parametrize("method", METHODS, ids=str)
def test_both_spellings_are_one_experiment_and_each_is_written_as_it_was_typed(method):
    short = settings_of(TINY | {"recipe": method | {"mixup": 0.2}})
    long = settings_of(TINY | {"recipe": {"mixup": 0.2}, "low_bit": method})
    assert (short.recipe, short.low_bit) == (long.recipe, long.low_bit) and short.recipe == Supervised(
        mixup=0.2
    )
    assert repr(short.identity()) == repr(long.identity())
    for experiment, key, other in (
        (short, "recipe", {"low_bit": None}),
        (long, "low_bit", {"recipe": "supervised"}),
    ):
        typed = {key: method["name"], "recipe.mixup": 0.2} | other
        assert experiment.counted().items() >= typed.items()
        assert experiment.resolved()[key].items() >= method.items() and experiment.low_bit_key == key
        assert settings_of(experiment.resolved()) == experiment


def test_post_training_has_that_form_too():
    experiment = settings_of(TINY | {"recipe": {"name": "post-training", "bits": 6}})
    assert (experiment.low_bit.bits, experiment.counted()["recipe.bits"]) == (6, 6)
    assert settings_of(experiment.resolved(), ["recipe.bits=2"]).low_bit.bits == 2


@pytest.mark.parametrize("key", ["recipe", "low_bit"])
@pytest.mark.parametrize(
    "method",
    [
        {"name": "binarized", "keep_float": ["nothing"]},
        {"name": "binarized", "order": []},
        {"name": "quantized", "layer_bits": {"nothing": 2}},
        {"name": "quantized", "max_bytes": 10},
    ],
    ids=str,
)
def test_an_error_names_the_key_and_the_place_that_were_typed(key, method):
    setting = list(method)[1]
    with pytest.raises(bitmill.InputError) as caught:
        bitmill.check(TINY | {key: method["name"]}, {f"{key}.{setting}": method[setting]})
    assert (caught.value.key, str(caught.value.origin)) == (f"{key}.{setting}", f"override '{key}.{setting}'")
