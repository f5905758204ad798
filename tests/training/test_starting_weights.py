import argparse
import logging
import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import bitmill
from bitmill.models.cnn import Cnn
from support.experiments import TINY, checkpoint, train, write
from support.photos import write_photo_set

FROZEN = {"model": "cnn", "optimizer": {"lr": 1e-30}, "epochs": 1}


def foreign(classes=10):
    return {
        key: torch.rand(value.shape).to(value.dtype)
        for key, value in Cnn().build((1, 8, 8), classes).state_dict().items()
    }


def under(prefix, weights):
    return {prefix + key: value for key, value in weights.items()}


def loaded_keys(summary, weights):
    kept = checkpoint(summary)["weights"]
    keys = [key for key in weights if key.endswith("weight")]
    return {key: kept[f"network.{key}"].equal(weights[key]) for key in keys if f"network.{key}" in kept}


@pytest.mark.parametrize(
    "layout",
    [
        lambda weights: weights,
        lambda weights: {"epoch": 3, "state_dict": under("module.", weights), "best_prec1": np.float64(7)},
        lambda weights: {"state_dict": foreign(), "state_dict_ema": under("model.module.", weights)},
        lambda weights: {"net": under("_orig_mod.", weights), "args": argparse.Namespace(lr=0.1)},
        lambda weights: {key.replace("features.", "features.module."): each for key, each in weights.items()},
        lambda weights: {
            "state_dict": under("module.encoder.", weights) | {"module.predictor.0": torch.ones(1)}
        },
        "safetensors",
    ],
)
def test_other_programs_layouts_load_whole(layout, caplog):
    caplog.set_level(logging.INFO)
    weights = foreign()
    if layout == "safetensors":
        safetensors.torch.save_file(weights, "w.pth.tar")
    else:
        torch.save(layout(weights), "w.pth.tar")
    assert all(loaded_keys(train(init_from="w.pth.tar", **FROZEN), weights).values())
    assert "Loaded 17 of 17 tensors" in caplog.text


def test_a_classifier_of_another_size_is_new_and_that_is_said(caplog):
    caplog.set_level(logging.INFO)
    torch.save(weights := foreign(classes=3), "w.pt")
    *body, head = loaded_keys(train(init_from="w.pt", **FROZEN), weights).values()
    assert all(body) and not head
    assert "New classifier: classifier" in caplog.text


def test_a_classifier_of_the_same_size_for_other_classes_is_new(caplog):
    caplog.set_level(logging.INFO)
    first = train(data=write_photo_set(), batch_size=8, **FROZEN)
    for split in ("train", "val", "test"):
        Path(f"photos/{split}/a").rename(f"photos/{split}/z")
    train(
        data={"name": "folder", "root": "photos", "image_size": 16},
        batch_size=8,
        init_from=first["run_dir"],
        **FROZEN,
    )
    assert "New classifier" in caplog.text


@pytest.mark.parametrize("recipe", ["supervised", "binarized", {"name": "simsiam", "dim": 8}])
def test_a_run_of_any_recipe_gives_its_best_weights(recipe):
    first = train(model="cnn", recipe=recipe)
    best = {key.removeprefix("network."): each for key, each in checkpoint(first, "best")["weights"].items()}
    loaded = loaded_keys(train(init_from=first["run_dir"], **FROZEN), best)
    assert len(loaded) >= 6 and all(loaded.values())


def test_the_weights_count_in_the_id_and_their_path_does_not():
    weights = foreign()
    for name, content in (("a", weights), ("b", {"model": weights}), ("c", foreign())):
        torch.save(content, name)
    a, b, c, none = (bitmill.check(TINY | FROZEN | {"init_from": name})["id"] for name in (*"abc", None))
    assert a == b and len({a, c, none}) == 3


class Intruder:
    def __reduce__(self):
        return os.mkdir, ("it ran",)


@pytest.mark.parametrize(
    ("content", "part"),
    [
        ({"other.weight": torch.ones(1)}, "has nothing for this model"),
        (dict(list(foreign().items())[1:]), "does not fit 1 of the model's 17 tensors.*init_partial=true"),
        (foreign() | {"features.99.weight": torch.ones(1)}, "has layers that this model has not"),
        ({"epoch": 3}, "has no weights"),
        ({"state_dict": Intruder()}, "could run code"),
        (torch.ones(1), "not a state dict"),
    ],
)
def test_nothing_is_left_unloaded_silently(content, part):
    torch.save(content, "w.pt")
    with pytest.raises(bitmill.InputError, match=f"init_from: .*{part}"):
        train(init_from="w.pt", **FROZEN)
    assert not Path("it ran").exists()


def test_partial_weights_are_opt_in_and_bad_files_are_named(caplog):
    torch.save(dict(list(foreign().items())[1:]), "w.pt")
    train(init_from="w.pt", init_partial=True, **FROZEN)
    assert "Not loaded: features" in caplog.text
    os.truncate("w.pt", 500)
    for place in ("w.pt", write("empty.pt", ""), "gone.pt", "runs"):
        with pytest.raises(bitmill.InputError, match=f"init_from: .*{place}"):
            train(init_from=place, **FROZEN)
