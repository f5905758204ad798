"""Every import and call that the manual of the release 37f598c shows."""

import inspect
from pathlib import Path

import pytest
import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

import bitmill
from bitmill.compression.codecs.qsgd import Qsgd
from bitmill.compression.hook import CompressionState, compression_hook
from bitmill.lowbit import binarize, quantize
from bitmill.lowbit.packed import pack, read_packed
from support.experiments import TINY
from support.photos import write_classes

LAUNCH = {"out": "runs", "local": False, "address": None}


@pytest.mark.parametrize(
    ("name", "positional", "named"),
    [
        ("run", ["experiment", "overrides"], LAUNCH | {"mirror": None, "fresh": False}),
        ("sweep", ["experiment", "overrides"], LAUNCH | {"mirror": None}),
        ("check", ["experiment", "overrides"], LAUNCH | {"preview": None}),
        ("submit", ["verb", "experiment", "overrides"], {"address": "http://127.0.0.1:8265", "mirror": None}),
        ("evaluate", ["run_or_file", "overrides"], {"split": "test"}),
        ("export", ["run_or_file", "output", "overrides"], {}),
        ("load", ["run_or_file", "overrides"], {}),
        ("compare", ["folder"], {"baseline": None, "metric": None, "output": None}),
    ],
)
def test_arguments_keep_their_names_places_and_defaults(name, positional, named):
    parameters = inspect.signature(getattr(bitmill, name)).parameters
    assert list(parameters)[: len(positional)] == positional
    assert {key: parameters[key].default for key in named} == named


def test_the_errors():
    assert issubclass(bitmill.Interrupted, KeyboardInterrupt) and bitmill.Interrupted([]).result == []
    assert issubclass(bitmill.MirrorFailed, RuntimeError) and issubclass(bitmill.ExportFailed, RuntimeError)
    with pytest.raises(bitmill.InputError):
        bitmill.submit("run", TINY, out="not absolute")
    with pytest.raises(bitmill.RunFailed) as caught:
        bitmill.run(TINY, {"optimizer.lr": 1e30}, local=True)
    assert caught.value.summary["status"] == "failed"


def test_the_verbs():
    overrides = {"optimizer.lr": 3e-3, "epochs": 1}
    summary = bitmill.run("quickstart", overrides, local=True)
    run = summary["run_dir"]
    assert bitmill.check("quickstart", overrides)["id"] == summary["id"]
    assert bitmill.evaluate(run, [], split="test")["test/top1"] == summary["metrics"]["test/top1"]
    assert bitmill.export(run, "model.safetensors").keys() >= {"file", "bytes", "float_bytes", "check"}

    model, files = bitmill.load("model.safetensors"), write_classes("photos", count=2)[:2]
    assert model.network(model.prepare(files)).shape == (2, len(model.classes))
    assert model.predict(files, top=5)[0].keys() >= {"image", "class", "probability", "top"}

    ranked = bitmill.sweep(TINY | {"sweep": {"seeds": 3}}, out="runs", local=True)
    assert ranked[0]["sweep"].keys() >= {"point", "seed", "rank", "eliminated"}
    assert bitmill.compare("runs/tiny", baseline=ranked[0]["id"]).keys() >= {"files", "sections"}


def mlp():
    return nn.Sequential(nn.Linear(8, 200), nn.ReLU(), nn.Linear(200, 200), nn.ReLU(), nn.Linear(200, 2))


def test_low_bit_layers_in_a_users_own_code():
    images, model, other = torch.randn(16, 8), mlp(), mlp()
    [layer] = binarize(model, keep_float=["0", "4"], scale=True).values()
    assert layer.binary and layer.weight.shape == layer.latent_weight.shape
    layer.clip()
    assert list(quantize(other, iter([images]), bits=4, per_channel=True)) == ["0", "2", "4"]
    for converted in (model, other):
        Path("packed").write_bytes(pack(converted))
        read_packed(Path("packed")).load_into(plain := mlp())
        torch.testing.assert_close(plain.eval()(images), converted.eval()(images))


def test_codecs_in_a_users_own_code(tmp_path, monkeypatch):
    codec = Qsgd(magnitude_bits=3)
    assert codec.decode(codec.encode(torch.ones(100), 1), 100).shape == (100,)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    distributed.init_process_group("gloo", f"file://{tmp_path}/group", rank=0, world_size=1)
    try:
        model = DistributedDataParallel(mlp())
        compression = CompressionState(model, codec, error_feedback=True)
        model.register_comm_hook(compression, compression_hook)
        model(torch.randn(4, 8)).sum().backward()
        compression.load_state_dict(compression.state_dict())
    finally:
        distributed.destroy_process_group()
    assert compression.bytes_dense / compression.bytes_sent > 4
