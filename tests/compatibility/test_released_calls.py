"""The imports and calls that the manuals of the releases 37f598c and 32fb2c1 show, and no others."""

import inspect
from pathlib import Path

import pytest
import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

import bitmill
from bitmill.compression.codecs.qsgd import Qsgd
from bitmill.compression.hook import CompressionState, compression_hook
from bitmill.inference.xnor import suits_xnor, to_xnor
from bitmill.lowbit import binarize, quantize
from bitmill.lowbit.packed import pack, read_packed
from support.experiments import TINY
from support.photos import write_classes

EXPERIMENT = {"experiment": ..., "overrides": ()}
TRAINED = {"run_or_file": ..., "overrides": ()}
PLACE = {"out": "runs", "local": False, "address": None}
GOAL = {"cost": None, "within": None}
DASHBOARD = "http://127.0.0.1:8265"
# The arguments that have a place, then those that have only a name, with their defaults or `...`.
SIGNATURES = {
    "run": (EXPERIMENT, PLACE | {"mirror": None, "fresh": False}),
    "sweep": (EXPERIMENT, PLACE | {"mirror": None}),
    "minimize": (EXPERIMENT, PLACE | GOAL | {"mirror": None}),
    "check": (EXPERIMENT, PLACE | GOAL | {"preview": None}),
    "submit": (
        {"verb": ...} | EXPERIMENT,
        {"out": ..., "address": DASHBOARD, "mirror": None, "fresh": False},
    ),
    "init": ({"folder": ..., "output": ..., "overrides": ()}, {"scratch": False}),
    "suggest": ({"folder": ..., "count": 20, "output": "to_label.csv", "overrides": ()}, {}),
    "evaluate": (TRAINED, {"split": "test", "per_class": False, "engine": None}),
    "load": (TRAINED, {"engine": None}),
    "export": ({"run_or_file": ..., "output": ..., "overrides": ()}, {"as_float": False}),
    "bench": ({"files": ..., "overrides": ()}, {"batch": 1, "threads": 1, "engine": None}),
    "compare": ({"folder": "runs"}, {"baseline": None, "metric": None, "output": None, "within": None}),
    "results": ({"folder": ...}, {}),
    "trainable": (EXPERIMENT, {"out": "runs"}),
}


@pytest.mark.parametrize("name", SIGNATURES)
def test_arguments_keep_their_names_places_and_defaults(name):
    placed, named = SIGNATURES[name]
    parameters = inspect.signature(getattr(bitmill, name)).parameters.values()
    defaults = {each.name: ... if each.default is each.empty else each.default for each in parameters}
    places = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    assert places[: len(placed)] == list(placed)
    assert {key: defaults[key] for key in placed | named} == placed | named
    assert "watch" in defaults or name not in ("run", "sweep", "minimize")


def test_the_errors():
    assert issubclass(bitmill.Interrupted, KeyboardInterrupt)
    assert issubclass(bitmill.MirrorFailed, RuntimeError) and issubclass(bitmill.ExportFailed, RuntimeError)
    with pytest.raises(bitmill.InputError):
        bitmill.submit("run", TINY, out="not absolute")
    with pytest.raises(bitmill.RunFailed) as caught:
        bitmill.run(TINY, {"optimizer.lr": 1e30}, local=True)
    assert caught.value.summary["status"] == "failed"


def test_the_verbs(undrawn):
    overrides = {"optimizer.lr": 3e-3, "epochs": 1, "data.train_size": 128}
    summary = bitmill.run("quickstart", overrides, local=True)
    run = summary["run_dir"]
    assert bitmill.check("quickstart", overrides)["id"] == summary["id"]
    assert bitmill.evaluate(run, [], split="test")["test/top1"] == summary["metrics"]["test/top1"]
    assert bitmill.evaluate(run, per_class=True).keys() >= {"per_class", "confusion"}
    assert bitmill.export(run, "model.safetensors").keys() >= {"file", "bytes", "float_bytes", "check"}

    model, files = bitmill.load("model.safetensors"), write_classes("photos", count=2)[:2]
    assert model.network(model.prepare(files)).shape == (2, len(model.classes))
    assert model.predict(files, top=5)[0].keys() >= {"image", "class", "probability", "top"}

    ranked = bitmill.sweep(TINY | {"epochs": 1, "sweep": {"seeds": 3}}, out="runs", local=True)
    assert ranked[0]["sweep"].keys() >= {"point", "seed", "rank", "eliminated"}
    compared = bitmill.compare("runs/tiny", baseline=ranked[0]["id"])
    assert compared.keys() >= {"files", "sections", "searches"}


def mlp():
    return nn.Sequential(nn.Linear(8, 200), nn.ReLU(), nn.Linear(200, 200), nn.ReLU(), nn.Linear(200, 2))


def test_low_bit_layers_in_a_users_own_code():
    images, model, other = torch.randn(16, 8), mlp(), mlp()
    [layer] = binarize(model, keep_float=["0", "4"], scale=True).values()
    assert layer.binary and layer.weight.shape == layer.latent_weight.shape
    layer.clip()
    widths = {"bits": 4, "activation_bits": 8, "layer_bits": {"first": 8}, "grid": "zero"}
    layers = quantize(other, iter([images]), per_channel=True, **widths)
    assert list(layers) == ["0", "2", "4"]
    layers["2"].limit_steps()
    for converted in (model, other):
        Path("packed").write_bytes(pack(converted))
        read_packed(Path("packed")).load_into(plain := mlp())
        torch.testing.assert_close(plain.eval()(images), converted.eval()(images))


def test_the_xnor_engine_in_a_users_own_code():
    images = torch.randn(16, 8)
    network = nn.Sequential(nn.Linear(8, 64), nn.Hardtanh(), nn.Linear(64, 64), nn.Linear(64, 2))
    assert not suits_xnor(network)
    binarize(network, keep_float=["first", "last"], activations="binary", example=images)
    assert suits_xnor(network)
    torch.testing.assert_close(to_xnor(network.eval())(images), network(images))


def test_codecs_in_a_users_own_code(tmp_path, monkeypatch):
    codec = Qsgd(magnitude_bits=3)
    assert codec.decode(codec.encode(torch.ones(100), 1), 100).shape == (100,)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    distributed.init_process_group("gloo", f"file://{tmp_path}/group", rank=0, world_size=1)
    try:
        model = DistributedDataParallel(mlp())
        compression = CompressionState(model, codec, error_feedback=True, bypass_size=1000, seed=0)
        CompressionState(model, "topk", error_feedback="dgc", feedback_momentum=0.5, warmup_epochs=2)
        model.register_comm_hook(compression, compression_hook)
        compression.start_epoch(0)
        model(torch.randn(4, 8)).sum().backward()
        compression.load_state_dict(compression.state_dict())
    finally:
        distributed.destroy_process_group()
    assert compression.bytes_dense / compression.bytes_sent > 4
