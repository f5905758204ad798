import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch
from torch import nn
from typer.testing import CliRunner

import bitmill
from bitmill.cli.main import app
from bitmill.lowbit import binarize, quantize
from bitmill.lowbit.packed import pack, read_packed
from bitmill.models.registry import MODELS
from support.experiments import DROPOUT_NET, TINY, TRAINING_RECIPES, small_recipe, train, untimed, write
from support.photos import write_photo_set

FEW_IMAGES = {"name": "digits", "train_size": 24, "val_size": 10}
ALL_BINARY = {"name": "binarized", "order": "all"}


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize(
    "settings",
    [
        *({"recipe": small_recipe(name)} for name in TRAINING_RECIPES),
        {"recipe": ALL_BINARY | {"scale": True, "keep_float": ["first"]}, "ema": 0.9},
        {"recipe": small_recipe("quantized") | {"bits": 3, "per_channel": True}, "exchange": {"users": 2}},
        {"recipe": small_recipe("quantized") | {"grid": "zero"}},
        {"recipe": ALL_BINARY | {"activations": "binary", "scale": True}},
    ],
    ids=str,
)
def test_the_file_alone_scores_as_its_run_did_and_has_the_stated_length(settings):
    # Binarizing one layer after another takes an epoch for each.
    epochs = 4 if settings["recipe"] == small_recipe("binarized") else 2
    settings = settings | {"model": "cnn", "data": FEW_IMAGES, "epochs": epochs}
    summary = train(**settings)
    before = Path(summary["run_dir"], "checkpoints/best.pt").read_bytes()
    result = bitmill.export(summary["run_dir"], "out/model.safetensors")
    assert result["bytes"] == summary["model_bytes"] == Path("out/model.safetensors").stat().st_size
    assert result["bytes"] == bitmill.check(TINY | settings)["model_bytes"]
    assert result["check"] == {"images": 10, "agreeing": 10, "largest_difference": 0, "source": "validation"}
    assert Path(summary["run_dir"], "checkpoints/best.pt").read_bytes() == before
    shutil.rmtree("runs")
    scores = untimed(bitmill.evaluate("out/model.safetensors", ["threads=1"]))
    assert len(scores) >= 2 and scores == {key: summary["metrics"][key] for key in scores}


@pytest.mark.parametrize("bits", range(1, 9))
def test_a_weight_takes_its_bits_and_comes_back_exactly(bits):
    def build():
        return nn.Sequential(nn.Conv2d(3, 5, 3), nn.Flatten(), nn.Linear(20, 7))

    network, plain, images = build(), build(), torch.randn(9, 3, 4, 4)
    quantize(network, [images], layer_bits={"*": bits})
    Path("m").write_bytes(pack(network))
    assert len(safetensors.torch.load_file("m")["0.weight.codes"]) == -(-135 * bits // 8)
    read_packed(Path("m")).load_into(plain)
    assert torch.equal(plain[0].weight, network[0].weight) and torch.equal(plain(images), network(images))


@pytest.mark.parametrize(
    ("model", "shape", "least"), [("mlp-300-100", (1, 28, 28), 23), ("resnet18", (3, 32, 32), 29)]
)
def test_an_all_binary_model_is_that_much_smaller(model, shape, least):
    network = MODELS.find(model)().build(shape, 10)
    binarize(network)
    assert 4 * sum(each.numel() for each in network.parameters()) / len(pack(network)) > least


@pytest.mark.parametrize(
    "convert", [lambda net, x: binarize(net, ["2"]), lambda net, x: quantize(net, [x], bits=2)]
)
def test_layers_that_share_a_weight_each_get_their_own_rounding_back(convert):
    def build():
        network = nn.Sequential(*(nn.Linear(6, 6) for _ in range(3)))
        network[2].weight = network[1].weight
        return network

    network, plain, x = build(), build(), torch.randn(9, 6)
    convert(network, x)
    Path("m").write_bytes(pack(network))
    read_packed("m").load_into(plain)
    assert torch.equal(plain(x), network(x))


def test_a_bare_quantized_state_dict_is_not_scored_as_float():
    torch.save(
        bitmill.load(train(recipe=small_recipe("quantized"), epochs=1)["run_dir"]).network.state_dict(),
        "bare.pt",
    )
    with pytest.raises(bitmill.InputError, match="is from a quantized model"):
        bitmill.evaluate("bare.pt", ["model=fcn", "data=digits", "data.mean=0.3", "data.std=0.4"])


def test_the_commands_take_the_file_and_the_data_may_be_gone():
    summary = train(data=write_photo_set(), batch_size=8, epochs=1, recipe=ALL_BINARY, model="mlp-300-100")
    Path("photos").rename("moved")
    shown = command("export", summary["run_dir"], "-o", "m.safetensors").stdout
    assert "smaller than float32" in shown and "32 of 32 noise images" in shown
    assert "not at hand. data.root: is required" in command("export", "m.safetensors", "-o", "m.onnx").stderr
    predictions = [
        command("predict", place, "moved/test", "--json").stdout
        for place in (summary["run_dir"], "m.safetensors")
    ]
    assert predictions[0] == predictions[1]
    scores = json.loads(command("eval", "m.safetensors", "data.root=moved", "--json").stdout)
    assert scores["test/top1"] == summary["metrics"]["test/top1"]
    assert bitmill.load("m.safetensors").network.features[0].weight.unique().tolist() == [-1, 1]
    again = train(
        data={"name": "folder", "root": "moved", "image_size": 16, "loader_workers": 0},
        epochs=1,
        batch_size=8,
        model="mlp-300-100",
        init_from="m.safetensors",
        optimizer={"lr": 1e-30},
    )
    assert bitmill.load(again["run_dir"]).network.features[0].weight.unique().tolist() == [-1, 1]


def test_a_damaged_or_newer_file_is_refused():
    bitmill.export(train(recipe=ALL_BINARY, epochs=1)["run_dir"], "m.safetensors")
    whole, random = Path("m.safetensors").read_bytes(), np.random.default_rng(0)
    header_end = whole.index(b"}}", whole.index(b"__metadata__"))
    flipped = [bytearray(whole) for _ in range(40)]
    for place, content in zip(
        [*random.integers(0, header_end, 30), *random.integers(-3000, 0, 10)], flipped, strict=True
    ):
        content[place] ^= 1
    for content in (whole[:-1], whole[:100], b"", *flipped):
        Path("bad.safetensors").write_bytes(content)
        with pytest.raises(bitmill.InputError, match=r"bad\.safetensors"):
            bitmill.load("bad.safetensors")
    Path("new.safetensors").write_bytes(whole.replace(b'format\\":1', b'format\\":3'))
    result = command("eval", "new.safetensors")
    assert (result.exit_code, "has format 3, and this bitmill reads up to format 2" in result.stderr) == (
        2,
        True,
    )


def test_a_file_never_runs_the_plugin_that_it_names_unless_asked():
    source = DROPOUT_NET + "\n    open('it ran', 'w').close()"
    summary = train(
        model={"name": f"{write('net.py', source)}:build", "width": 9},
        recipe=small_recipe("quantized"),
        epochs=1,
    )
    file = bitmill.export(summary["run_dir"], f"{summary['run_dir']}/checkpoints/m.safetensors")["file"]
    Path("it ran").unlink()
    with pytest.raises(bitmill.InputError, match=r"not run unless you name it: model=net\.py:build"):
        bitmill.load(file)
    assert not Path("it ran").exists()
    assert bitmill.evaluate(file, ["model=net.py:build"])["test/loss"] == pytest.approx(
        summary["metrics"]["test/loss"]
    )


def test_a_file_that_would_answer_differently_is_not_written():
    source = """
        from torch import nn

        class Net(nn.Sequential):
            def forward(self, x):
                return super().forward(x) + next(self.parameters()).sum()  # The latent weights.

        def build(): return Net(nn.Flatten(), nn.Linear(64, 10))
    """
    summary = train(model=f"{write('net.py', source)}:build", recipe=ALL_BINARY, epochs=1)
    old = write("m.safetensors", "an earlier export")
    result = command("export", summary["run_dir"], "-o", old)
    assert (result.exit_code, "differ from the checkpoint's" in result.stderr) == (1, True)
    assert old.read_text() == "an earlier export" and not list(Path().glob(".export*"))
    for output, part in (("m.pt", "must end in"), ("net.py/m.safetensors", "cannot write")):
        assert part in command("export", summary["run_dir"], "-o", output).stderr
