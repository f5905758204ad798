import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from rich.console import Console
from typer.main import get_command
from typer.testing import CliRunner

from bitmill.cli.main import app
from bitmill.cli.model_tables import show_export
from bitmill.cli.run_tables import show_run
from bitmill.commands.catalog import REGISTRIES
from bitmill.config.yaml_text import to_yaml
from support.command import start, wait_for
from support.experiments import TINY, outcome, train, write


@pytest.fixture(autouse=True)
def _experiment_file(_own_folder):
    write("e.yaml", to_yaml(TINY | {"sweep": {"space": {"optimizer.lr": [0.05, 1e-4]}, "seeds": 2}}))


def bitmill(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_run_shows_epochs_then_a_table_and_ls_lists_it():
    assert bitmill("ls").stdout == "No runs.\n"
    result = bitmill("run", "e.yaml", "--local", "name=[b]x")
    assert result.exit_code == 2
    result = bitmill("run", "e.yaml", "--local", "name=a[bold]")
    [summary] = json.loads(bitmill("ls", "--json").stdout)
    assert result.exit_code == 0
    assert [line[:9] for line in result.stderr.splitlines()] == [f"epoch {n}/4" for n in range(1, 5)]
    assert f"Finished after 16 steps: runs/a[bold]/{summary['id']}" in result.stdout
    for shown in (result.stdout, bitmill("ls", "runs").stdout):
        assert f"{summary['metrics']['test/top1']:.2f}" in shown


def test_an_export_names_the_layers_that_stayed_float_by_reason():
    check = {"agreeing": 2, "images": 2, "source": "noise", "largest_difference": 0}
    result = {"file": "m.onnx", "bytes": 100, "float_bytes": 100, "check": check}
    reasons = {"stem": "too wide", "odd": "grouped", "head": "too wide"}
    console = Console(record=True, width=200)
    show_export(console, result | {"integer_layers": [], "float_layers": {}})
    assert len(console.export_text().splitlines()) == 2
    show_export(console, result | {"integer_layers": ["a", "b"], "float_layers": reasons})
    assert console.export_text().splitlines()[:4] == [
        "Wrote m.onnx: 100 bytes.",
        "Layers that run on integers: 2 of 5.",
        "Stayed float (too wide): stem, head",
        "Stayed float (grouped): odd",
    ]


def test_a_run_that_sent_no_gradients_shows_none():
    summary = train(exchange={"name": "allreduce", "users": 2}, epochs=1)
    summary["metrics"] |= {"bytes/up": 0, "bytes/down": 0}
    del summary["metrics"]["bytes/ratio"], summary["metrics"]["train/top1"]
    show_run(console := Console(record=True), summary)
    assert "gradients" not in console.export_text()


def test_json_is_alone_on_standard_output_even_if_a_plugin_prints():
    source = """
        from torch import nn
        print("hello")
        def build(): return nn.Sequential(nn.Flatten(), nn.Linear(64, 10))
    """
    write("net.py", source)
    result = bitmill("run", "e.yaml", "model=net.py:build", "--local", "--json")
    assert json.loads(result.stdout)["status"] == "finished"
    assert "hello" in result.stderr


def test_sweep_ends_with_the_ranked_table():
    lines = [
        line.split() for line in bitmill("sweep", "e.yaml", "--local").stdout.splitlines() if line.strip()
    ]
    assert lines[0] == ["#", "lr", "seeds", "val/top1±sd", "test/top1±sd", "bytes/up", "seconds"]
    assert [line[:3] for line in lines[2:4]] == [["1", "0.05", "2"], ["2", "0.0001", "2"]]
    assert len(json.loads(bitmill("sweep", "e.yaml", "--json").stdout)) == 4


def test_check_and_list():
    shown = bitmill("check", "e.yaml", "recipe=binarized").stdout
    assert "epoch 2: classifier.0 turns binary" in shown and "4 trials" in shown
    assert json.loads(bitmill("check", "e.yaml", "--json").stdout)["settings"]["optimizer"]["lr"] == 0.05
    listed, shown = json.loads(bitmill("list", "--json").stdout), bitmill("list").stdout
    for kind, registry in REGISTRIES.items():
        assert [entry["name"] for entry in listed[kind]] == [
            *registry.components,
            *(f"{each}/NAME" for each in registry.families),
        ]
        assert all(entry["summary"] and entry["name"] in shown for entry in listed[kind])


@pytest.mark.parametrize("verb", ["run", "sweep", "check"])
def test_wrong_input_exits_with_2(verb):
    result = bitmill(verb, "e.yaml", "epoch=3", "--json")
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr.startswith("Error: override 'epoch=3': epoch: unknown key. Did you mean 'epochs'?")


@pytest.mark.parametrize("verb", ["run", "sweep"])
def test_a_failure_exits_with_1(verb):
    result = bitmill(verb, "e.yaml", "optimizer.lr=1e30", "--local")
    assert result.exit_code == 1
    assert "training diverged" in result.output


@pytest.mark.parametrize(
    "arguments",
    [["--help"], ["ls"], ["report"], ["run", "huge.yaml"], ["sweep", "e.yaml", "sweep.seeds=1e9"]],
)
def test_quick_answers_import_neither_torch_nor_ray(arguments):
    train()
    write("huge.yaml", "#" * 2_000_000)
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "bitmill", *arguments], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == (0 if len(arguments) == 1 else 2)
    assert "typer" in imported
    assert not imported & {"torch", "ray"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_checkpoints_mid_epoch_and_the_same_command_continues(number):
    source = """
        import pathlib, time
        from torch import nn

        class Net(nn.Sequential):
            def forward(self, x):
                if self.training and len(x) == 24 and pathlib.Path("slow").exists():
                    pathlib.Path("training").touch()
                    time.sleep(0.1)
                return super().forward(x)

        def build(): return Net(nn.Flatten(), nn.Dropout(0.2), nn.Linear(64, 10))
    """
    write("net.py", source)
    slow, settings = write("slow", ""), {"model": "net.py:build", "data": "digits", "epochs": 2}
    process = start("run", write("slow.yaml", to_yaml(TINY | settings)), "--local", "--json")
    wait_for(Path("training").exists, process)
    os.killpg(process.pid, number)
    summary = json.loads(process.communicate(timeout=60)[0])
    assert (process.returncode, summary["status"], summary["epochs"]) == (128 + number, "interrupted", 0)
    assert summary["steps"] > 0
    slow.unlink()
    resumed = train(**settings)
    assert resumed["provenance"]["attempts"][1]["first_step"] == summary["steps"]
    assert outcome(resumed) == outcome(train(out="whole", **settings))


def test_every_option_that_is_given_twice_is_refused():
    for name, command in get_command(app).commands.items():
        for option in (
            each for each in command.params if each.param_type_name == "option" and not each.multiple
        ):
            value = [] if option.is_flag else ["1"]
            result = bitmill(name, option.opts[0], *value, option.opts[-1], *value)
            assert result.exit_code == 2 and f"{option.opts[-1]} is given twice" in result.stderr
    assert not Path("runs").exists()
