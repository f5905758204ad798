"""The real thing. Each launch costs many seconds, so a test looks at several things."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import torch

import bitmill
from bitmill.config.yaml_text import to_yaml
from bitmill.runs.files import read_json
from support.command import start, wait_for
from support.experiments import CODEC_PLUGIN, TINY, folder_of, outcome, train, write
from support.faults import SERVER, Trap, is_gone, titled

pytestmark = pytest.mark.ray

TOPK = {"name": "parameter-server", "users": 4, "compressor": "topk", "error_feedback": True}

# Notes who trains it, and is slow or broken on request.
WITNESS = """
    import os, pathlib, time
    from torch import nn
    from neighbour import WIDTH

    HERE = pathlib.Path(__file__).parent

    class Net(nn.Sequential):
        def forward(self, x):
            if self.training and len(x) > 2:
                (HERE / f"pid-{os.getpid()}").write_text(os.environ["HOME"])
                if (HERE / "slow").exists():
                    time.sleep(0.05)
                if self.fault == "die":
                    os._exit(1)
            return super().forward(x)

    def build(fault=None):
        hidden = nn.Linear(64, WIDTH), nn.BatchNorm1d(WIDTH), nn.Dropout(0.3)
        net = Net(nn.Flatten(), *hidden, nn.Linear(WIDTH, 10))
        net.fault = fault
        return net
"""
CARD_WITNESS = """
    import os, pathlib, time
    import bitmill
    from torch import nn

    def build():
        here = pathlib.Path(__file__).parent
        if "RAY_JOB_ID" in os.environ:
            (here / f"card-{os.getpid()}").write_text(os.environ["CUDA_VISIBLE_DEVICES"])
            for _ in range(1200):
                time.sleep(0.05 * (len(list(here.glob("card-*"))) < 2))
            raise bitmill.InputError("far enough", "model")
        return nn.Sequential(nn.Flatten(), nn.Linear(64, 10))
"""
PLUGIN = "mon modèle/net.py:build"


@pytest.fixture(autouse=True)
def _plugin(_own_folder):
    write("mon modèle/net.py", WITNESS)
    write("mon modèle/neighbour.py", "WIDTH = 32")


def witnesses():
    return list(Path("mon modèle").glob("pid-*"))


@pytest.mark.skipif(
    len(psutil.Process().cpu_affinity()) < 2 if sys.platform == "linux" else True,
    reason="needs Linux and two cores",
)
def test_embedded_ray_is_private_checkpoints_on_sigterm_and_leaves_nothing(tmp_path):
    settings = {"model": PLUGIN, "data": "digits", "epochs": 2, "exchange": TOPK, "workers": 2}
    slow, home = write("mon modèle/slow", ""), tmp_path / "home"
    home.mkdir()
    file = write("e.yaml", to_yaml(TINY | settings))
    process = start("run", file, "--json", "--out", "mes runs #1%20", env=os.environ | {"HOME": str(home)})
    try:
        wait_for(lambda: len(witnesses()) == 2, process)
        started = psutil.Process(process.pid).children(recursive=True)
        listening = {
            connection.laddr.ip.removeprefix("::ffff:")
            for connection in psutil.net_connections("tcp")
            if connection.status == psutil.CONN_LISTEN and connection.pid in {each.pid for each in started}
        }
        titles = [" ".join(each.cmdline()) for each in started if not is_gone(each)]
        environment = started[0].environ()
        os.killpg(process.pid, signal.SIGTERM)
        stdout, stderr = process.communicate(timeout=120)
    finally:
        process.kill()
    summary = json.loads(stdout)

    assert (process.returncode, summary["status"]) == (128 + signal.SIGTERM, "interrupted")
    assert 0 < summary["steps"] < 102
    assert listening == {"127.0.0.1"}
    assert sum("ParameterServerActor" in title for title in titles) == 1
    assert environment["RAY_AUTH_MODE"] == "token"
    assert {file.read_text() for file in witnesses()} == {str(home)}
    assert not list(home.iterdir())
    assert all(map(is_gone, started))
    assert not Path(environment["BITMILL_EMBEDDED_RAY"]).exists()
    assert "Started a local Ray" in Path(summary["run_dir"], "ray.log").read_text()
    assert len(stderr.splitlines()) <= 3

    slow.unlink()
    assert outcome(train(out="mes runs #1%20", **settings)) == outcome(train(out="whole", **settings))


def test_killing_the_command_ends_its_ray_and_frees_the_run():
    process = start("run", write("e.yaml", to_yaml(TINY)))
    try:
        command = psutil.Process(process.pid)
        wait_for(
            lambda: any("gcs_server" in each.name() for each in command.children(recursive=True)), process
        )
        started = command.children(recursive=True)
    finally:
        process.kill()
    process.communicate()
    wait_for(lambda: all(map(is_gone, started)), seconds=60)
    assert train()["status"] == "finished"


def test_pretraining_probe_runs_and_the_run_itself_share_one_ray(address):
    first = write("first.yaml", to_yaml(TINY | {"name": "first", "model": PLUGIN}))
    settings = {"model": PLUGIN, "recipe": {"name": "binarized", "order": "descending"}, "init_from": first}
    summary = bitmill.run(TINY | settings, address=address)
    logs = [file.read_text() for file in Path("runs").rglob("ray.log")]
    assert len(summary["probes"]) == 2 and len(logs) == 3
    assert sum(log.count("Connected to Ray cluster") for log in logs) == 1
    assert outcome(summary) == outcome(train(out="alone", **settings))


def test_more_workers_than_the_cluster_has_is_refused(address):
    with pytest.raises(bitmill.InputError, match="4 workers need a CPU each, and the cluster has 3 CPUs"):
        bitmill.run(TINY | {"workers": 4}, address=address)


def test_an_address_where_nothing_listens_is_refused():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(bitmill.InputError, match="nothing answers"):
            bitmill.run(TINY, address=f"127.0.0.1:{unused.getsockname()[1]}")


def test_reused_trials_and_servers_resume_ordinary_runs_under_codecs_of_every_kind(address):
    """The server takes two rounds, a plug-in's codec and a residual of its own."""
    compressors = ["none", "hsq", "powersgd", f"{write('mine.py', CODEC_PLUGIN)}:Threshold"]
    variants = {"early": {}, "late": {"recipe.epochs_per_layer": 2, "schedule.milestones": [3]}}
    settings = TINY | {
        "model": PLUGIN,
        "recipe": "binarized",
        "schedule": {"name": "step", "milestones": [1]},
        "exchange": TOPK | {"two_phase": True},
        "sweep": {"space": {"exchange.compressor": compressors}, "variants": variants, "concurrency": 2},
    }
    bitmill.sweep(settings, {"stop_after_steps": 3}, local=True)
    bitmill.sweep(settings, {"stop_after_steps": 6}, address=address)
    assert len(witnesses()) - 1 in (1, 2)
    summaries = bitmill.sweep(settings, local=True)
    assert len({summary["weights_sha256"] for summary in summaries}) == 8
    for summary in summaries:
        assert [each["first_step"] for each in summary["provenance"]["attempts"]] == [0, 3, 9]
        assert outcome(summary) == outcome(bitmill.run(summary["run_dir"], out="alone", local=True))


def test_long_messages_of_many_users_queue_for_several_servers(address):
    """Each is 1 MB a bucket, so the second worker's are too far ahead to be sent at once."""
    data = {"name": "synthetic", "size": 200, "image_size": 32, "classes": 10}
    exchange = {"name": "parameter-server", "users": 48, "servers": 3}
    settings = {"data": data, "batch_size": 48, "epochs": 1, "exchange": exchange}
    summary = bitmill.run(TINY | settings | {"workers": 2}, address=address)
    assert outcome(summary) == outcome(train(out="alone", **settings))


def test_a_sweep_stops_early_and_outlives_a_dead_trial(address):
    variants = {"dead": {"model.fault": "die"}, "slow": {"optimizer.lr": 1e-5}, "fast": {}}
    block = {"variants": variants, "early_stopping": {"name": "asha", "grace_epochs": 2}, "concurrency": 1}
    settings = TINY | {"model": PLUGIN, "max_restarts": 1}
    winner, loser, dead = bitmill.sweep(settings | {"sweep": block}, address=address)
    assert [(each["status"], each["epochs"]) for each in (winner, loser)] == [("finished", 4), ("stopped", 2)]
    assert outcome(winner) == outcome(train(out="alone", model=PLUGIN))
    assert dead["status"] == folder_of(dead).summary()["status"] == "failed"
    assert "died" in dead["error"] and len(folder_of(dead).summary()["provenance"]["attempts"]) == 2


def test_a_sweep_says_that_it_waits_for_room_and_when_interrupted_checkpoints_and_continues(address):
    hog = "import ray, sys; ray.init(sys.argv[1]); group = ray.util.placement_group([{'CPU': 3}])"
    hog += "; group.wait(120); open('full', 'w'); sys.stdin.read()"
    slow = write("mon modèle/slow", "")
    settings = TINY | {"model": PLUGIN, "data": "digits", "epochs": 3, "threads": 3, "sweep": {"seeds": 3}}
    command = "sweep", write("e.yaml", to_yaml(settings)), "--json", "--address", address
    with subprocess.Popen([sys.executable, "-c", hog, address], stdin=subprocess.PIPE) as holder:
        wait_for(Path("full").exists, holder)
        process = start(*command, env=os.environ | {"BITMILL_WAIT_MINUTES": "2"})
        said = next((line for line in process.stderr if "Waiting" in line), "")
    try:
        wait_for(
            lambda: any(
                (read_json(file) or {}).get("step") for file in Path().glob("runs/*/*/progress.json")
            ),
            process,
        )
        os.killpg(process.pid, signal.SIGINT)
        summaries = json.loads(process.communicate(timeout=120)[0])
    finally:
        process.kill()
    assert "for a trial's 3 CPU, for up to 2 min" in said
    assert process.returncode == 128 + signal.SIGINT
    assert [each["status"] for each in summaries] == ["interrupted"] * 3
    [steps] = [each["steps"] for each in summaries if each["steps"]]
    slow.unlink()
    finished = bitmill.sweep("e.yaml", ["threads=1"], local=True)
    assert sorted(each["provenance"]["attempts"][-1]["first_step"] for each in finished) == [0, 0, steps]


@pytest.mark.skipif(not torch.version.cuda, reason="a GPU node with torch's CPU build is refused")
def test_trials_with_a_share_of_a_gpu_hold_one_card_together(address):
    """The shared Ray only counts a GPU, so each trial stops short of using it."""
    write("card.py", CARD_WITNESS)
    settings = TINY | {"model": "card.py:build", "device": "cuda", "gpu_share": 0.5, "sweep": {"seeds": 2}}
    assert {each["error"] for each in bitmill.sweep(settings, address=address)} == {"model: far enough"}
    assert [file.read_text() for file in Path().glob("card-*")] == ["0", "0"]


def test_a_killed_worker_costs_nothing_but_time_and_one_workers_error_is_not_retried(address):
    trap = Trap()
    settings = trap.settings(workers=2, exchange=SERVER)
    process = start("run", write("e.yaml", to_yaml(settings)), "--json", "--address", address)
    try:
        os.kill(trap.caught(2, process)[1][1], signal.SIGKILL)
        trap.release(then="raise")
        stdout, stderr = process.communicate(timeout=240)
    finally:
        process.kill()
    assert "Restart 1 of 3, from step 4" in stderr
    assert re.fullmatch(r"KeyError: 'only on rank 1' \(.*net\.py:\d+\)", json.loads(stdout)["error"])
    summary = bitmill.run(settings, local=True)
    assert [each["first_step"] for each in summary["provenance"]["attempts"]] == [0, 4, 8]
    assert outcome(summary) == outcome(bitmill.run(settings, out="whole", local=True))


def test_a_killed_server_loses_no_finished_round_and_a_hung_worker_fails_the_run(address):
    """Each worker trains one user a round, for two steps. So its seventh pass is in its fourth round."""
    trap, users = Trap(), {"users": 4, "participation": 0.5, "local_steps": 2, "server_optimizer": "fedavgm"}
    exchange = SERVER | {"name": "federated", "compressor": {"name": "stc", "ratio": 20}} | users
    settings = trap.settings(workers=2, exchange=exchange | {"timeout_seconds": 5}, batch_size=6)

    def kill_the_server():
        _, leader = trap.caught(2)[0]
        # Earlier tests' servers may be among them.
        servers = titled(psutil.Process(leader).parent().children(recursive=True), "ParameterServerActor")
        max(servers, key=psutil.Process.create_time).kill()
        trap.release(then="hang")

    hung = r"^TimeoutError: users \[\d\] sent nothing for round 6 in 5 s$"
    with ThreadPoolExecutor(1) as thread, pytest.raises(bitmill.RunFailed, match=hung) as failure:
        thread.submit(kill_the_server)
        bitmill.run(settings, address=address)
    assert failure.value.summary["notices"] == [
        "Restart 1 of 3, from step 3: the parameter server's process died."
    ]
    summary = bitmill.run(settings, local=True)
    assert [each["first_step"] for each in summary["provenance"]["attempts"]] == [0, 3, 6]
    assert outcome(summary) == outcome(bitmill.run(settings, out="whole", local=True))
