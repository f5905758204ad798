import gzip
import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from typer.testing import CliRunner

import bitmill
from bitmill.cli.main import app
from bitmill.config.sizes import read_size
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


def test_nearest_rounding_changes_nothing_but_the_steps_and_the_export_scores_the_same(trained):
    summary = quantized(trained, rounding="nearest", activation_bits=8)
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
    summary = quantized(train(model="cnn", data=data, epochs=1), more={"data": data}, activation_bits=8)
    assert bitmill.export(summary["run_dir"], "m.safetensors")["check"]["largest_difference"] == 0


def test_named_widths_leave_the_inputs_and_another_size_is_warned_of(trained):
    larger = {"data": TINY["data"] | {"image_size": 9}}
    summary = quantized(trained, more=larger, activation_bits=8, layer_bits={"features.4": 2, "last": 32})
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


def test_gptq_is_closer_and_further_settings_need_no_pass_over_the_images(trained, monkeypatch):
    first, nearest = quantized(trained, bits=2), quantized(trained, bits=2, rounding="nearest")
    assert distance(trained, first) < 0.8 * distance(trained, nearest)
    monkeypatch.setattr("bitmill.lowbit.statistics.gather", None)
    assert outcome(quantized(trained, "again", bits=2)) == outcome(first)
    assert distance(trained, quantized(trained, bits=5)) < 0.3 * distance(trained, first)
    with pytest.raises(Exception, match="NoneType"):  # Other images have other statistics.
        quantized(trained, calibration_images=50)


def test_inputs_that_calibration_keeps_float_stay_so_in_the_checkpoint_and_the_files(monkeypatch):
    model = {"model": "mlp-200-200", "data": TINY["data"] | {"image_size": 72}}
    start = train(**model, epochs=2)
    monkeypatch.setattr("bitmill.recipes.conversion.safe_inputs", lambda _, __, harms: {min(harms)})
    summary = quantized(start, more=model, bits=8)
    assert [line.split(", ")[1] for line in summary["layers"]] == ["7-bit inputs", *["32-bit inputs"] * 2]
    assert len(bitmill.export(summary["run_dir"], "m.onnx")["integer_layers"]) == 1
    assert bitmill.export(summary["run_dir"], "m.safetensors")["bytes"] == summary["model_bytes"]
    for place in (summary["run_dir"], "m.safetensors"):
        assert bitmill.evaluate(place, ["threads=1"])["test/loss"] == summary["metrics"]["test/loss"]


def test_a_checkpoint_keeps_its_rounded_inputs_where_they_would_no_longer_be_chosen(monkeypatch):
    monkeypatch.setattr("bitmill.recipes.conversion.safe_inputs", lambda _, __, harms: set(harms))
    with monkeypatch.context() as patch:
        patch.setattr("bitmill.lowbit.input_choice._FEWEST_MULTIPLICATIONS", 0)
        summary = quantized(train(model="cnn", epochs=1), bits=8)
    assert "7-bit inputs" in summary["layers"][1]
    assert bitmill.evaluate(summary["run_dir"], ["threads=1"])["test/loss"] == summary["metrics"]["test/loss"]


def test_a_search_lowers_the_download_of_a_rounded_baseline_and_answers_with_that_file(trained, undrawn):
    goal = {"minimize": {"seeds": 2, "search_seeds": 2}}
    settings = TINY | settings_for(trained, bits=8, rounding="nearest", activation_bits=8) | goal
    found = bitmill.minimize(settings, cost="download_bytes", within=30, local=True)
    assert "x smaller to download" in found["sentence"] and found["files"]["model"].endswith("answer.onnx.gz")
    assert Path(found["files"]["model"]).stat().st_size == pytest.approx(found["answer"]["cost"], rel=0.03)


def test_a_download_fills_its_budget_and_is_plain_onnx_that_every_command_reads(trained):
    small, large = (quantized(trained, max_download_bytes=each) for each in ("9kB", "16 KB"))
    assert distance(trained, large) < 0.6 * distance(trained, small)
    assert 7400 < bitmill.export(small["run_dir"], "m.onnx.gz")["bytes"] <= 9000
    result = bitmill.export(small["run_dir"], "m.onnx")
    assert gzip.decompress(Path("m.onnx.gz").read_bytes()) == Path("m.onnx").read_bytes()
    assert result["check"]["largest_difference"] < 1e-4
    assert bitmill.evaluate("m.onnx.gz")["test/top1"] == small["metrics"]["test/top1"]
    assert train(teacher="m.onnx.gz", epochs=1)["status"] == "finished"

    Path("cut.onnx.gz").write_bytes(Path("m.onnx.gz").read_bytes()[:-20])
    with pytest.raises(bitmill.InputError, match=r"cut\.onnx\.gz is damaged"):
        bitmill.load("cut.onnx.gz")


def test_a_sweep_ranks_by_the_download_and_a_budget_that_is_ample_gives_8_bits(trained):
    block = {"space": {"recipe.max_download_bytes": ["1MB", "12kB"]}, "metric": "download_bytes"}
    small, ample = bitmill.sweep(TINY | settings_for(trained) | {"sweep": block}, local=True)
    assert small["download_bytes"] == bitmill.export(small["run_dir"], "m.onnx.gz")["bytes"] <= 12_000
    assert ample["download_bytes"] < 35_000 and distance(trained, ample) < 0.02


@pytest.mark.parametrize(
    ("recipe", "part"),
    [
        ({"max_download_bytes": 900}, r"recipe\.max_download_bytes: is too few: .* take \d,\d{3} bytes"),
        ({"max_download_bytes": "9kB", "rounding": "learned"}, "rounding: must be gptq"),
        ({"max_download_bytes": "9kB", "activation_bits": 8}, "activation_bits: must be 32"),
        ({"max_bytes": "1,5MB"}, "a size such as 300kB or 1.5MB, got '1,5MB'"),
        ({"max_bytes": "0kB"}, "greater than 0"),
    ],
)
def test_budgets_that_cannot_be_are_refused(trained, recipe, part):
    with pytest.raises((bitmill.InputError, bitmill.RunFailed), match=part):
        quantized(trained, **recipe)


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("300kB", 300_000),
        ("1.5 mb", 1_500_000),
        ("2KiB", 2048),
        (".1G", 10**8),
        ("70 bytes", 70),
        ("1.5B", None),
    ],
)
def test_sizes_are_read_as_people_write_them(text, size):
    assert read_size(text) == size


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
    longest = max(summary["model_bytes"], bitmill.export(summary["run_dir"], "m.onnx")["bytes"])
    assert 14_000 < longest <= 17_000 and summary["model_bytes"] == found["model_bytes"]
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
