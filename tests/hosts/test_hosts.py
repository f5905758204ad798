"""A real cluster from `ray up`, on three hosts. `make test-hosts` runs these, as root."""

import json
import subprocess

import pytest

import bitmill
from bitmill.config.yaml_text import to_yaml
from hosts import Hosts, why_impossible
from support.command import wait_for
from support.experiments import TINY, assert_close, outcome, write, write_idx_set
from support.faults import SERVER, Trap, titled

pytestmark = pytest.mark.skipif(why_impossible() is not None, reason=str(why_impossible()))


@pytest.fixture(scope="module")
def hosts():
    with Hosts() as built:
        built.ray_up()
        yield built
        built.ray_down()
        wait_for(lambda: not titled(built.head.processes(), "raylet"), seconds=60)


@pytest.fixture
def folder(hosts, request):
    (shared := hosts.shared / request.node.name).mkdir()
    return shared


def launch(hosts, folder, verb, settings, out="runs"):
    command = [
        "bitmill",
        verb,
        write(folder / "e.yaml", to_yaml(settings)),
        "--address",
        "auto",
        "--out",
        out,
        "--json",
    ]
    return hosts.head.start(command, folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def result_of(process):
    stdout, stderr = process.communicate(timeout=600)
    assert process.returncode == 0, stderr
    return json.loads(stdout)


def refusal_of(process):
    stderr = process.communicate(timeout=600)[1]
    assert process.returncode == 2, stderr
    return stderr


def test_every_host_runs_the_copy_that_the_shipped_mounts_make(hosts):
    for host in hosts.all:
        file = host.run("python", "-c", "import bitmill.runs.folder as found; print(found.__file__)")
        assert file.startswith(str(host.home / "bitmill")) and not (host.home / "bitmill/.venv").exists()


def test_ddp_spans_the_hosts(hosts, folder):
    trap = Trap(folder)
    settings = trap.settings(workers=3)
    process = launch(hosts, folder, "run", settings)
    assert {host for host, _ in trap.caught(3, process)} == {"host0", "host1", "host2"}
    trap.release()
    assert_close(result_of(process), bitmill.run(settings, local=True))


def test_a_submitted_sweep_with_a_server_spans_the_hosts(hosts, folder):
    trap = Trap(folder)
    settings = trap.settings(exchange=SERVER, sweep={"seeds": 3})
    arguments = [write(folder / "e.yaml", to_yaml(settings)), "--out", folder / "runs", "--json"]
    job = json.loads(hosts.head.run("bitmill", "submit", "sweep", *arguments))
    assert len({host for host, _ in trap.caught(3)}) == 3
    trap.release()
    assert "Ranked by val/top1" in hosts.head.run("sh", "-c", job["follow"])
    theirs = bitmill.sweep(settings, out=folder / "runs", address="nothing is left to train")
    assert list(map(outcome, theirs)) == list(map(outcome, bitmill.sweep(settings, local=True)))


def test_a_worker_and_its_own_server_use_no_link(hosts, folder):
    """Each of the three sends two thirds of its gradient, and its third of the mean twice."""
    data = {"name": "synthetic", "size": 60, "image_size": 32, "classes": 10}
    settings = TINY | {"data": data, "batch_size": 12, "workers": 3, "exchange": "parameter-server"}
    before = [host.traffic() for host in hosts.all]
    summary = result_of(launch(hosts, folder, "run", settings))
    gradients = summary["metrics"]["bytes/up"] / 3
    for host, (sent, _) in zip(hosts.all, before, strict=True):
        assert host.traffic()[0] - sent < 1.7 * gradients
    assert outcome(summary) == outcome(bitmill.run(settings, local=True))


def test_a_job_needs_the_token(hosts):
    script = "import http.client as h; c = h.HTTPConnection('127.0.0.1:8265'); c.request('GET', '/api/jobs/')"
    script += "; print(c.getresponse().status)"
    assert hosts.head.run("python", "-c", script) == "401\n"


def test_storage_or_data_that_a_node_lacks_is_reported_with_its_name(hosts, folder):
    unshared = refusal_of(launch(hosts, folder, "run", TINY, out="/tmp/private"))
    assert all(f"{name} (10.77" in unshared for name in ("host1", "host2")) and "does not share" in unshared

    write_idx_set(hosts.head.tmp / "mnist")
    write_idx_set(hosts.all[1].tmp / "mnist", seed=1)
    write(hosts.all[2].tmp / "mnist/train-images-idx3-ubyte.gz", "")
    settings = TINY | {"data": {"name": "mnist", "root": "/tmp/mnist", "val_size": 10}}
    lines = sorted(
        line.partition("The node ")[2]
        for line in refusal_of(launch(hosts, folder, "run", settings)).splitlines()
    )
    assert lines[-2].startswith("host1") and "other images" in lines[-2]
    assert lines[-1].startswith("host2") and "cannot read what the run needs" in lines[-1]
    assert not list(folder.glob("runs/*/*/checkpoints"))


def test_a_node_with_another_bitmill_is_named(hosts, folder):
    file = hosts.all[2].home / "bitmill/platform/bitmill/recipes/orders.py"
    file.write_text((source := file.read_text()) + "\n")
    try:
        errors = refusal_of(launch(hosts, folder, "run", TINY))
    finally:
        file.write_text(source)
    assert "host2" in errors and "host1" not in errors and "bitmill's source" in errors


def test_a_whole_host_is_lost(hosts, folder):
    """It comes last, since the host stays away."""
    trap = Trap(folder)
    settings = trap.settings(workers=2, exchange=SERVER | {"servers": None})
    process = launch(hosts, folder, "run", settings)
    working = sorted(host for host, _ in trap.caught(2, process))
    serving = [host.name for host in hosts.all for _ in titled(host.processes(), "ParameterServerActor")]
    assert serving == working
    name = working[-1]
    next(host for host in hosts.all if host.name == name).lose()
    trap.release()
    summary = result_of(process)
    assert [each["first_step"] for each in summary["provenance"]["attempts"]] == [0, 4]
    assert outcome(summary) == outcome(bitmill.run(settings, local=True))
