import json
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import bitmill
from bitmill.cli.main import app
from bitmill.commands.catalog import REGISTRIES
from bitmill.config.sources import read_source
from bitmill.config.yaml_text import to_yaml
from bitmill.experiment.schema import Experiment
from bitmill.planning.bundle import PATH_KEYS, Bundle
from bitmill.report.analysis.index import list_runs
from support.command import wait_for
from support.experiments import CODEC_PLUGIN, DROPOUT_NET, TINY, write
from support.faults import Trap
from support.photos import write_classes


def test_a_bundle_means_the_same_elsewhere_and_without_the_originals(monkeypatch, tmp_path):
    write("mine/lib/net.py", "from helper import build")
    write("mine/lib/helper.py", DROPOUT_NET.replace("width=32", "width=32, note=None"))
    write("mine/codec.py", CODEC_PLUGIN)
    write("mine/order.json", '["6", "2"]')
    write_classes("photos", count=14)
    base = {
        "data": {"name": "folder", "root": "../../photos", "image_size": 8, "loader_workers": 0},
        "model": {"name": "net.py:build", "note": "1e4"},
    }
    write("mine/lib/base.yaml", to_yaml(TINY | base))
    write("mine/lib/pre.yaml", "extends: base.yaml\nepochs: 1")
    write(
        "mine/é 1.yaml",
        """
        extends: lib/base.yaml
        init_from: lib/pre.yaml
        teacher: lib/pre.yaml
        recipe: {name: binarized, order: order.json}
        exchange: parameter-server
        sweep: {space: {exchange.compressor: [none, "codec.py:Threshold"]}}
        """,
    )
    source, out = (
        read_source("mine/é 1.yaml", ["optimizer.lr=1e-2", "schedule={name: step, milestones: [50%]}"]),
        tmp_path / "runs",
    )
    ours = bitmill.sweep(source, out=out, local=True)
    file, *overrides = Bundle(Path("job")).add_experiment(source)
    Path("mine").rename("gone")
    monkeypatch.chdir("job")
    theirs = bitmill.sweep(file, overrides, out=out, local=True)
    assert [each | {"sweep": None} for each in theirs] == [each | {"sweep": None} for each in ours]


def test_the_bundle_knows_every_key_that_takes_a_path():
    schemas = [
        Experiment,
        *(each for registry in REGISTRIES.values() for each in registry.components.values()),
    ]
    keys = {
        key
        for schema in schemas
        for key, field in schema.model_fields.items()
        if "Path" in str(field.annotation)
    }
    assert keys == PATH_KEYS | {"order", "init_from", "teacher"}


@pytest.mark.parametrize(
    ("verb", "settings", "options", "part"),
    [
        ("eval", {}, {}, "run, sweep or minimize"),
        ("run", {}, {"out": "runs"}, "absolute path"),
        ("run", {}, {"address": "127.0.0.1:6379"}, "URL of Ray's dashboard"),
        ("run", {"epoch": 1}, {}, "unknown key"),
        ("sweep", {}, {}, "sweep: is missing"),
    ],
)
def test_a_job_that_cannot_work_is_not_sent(verb, settings, options, part):
    with pytest.raises(bitmill.InputError, match=part):
        bitmill.submit(verb, TINY | settings, **{"out": "/runs", "address": "http://127.0.0.1:9"} | options)


@pytest.mark.ray
def test_a_job_runs_detached_and_the_printed_command_stops_it_with_a_checkpoint(address, _shared_ray):
    """Its workers are no forks, as on a real cluster."""
    trap, out = Trap(), Path("runs").absolute()
    file = write("e.yaml", to_yaml(trap.settings(epochs=10_000, workers=2)))
    arguments = [
        "submit",
        "run",
        str(file),
        "--out",
        str(out),
        "--address",
        f"http://{_shared_ray.dashboard}",
        "--json",
    ]
    job = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)
    trap.caught(2)
    trap.release()
    subprocess.run(
        f"{Path(sys.executable).parent}/{job['stop']}", shell=True, check=True, capture_output=True
    )
    [summary] = wait_for(lambda: [each for each in list_runs(out) if each["status"] != "running"])
    assert summary["status"] == "interrupted" and summary["steps"] >= 7
    assert _shared_ray.folder.is_dir()
    resumed = bitmill.run(file, ["stop_after_steps=1"], local=True)
    assert (resumed["id"], resumed["steps"]) == (summary["id"], summary["steps"] + 1)
