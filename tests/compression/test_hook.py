"""The hook in a script such as a user would write, on two processes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.experiments import CODEC_PLUGIN, write

SCRIPT = """
    import copy, io, json, sys
    import torch
    from torch import distributed, nn
    from torch.nn.parallel import DistributedDataParallel

    from bitmill.compression.hook import CompressionState, compression_hook
    from bitmill.compression.registry import CODECS
    from mine import Threshold

    rank, rendezvous = int(sys.argv[1]), sys.argv[2]
    distributed.init_process_group("gloo", rendezvous, rank=rank, world_size=2)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    START = nn.Sequential(nn.Linear(40, 50), nn.Tanh(), nn.Linear(50, 50), nn.Tanh(), nn.Linear(50, 1))
    INPUTS = torch.randn(2, 64, 40)[rank]

    def train(codec, restart_at=None, overflow_at=None, **options):
        network, losses, saved = copy.deepcopy(START), [], None
        for step in range(30):
            if step in (0, restart_at):
                network = copy.deepcopy(network)
                optimizer = torch.optim.SGD(network.parameters(), 0.1)
                model = DistributedDataParallel(network, bucket_cap_mb=0.001)
                state = codec and CompressionState(model, codec, **options)
                if codec:
                    model.register_comm_hook(state, compression_hook)
                if saved:
                    state.load_state_dict(torch.load(io.BytesIO(saved.getvalue()), weights_only=True))
            if step == overflow_at:
                (model(INPUTS).sum() * (float("inf") if rank else 1)).backward()
                assert not any(each.grad.isfinite().any() for each in network.parameters())
            optimizer.zero_grad()
            loss = (model(INPUTS)[:, 0] - INPUTS[:, 0]).square().mean()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
            if step + 1 == restart_at:
                torch.save(state.state_dict(), saved := io.BytesIO())
        return {
            "weights": torch.cat([each.flatten() for each in network.parameters()])[::50].tolist(),
            "gain": losses[0] / losses[-1],
            "ratio": state and state.bytes_dense / state.bytes_sent,
        }

    results = {"ddp": train(None), "mine": train(Threshold(0.5))}
    results |= {name: train(name) for name in CODECS.components}
    for name in ("hsq", "powersgd"):
        results[f"{name} whole"] = train(name, error_feedback=True)
        results[f"{name} broken"] = train(name, restart_at=7, overflow_at=3, error_feedback=True)
    print(json.dumps(results))
    distributed.destroy_process_group()
"""


def test_a_plain_ddp_script_trains_with_every_codec():
    write("train.py", SCRIPT), write("mine.py", CODEC_PLUGIN)
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    commands = ([sys.executable, "train.py", rank, Path("rendezvous").absolute().as_uri()] for rank in "01")
    processes = [subprocess.Popen(command, env=variables, stdout=subprocess.PIPE) for command in commands]
    try:
        first, second = (json.loads(each.communicate(timeout=300)[0].splitlines()[-1]) for each in processes)
    finally:
        for process in processes:
            process.kill()

    assert first["none"]["weights"] == pytest.approx(first["ddp"]["weights"], abs=1e-5)
    for name, result in first.items():
        assert result["weights"] == second[name]["weights"], name
        assert result["gain"] > 2, name
        assert name in ("ddp", "none") or (
            result["ratio"] > 2 and result["weights"] != first["none"]["weights"]
        ), name
    for name in ("hsq", "powersgd"):
        assert first[f"{name} broken"] == first[f"{name} whole"]
