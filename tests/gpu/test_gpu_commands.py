"""The commands on a machine with a GPU."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import save_file

import bitmill
from support.experiments import TINY, outcome, small_recipe, write
from support.gpu import CUDA, needs_gpu, train_on_gpu
from support.photos import write_photo_set

pytestmark = needs_gpu

ON_CPU = {"device": "cpu"}
AUTO = {key: value for key, value in TINY.items() if key != "device"}

DDP_SCRIPT = """
    import json, sys
    import torch
    from torch import distributed, nn
    from torch.nn.parallel import DistributedDataParallel

    from bitmill.compression.hook import CompressionState, compression_hook
    from bitmill.compression.registry import CODECS

    distributed.init_process_group("nccl", sys.argv[1], rank=0, world_size=1)
    torch.cuda.set_device(0)
    gains = {}
    for name in CODECS.components:
        torch.manual_seed(0)
        network = nn.Sequential(nn.Linear(40, 50), nn.Tanh(), nn.Linear(50, 50), nn.Tanh(), nn.Linear(50, 1))
        model = DistributedDataParallel(network.cuda(), bucket_cap_mb=0.001)
        state = CompressionState(model, name, error_feedback=name in ("topk", "hsq", "powersgd"))
        model.register_comm_hook(state, compression_hook)
        optimizer, inputs, losses = torch.optim.SGD(model.parameters(), 0.1), torch.randn(64, 40).cuda(), []
        for _ in range(30):
            optimizer.zero_grad()
            losses.append((model(inputs)[:, 0] - inputs[:, 0]).square().mean())
            losses[-1].backward()
            optimizer.step()
        state.load_state_dict(state.state_dict())
        gains[name] = (losses[0] / losses[-1]).item()
    print(json.dumps(gains))
    distributed.destroy_process_group()
"""


@pytest.mark.parametrize(
    ("model", "recipe"),
    [
        ("resnet20", "supervised"),
        ("cnn", small_recipe("quantized") | {"bits": 2}),
        ("bireal8", {"name": "binarized", "activations": "binary", "order": "all"}),
    ],
    ids=["float", "quantized", "binary"],
)
def test_the_score_is_that_of_the_exported_files_on_a_cpu(model, recipe):
    summary = train_on_gpu(model=model, recipe=recipe, data="digits", epochs=2)
    run, score = summary["run_dir"], pytest.approx(summary["metrics"]["test/top1"], abs=0.3)
    assert bitmill.evaluate(run, {"device": CUDA})["test/loss"] == summary["metrics"]["test/loss"]
    for file in ("model.safetensors", "model.onnx"):
        bitmill.export(run, file)
        assert bitmill.evaluate(file)["test/top1"] == score
    on_cpu = bitmill.evaluate("model.safetensors", ON_CPU)
    assert on_cpu["test/top1"] == score
    assert on_cpu["test/loss"] == pytest.approx(summary["metrics"]["test/loss"], rel=1e-3)
    if model == "bireal8":
        assert bitmill.evaluate("model.safetensors", engine="xnor")["test/top1"] == score
    assert all(row["latency_ms"] > 0 for row in bitmill.bench([run, "model.onnx"]))


def test_photos_are_fine_tuned_and_classified():
    data = write_photo_set(count=16) | {"image_size": 32, "augment": {"min_area": 0.5, "flip": True}}
    save_file(timm.create_model("resnet10t").state_dict(), "start.safetensors")
    settings = {"data": data, "model": "timm/resnet10t", "init_from": "start.safetensors", "batch_size": 8}
    run = train_on_gpu(**settings, optimizer="adamw", epochs=6)["run_dir"]
    model = bitmill.load(run, {"device": CUDA})
    assert not next(model.network.parameters()).is_cpu
    ours, theirs = model.predict("photos/test"), bitmill.load(run, ON_CPU).predict("photos/test")
    assert [each["class"] for each in ours] == [Path(each["image"]).parent.name for each in ours]
    assert [each["probability"] for each in ours] == pytest.approx(
        [each["probability"] for each in theirs], abs=1e-5
    )
    picks = bitmill.suggest("photos/train", 3, overrides={"model": "timm/resnet10t", "init_from": run})
    assert len(picks["picks"]) == 3


def test_auto_takes_the_gpu_for_a_check_and_a_run():
    assert bitmill.check(AUTO | {"model": "cnn"})["estimated_seconds"] > 0
    hardware = bitmill.run(AUTO, local=True)["provenance"]["hardware"]
    assert (hardware["device"], hardware["gpu"]) == (CUDA, torch.cuda.get_device_name())


def test_the_hook_trains_under_nccl(monkeypatch):
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        monkeypatch.setenv(name, "lo")
    command = [sys.executable, write("train.py", DDP_SCRIPT), Path("rendezvous").absolute().as_uri()]
    gains = json.loads(subprocess.check_output(command, timeout=300).splitlines()[-1])
    assert min(gains.values()) > 2, gains


@pytest.mark.ray
@pytest.mark.parametrize("exchange", ["allreduce", "parameter-server"])
def test_ray_train_gives_the_local_run(address, exchange):
    compressed = {"compressor": "qsgd"} if exchange == "parameter-server" else {}
    settings = {"model": "cnn", "exchange": {"name": exchange, "users": 2} | compressed}
    summary = bitmill.run(AUTO | settings, address=address)
    assert summary["provenance"]["hardware"]["device"] == CUDA
    assert outcome(summary) == outcome(train_on_gpu("local", **settings))


@pytest.mark.ray
def test_a_sweeps_trials_share_the_card():
    summaries = bitmill.sweep(AUTO | {"model": "cnn", "gpu_share": 0.5, "sweep": {"seeds": 3}})
    for summary in summaries:
        hardware = summary["provenance"]["hardware"]
        assert (hardware["device"], hardware["gpu_share"]) == (CUDA, 0.5) and hardware["concurrency"] > 1
        assert outcome(summary) == outcome(train_on_gpu("local", model="cnn", seed=summary["sweep"]["seed"]))
