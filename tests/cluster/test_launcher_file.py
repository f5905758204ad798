import json
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from ray.autoscaler._private.command_runner import SSHCommandRunner
from typer.testing import CliRunner

from bitmill.cli.main import app
from bitmill.cluster.autoscaling import startable_workers
from bitmill.cluster.capacity import Capacity, Node
from support.experiments import write

ROOT = Path(__file__).parents[2]


def check(text):
    return CliRunner().invoke(
        app, ["check", str(write("cluster.yaml", text)), "--json"], catch_exceptions=False
    )


def filled(name="cluster.yaml"):
    return (ROOT / name).read_text().replace("CHANGE-ME", "10.0.0.1")


@pytest.mark.parametrize("name", ["cluster.yaml", "docs/own-machines.yaml"])
def test_the_shipped_files_want_filling_in_and_are_then_beyond_doubt(name):
    unfilled = check((ROOT / name).read_text())
    assert unfilled.exit_code == 2 and unfilled.stderr.count("fill in 'CHANGE-ME'") in (2, 3)
    assert json.loads(check(filled(name)).stdout)["warnings"] == []


@pytest.mark.parametrize(
    ("old", "new", "part"),
    [
        ("idle_timeout_minutes", "idle_minutes", "'idle_minutes' was unexpected"),
        ("idle_timeout_minutes: 10", "idle_timeout_minutes: soon", "idle_timeout_minutes: Ray refuses it"),
        ("head_node_type: head", "head_node_type: nobody", "Ray refuses it"),
        ("us-west-2", "<your region>", "provider.region: fill in '<your region>'"),
    ],
)
def test_what_ray_would_refuse_is_named(old, new, part):
    result = check(filled().replace(old, new))
    assert result.exit_code == 2 and part in result.stderr


def test_an_open_cluster_is_called_so():
    text = (
        filled().replace("auth_mode: token", "auth_mode: disabled").replace("host=127.0.0.1", "host=0.0.0.0")
    )
    assert len(json.loads(check(text).stdout)["warnings"]) == 2


def test_runs_are_fitted_to_the_workers_that_the_cluster_can_start(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert startable_workers() == []
    write("ray_bootstrap_config.yaml", json.dumps(yaml.safe_load(filled())))
    assert startable_workers() == [Node(4, 1)] * 4
    assert Capacity((Node(0, 0), *startable_workers()), "the cluster").place(4, None, "auto").device == "cuda"


@pytest.mark.skipif(not shutil.which("rsync"), reason="needs rsync")
@pytest.mark.parametrize("name", ["cluster.yaml", "docs/own-machines.yaml"])
def test_the_shipped_files_copy_the_whole_package_and_no_runs(name):
    shutil.copytree(ROOT / "platform", "checkout/platform", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / ".gitignore", "checkout")
    write("checkout/runs/tiny/sweep.json", "{}")
    filters = SSHCommandRunner._create_rsync_filter_args(None, yaml.safe_load(filled(name)))
    subprocess.run(["rsync", "-a", *filters, "checkout/", "copy/"], check=True)
    sent, copied = (
        {each.relative_to(root) for each in Path(root).rglob("*")} for root in ("checkout", "copy")
    )
    assert {each.parts[0] for each in sent - copied} == {"runs"}
