"""The hook in a script such as a user would write, on two processes."""

import json
import runpy
from pathlib import Path

import pytest

from support.experiments import CODEC_PLUGIN, write
from support.workers import FORKS, LOOPBACK

SCRIPT = """
    import copy, io, json, os, pathlib, sys, threading
    import torch
    from torch import distributed, nn
    from torch.nn.parallel import DistributedDataParallel

    from bitmill.compression.codecs.topk import TopK
    from bitmill.compression.hook import CompressionState, compression_hook
    from bitmill.compression.registry import CODECS

    sys.path.insert(0, os.getcwd())
    from mine import Threshold

    os.environ["GLOO_SOCKET_IFNAME"] = interface
    distributed.init_process_group("gloo", f"file://{os.getcwd()}/rendezvous", rank=rank, world_size=2)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    START = nn.Sequential(nn.Linear(40, 50), nn.Tanh(), nn.Linear(50, 50), nn.Tanh(), nn.Linear(50, 1))
    INPUTS = torch.randn(2, 64, 40)[rank]

    def train(codec, restart_at=None, overflow_at=None, bucket_mb=0.001, **options):
        network, losses, saved = copy.deepcopy(START), [], None
        for step in range(30):
            if step in (0, restart_at):
                network = copy.deepcopy(network)
                optimizer = torch.optim.SGD(network.parameters(), 0.1)
                model = DistributedDataParallel(network, bucket_cap_mb=bucket_mb)
                state = codec and CompressionState(model, codec, **options)
                if codec:
                    model.register_comm_hook(state, compression_hook)
                if saved:
                    loaded = torch.load(io.BytesIO(saved.getvalue()), weights_only=True)
                    if options["error_feedback"] is True:  # As the first release saved it.
                        del loaded["epoch"], loaded["error_feedback"]
                    state.load_state_dict(loaded)
            if codec and step % 5 == 0:
                state.start_epoch(step // 5)
            if step == overflow_at:
                # Only in the last bucket, when the others have been exchanged already.
                spoil = network[0].bias.register_hook(lambda each: each * (float("inf") if rank else 1))
                model(INPUTS).sum().backward()
                spoil.remove()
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

    def hooked(codec):
        model = DistributedDataParallel(copy.deepcopy(START), bucket_cap_mb=0.001)
        model.register_comm_hook(CompressionState(model, codec), compression_hook)
        for _ in range(2):  # DDP has one bucket until it has seen a backward pass.
            model(INPUTS).sum().backward()
        return model

    class Watched(Threshold):
        decoded, fails = threading.Event(), False

        def decode(self, payload, size):
            self.decoded.set()
            if self.fails:
                raise KeyError("broken")
            return super().decode(payload, size)

    def overlaps():
        model, seen = hooked(Watched(0.5)), []
        Watched.decoded.clear()
        # The first layer's gradient is held back until a later layer's has been exchanged.
        model.module[0].weight.register_hook(lambda _: seen.append(Watched.decoded.wait(60)))
        model(INPUTS).sum().backward()
        return seen

    def error():
        model = hooked(codec := Watched(0.5))
        codec.fails = rank == 1
        try:
            model(INPUTS).sum().backward()
        except Exception as raised:
            return f"{type(raised).__name__}: {raised}"

    def worked(scaler=None, **options):
        model = DistributedDataParallel(nn.Linear(2, 1, bias=False))
        state = CompressionState(model, TopK(ratio=2), bypass_size=0, grad_scaler=scaler, **options)
        means, optimizer = [], torch.optim.SGD(model.parameters(), 0)
        model.register_comm_hook(state, compression_hook)
        for _ in range(2):
            model.zero_grad()
            loss = model(torch.tensor([[4.0, 2.0], [2.0, 8.0]])[rank]).sum()
            (scaler.scale(loss) if scaler else loss).backward()
            if scaler:
                scaler.step(optimizer), scaler.update()
            means.append(model.module.weight.grad[0].tolist())
        return means

    results = {"ddp": train(None), "mine": train(Threshold(0.5))}
    # In one bucket, which takes a third of the collectives. The runs below have many.
    results |= {name: train(name, bucket_mb=25) for name in CODECS.components}
    for name, codec, options in (
        ("hsq", "hsq", {"error_feedback": True}),
        ("powersgd", "powersgd", {"error_feedback": True}),
        ("ef21", "qsgd", {"error_feedback": "ef21"}),
        ("dgc", "stc", {"error_feedback": "dgc", "feedback_momentum": 0.5, "warmup_epochs": 4}),
    ):
        results[f"{name} whole"] = train(codec, bucket_mb=25, **options)
        results[f"{name} broken"] = train(codec, restart_at=7, overflow_at=3, **options)
    rules = {"ef21": worked(error_feedback="ef21")}
    rules["scaled"] = worked(torch.amp.GradScaler("cpu", growth_interval=1), error_feedback="ef21")
    rules["dgc"] = worked(error_feedback="dgc", feedback_momentum=0.75)
    found = {"runs": results, "rules": rules, "overlaps": overlaps(), "error": error()}
    pathlib.Path(f"{rank}.json").write_text(json.dumps(found))
    distributed.destroy_process_group()
"""


def test_a_plain_ddp_script_trains_with_every_codec():
    write("train.py", SCRIPT), write("mine.py", CODEC_PLUGIN)
    ranks = [{"rank": rank, "interface": LOOPBACK} for rank in (0, 1)]
    processes = [FORKS.Process(target=runpy.run_path, args=("train.py", each)) for each in ranks]
    for process in processes:
        process.start()
    for process in processes:
        process.join(300)
        process.kill()
    first, second = (json.loads(Path(f"{rank}.json").read_text()) for rank in (0, 1))

    assert first["overlaps"] == second["overlaps"] == [True]
    assert first["error"].startswith("RuntimeError: compression failed on rank 1")
    assert second["error"].startswith("BadMessage") and "broken" in second["error"]
    assert first["rules"].pop("scaled") == second["rules"].pop("scaled") == first["rules"]["ef21"]
    assert first["rules"] == second["rules"] == {"ef21": [[2, 4], [3, 5]], "dgc": [[2, 4], [0, 6.75]]}
    first, second = first["runs"], second["runs"]
    assert first["none"]["weights"] == pytest.approx(first["ddp"]["weights"], abs=1e-5)
    for name, result in first.items():
        assert result["weights"] == second[name]["weights"], name
        assert result["gain"] > 2, name
        assert name in ("ddp", "none") or (
            result["ratio"] > 2 and result["weights"] != first["none"]["weights"]
        ), name
    for name in ("hsq", "powersgd", "ef21", "dgc"):  # In one bucket or many, interrupted or not.
        assert first[f"{name} broken"] == first[f"{name} whole"]
