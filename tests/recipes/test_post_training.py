import itertools

import numpy as np
import pytest
import torch
from torch import nn
from typer.testing import CliRunner

import bitmill
from bitmill.cli.main import app
from bitmill.config.yaml_text import to_yaml
from bitmill.lowbit.blocks import find_blocks
from bitmill.lowbit.least_squares import least_squares_steps
from bitmill.lowbit.mixed_precision import least_error_within
from bitmill.lowbit.packed import is_quantizer_state
from bitmill.models.registry import MODELS
from support.experiments import TINY, checkpoint, outcome, small_recipe, train, untimed, write

LEARNED = {"bits": 2, "activation_bits": 4, "rounding": "learned", "rounding_steps": 40}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(
        tmp_path_factory.mktemp("float"), model="cnn", optimizer={"name": "adam", "lr": 3e-3}, epochs=8
    )


def settings_for(trained, **recipe):
    return {"model": "cnn", "init_from": trained["run_dir"], "recipe": {"name": "post-training"} | recipe}


def quantized(trained, out="runs", more=(), **recipe):
    return train(out, **settings_for(trained, **recipe) | dict(more))


def distance(trained, summary):
    images = torch.randn(64, 1, 8, 8, generator=torch.manual_seed(0))
    ours, theirs = (bitmill.load(each["run_dir"]).network(images).detach() for each in (summary, trained))
    return float((ours - theirs).norm() / theirs.norm())


def test_nothing_but_the_steps_changes_and_the_export_scores_the_same(trained):
    summary = quantized(trained)
    weights = {
        key: each for key, each in checkpoint(summary)["weights"].items() if not is_quantizer_state(key)
    }
    torch.testing.assert_close(weights, checkpoint(trained, "best")["weights"], rtol=0, atol=0)
    assert abs(summary["metrics"]["test/top1"] - trained["metrics"]["test/top1"]) < 3
    assert (summary["epochs"], summary["metrics"]["bytes/up"], summary["warnings"]) == (1, 0, [])
    assert bitmill.export(summary["run_dir"], "m.safetensors")["bytes"] == summary["model_bytes"]
    for place in (summary["run_dir"], "m.safetensors"):
        scores = untimed(bitmill.evaluate(place, ["threads=1"]))
        assert scores == {key: summary["metrics"][key] for key in scores}


def test_a_one_channel_convolution_rounds_alike_in_the_run_and_its_file():
    data = TINY["data"] | {"image_size": 28}
    summary = quantized(train(model="cnn", data=data, epochs=1), more={"data": data})
    assert bitmill.export(summary["run_dir"], "m.safetensors")["check"]["largest_difference"] == 0


def test_named_widths_leave_the_inputs_and_another_size_is_warned_of(trained):
    summary = quantized(
        trained, more={"data": TINY["data"] | {"image_size": 9}}, layer_bits={"features.4": 2, "last": 32}
    )
    assert summary["layers"][1:] == [
        "features.4: 2-bit weights, 8-bit inputs",
        "features.8: 4-bit weights, 8-bit inputs",
    ]
    assert "trained on 1x8x8 images, not 1x9x9" in summary["notices"][0]


def test_training_settings_do_not_count(trained):
    others = {
        "epochs": 9,
        "optimizer": "adam",
        "batch_size": 500,
        "workers": 2,
        "exchange": "ring",
        "ema": 0.9,
    }
    assert quantized(trained, more=others, rounding_steps=7)["id"] == quantized(trained)["id"]


def test_learned_rounding_is_closer_moves_no_statistics_and_resumes_exactly(trained):
    whole, nearest = quantized(trained, **LEARNED), quantized(trained, **LEARNED | {"rounding": "nearest"})
    assert distance(trained, whole) < 0.8 * distance(trained, nearest)
    before = checkpoint(trained, "best")["weights"]
    statistics = [key for key in before if "running" in key or "tracked" in key]
    assert statistics and all(
        torch.equal(checkpoint(whole)["weights"][key], before[key]) for key in statistics
    )
    for steps in (1, 2):
        stopped = quantized(trained, "broken", {"stop_after_steps": 1}, **LEARNED)
        assert (stopped["status"], stopped["steps"]) == ("stopped", steps)
    assert outcome(quantized(trained, "broken", **LEARNED)) == outcome(whole)


def test_labels_are_not_looked_at(trained):
    """The same images as two plug-in data sets, one of which has scrambled labels."""
    source = """
        import torch

        def build(shift):
            images = torch.randn(80, 1, 8, 8, generator=torch.Generator().manual_seed(0))
            labels, pairs = torch.arange(40) % 10, torch.utils.data.TensorDataset
            return {"train": pairs(images[:40], labels.roll(shift)), "val": pairs(images[40:], labels)}
    """
    torch.save(bitmill.load(trained["run_dir"]).network.state_dict(), "plain.pt")
    first, second = (
        quantized(
            trained,
            more={
                "data": {"name": f"{write('d.py', source)}:build", "shift": shift},
                "init_from": "plain.pt",
            },
            **LEARNED,
        )
        for shift in (0, 1)
    )
    assert first["weights_sha256"] == second["weights_sha256"] and first["id"] != second["id"]


def test_what_it_cannot_start_from_is_refused(trained):
    for start, part in (
        (None, "init_from: is required"),
        (train(model="cnn", recipe=small_recipe("simsiam"), epochs=1)["run_dir"], "has no classifier"),
        (run := quantized(trained, activation_bits=32)["run_dir"], "Start from the float run"),
        (bitmill.export(run, "m.safetensors")["file"], "has low-bit layers already"),
    ):
        with pytest.raises(bitmill.InputError, match=part):
            quantized(trained, more={"init_from": start})


def test_a_sweep_trains_its_start_first_and_ranks_by_size():
    first = write("first.yaml", to_yaml(TINY | {"model": "cnn"}))
    block = {"space": {"recipe.bits": [6, 2]}, "metric": "model_bytes"}
    ranked = bitmill.sweep(TINY | settings_for({"run_dir": first}) | {"sweep": block}, local=True)
    assert [each["sweep"]["point"]["recipe.bits"] for each in ranked] == [2, 6]


@pytest.mark.parametrize("recipe", [{"name": "post-training"}, small_recipe("quantized")], ids=str)
def test_chosen_bits_fill_the_budget_and_check_shows_them(trained, recipe):
    settings = settings_for(trained, **recipe, max_bytes=17_000, layer_bits={"first": 8}) | {"epochs": 1}
    found, summary = bitmill.check(TINY | settings), train(**settings)
    assert 15_500 < summary["model_bytes"] == found["model_bytes"] <= 17_000
    assert found["chosen_bits"] == summary["chosen_bits"] and len(set(summary["chosen_bits"].values())) > 1
    assert [row["weight_bits"] for row in found["layers"]] == [8, *summary["chosen_bits"].values()]
    assert bitmill.export(summary["run_dir"], "m.safetensors")["bytes"] == summary["model_bytes"]
    shown = CliRunner().invoke(app, ["check", str(write("e.yaml", to_yaml(TINY | settings)))]).stdout
    assert "3 layers were chosen" in " ".join(shown.split())


def test_a_started_run_keeps_its_bits(trained, monkeypatch):
    recipe = LEARNED | {"max_bytes": 17_000, "rounding_steps": 2}
    whole = quantized(trained, **recipe)
    quantized(trained, "broken", {"stop_after_steps": 1}, **recipe)
    monkeypatch.setattr("bitmill.recipes.bit_budget.least_error_within", lambda errors, *_: [0] * len(errors))
    assert outcome(quantized(trained, "broken", **recipe)) == outcome(whole)


def test_too_small_a_budget_names_the_least_and_that_one_is_met(trained):
    with pytest.raises(bitmill.InputError, match=r"recipe\.max_bytes: is too few") as refusal:
        quantized(trained, max_bytes=100)
    least = int(str(refusal.value).split()[-2].replace(",", ""))
    summary = quantized(trained, max_bytes=least)
    assert summary["model_bytes"] <= least and set(summary["chosen_bits"].values()) == {1}


@pytest.mark.parametrize("seed", range(5))
def test_the_choice_is_the_best_of_all(seed):
    random = np.random.default_rng(seed)
    sizes = random.integers(1, 10**6, (4, 1)) * np.arange(2, 7)
    errors = 10.0 ** random.uniform(-12, -4, (4, 1)) * 4.0 ** -np.arange(2, 7)
    budget, rows = int(sizes[:, 1:3].mean(1).sum()), np.arange(4)
    best = min(
        errors[rows, each].sum()
        for each in itertools.product(range(5), repeat=4)
        if sizes[rows, each].sum() <= budget
    )
    chosen = least_error_within(errors, sizes, budget)
    assert sizes[rows, chosen].sum() <= budget and errors[rows, chosen].sum() == pytest.approx(best, rel=1e-3)


@pytest.mark.parametrize(("bits", "offset", "step"), [(2, 1.5, 0.9957), (4, 7.5, 0.3352)])
def test_least_squares_finds_the_known_step_of_a_gaussian(bits, offset, step):
    rows = torch.randn(1, 100_000, generator=torch.manual_seed(0)) * torch.tensor([[1.0], [1e-5]])
    assert least_squares_steps(rows, bits, offset).tolist() == pytest.approx([step, step * 1e-5], rel=0.04)


def test_blocks_are_residual_blocks_or_else_layers():
    network = MODELS.find("resnet20")().build((1, 8, 8), 10).eval()
    inner = [f"layer{stage}.{place}" for stage in (1, 2, 3) for place in range(3)]
    assert [each.name for each in find_blocks(network, torch.zeros(2, 1, 8, 8))] == [
        "conv1",
        *inner,
        "linear",
    ]
    twice = nn.Linear(4, 4)
    assert [
        each.name for each in find_blocks(nn.Sequential(twice, twice, nn.Linear(4, 2)), torch.zeros(2, 4))
    ] == ["2"]
