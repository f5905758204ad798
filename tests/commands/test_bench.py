import gc
import json
import shutil
import time
from itertools import groupby
from pathlib import Path

import onnx
import pytest
import torch
from onnx import helper
from typer.testing import CliRunner

import bitmill
from bitmill import InputError
from bitmill.cli.main import app
from bitmill.config.yaml_text import to_yaml
from bitmill.deployment import latency as measuring
from bitmill.inference import timing
from bitmill.runs.attempt import claim
from bitmill.runs.folder import RunFolder
from bitmill.runs.provenance import hardware_name
from support.experiments import DROPOUT_NET, TINY, folder_of, train, write

QUICK = TINY | {"epochs": 1}
UNEXPORTABLE_NET = """
    from torch import nn

    class Net(nn.Linear):
        def forward(self, x):
            return super().forward(x.flatten(1) * (1 if x.sum() > 0 else 0.99))

    def build(): return Net(64, 10)
"""


@pytest.fixture(autouse=True)
def _few_rounds(monkeypatch):
    monkeypatch.setattr(timing, "_MOST_ROUNDS", 3)
    monkeypatch.setattr(timing, "_BURST_SECONDS", 0.002)


@pytest.fixture
def run():
    return folder_of(train(epochs=1))


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def foreign_file(name, shape):
    images, outputs = (helper.make_tensor_value_info(each, onnx.TensorProto.FLOAT, shape) for each in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "net", [images], [outputs])
    onnx.save(helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)]), name)
    return name


def test_functions_take_turns_in_a_rotating_order():
    calls = []
    timings, _ = timing.time_in_turns([lambda name=name: calls.append(name) for name in "abc"])
    assert "".join(name for name, _ in groupby(calls)) == "abcbcacab"
    assert all(3 <= len(timed) < calls.count(name) for name, timed in zip("abc", timings, strict=True))
    assert gc.isenabled()


def test_slow_functions_get_the_fewest_rounds(monkeypatch):
    monkeypatch.setattr(timing, "_MOST_ROUNDS", 25)
    monkeypatch.setattr(timing, "_MOST_SECONDS", 0)
    assert len(timing.time_in_turns([lambda: time.sleep(0.003)])[0][0]) == 3


def test_files_get_a_row_each_in_the_order_given(run):
    bitmill.export(run.path, "[b]packed.safetensors")
    files = [foreign_file("other.onnx", ["n", 3, 4, 4]), "[b]packed.safetensors", run.checkpoint_file("best")]
    state = torch.get_rng_state()
    rows = bitmill.bench(files, batch=3)
    assert [(row["file"], row["engine"], row["bytes"]) for row in rows] == [
        (str(file), engine, Path(file).stat().st_size)
        for file, engine in zip(files, ("onnxruntime", "torch", "torch"), strict=True)
    ]
    for row in rows:
        assert 0 < row["latency_ms"] <= row["latency_p95_ms"] and row["calls"] >= 3
        assert (row["batch"], row["threads"], row["hardware"]) == (3, 1, hardware_name())
    assert torch.equal(state, torch.get_rng_state()) and "latency" not in run.summary()
    shown = command("bench", *files[:2]).stdout
    assert "[b]packed.safetensors" in shown and "1.00x" in shown and "batch 1, 1 thread" in shown


def test_a_busy_machine_is_named(monkeypatch, caplog):
    monkeypatch.setattr(timing, "_others_cpu_seconds", lambda: 10_000 * time.perf_counter())
    [row] = bitmill.bench(foreign_file("other.onnx", [1, 4]))
    assert row["busy"] and "CPUs busy" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["absent.onnx"], "there is no file or folder 'absent.onnx'"),
        (["x" * 5000], "there is no file or folder"),
        (["empty"], "holds no finished run"),
        (["model=fcn"], "name at least one"),
        (["damaged.onnx"], "cannot open damaged.onnx"),
        (["damaged.safetensors"], "damaged.safetensors"),
        (["fixed.onnx", "--batch", 2], "only takes batches of 1, not of 2"),
        (["free.onnx"], "does not fix the size of its images"),
        (["huge.onnx", "--batch", 4096], "may not fit in memory"),
        (["fixed.onnx", "--batch", 10**9], "--batch: must be a whole number from 1 to 4,096"),
        (["fixed.onnx", "--threads", 10**6], "the number of CPUs here"),
        (["fixed.onnx", "--engine", "xor"], "Did you mean 'xnor'?"),
        (["fixed.onnx", "model=fcn"], ".onnx.gz files take no overrides"),
        (["damaged.safetensors", "threads=2"], "Use --threads"),
    ],
)
def test_bad_input_is_refused(arguments, problem):
    Path("empty").mkdir()
    for name in ("damaged.onnx", "damaged.safetensors"):
        write(name, "no model")
    for name, shape in {"fixed": [1, 4], "free": ["n", 3, "h", "w"], "huge": ["n", 3, 9999, 9999]}.items():
        foreign_file(f"{name}.onnx", shape)
    result = command("bench", *arguments)
    assert result.exit_code == 2 and problem in result.stderr


@pytest.mark.parametrize("options", [{"batch": 0}, {"threads": 0}, {"batch": 1.5}])
def test_bad_numbers_are_refused_from_python(options):
    with pytest.raises(InputError, match="whole number"):
        bitmill.bench(["any.onnx"], **options)


def test_a_files_plugin_must_be_named_and_a_runs_need_not():
    write("net.py", DROPOUT_NET)
    run = folder_of(train(model="net.py:build", epochs=1))
    bitmill.export(run.path, "m.safetensors")
    assert "unless you name it" in command("bench", "m.safetensors").stderr
    rows = json.loads(
        command(
            "bench", run.path, "m.safetensors", "model=net.py:build", "--engine", "torch", "--json"
        ).stdout
    )
    assert [row["file"] for row in rows] == [str(run.path), "m.safetensors"]
    assert run.summary()["latency"]["requested_engine"] == "torch"


def test_binary_activations_use_the_xnor_engine():
    recipe = {"name": "binarized", "activations": "binary", "order": "all"}
    run = folder_of(train(model="cnn", recipe=recipe, epochs=1))
    bitmill.export(run.path, "m.safetensors")
    assert [row["engine"] for row in bitmill.bench(["m.safetensors", run.path])] == ["xnor", "xnor"]
    assert bitmill.bench("m.safetensors", engine="torch")[0]["engine"] == "torch"


def test_runs_are_not_measured_beside_a_training(run, monkeypatch):
    other = RunFolder(run.out / "other" / "0123456789ab")
    with claim(other), pytest.raises(InputError, match=r"0123456789ab is being trained.*Repeat the command"):
        bitmill.bench(run.path)

    def time_beside_a_short_training(calls):
        with claim(other):
            return timing.time_in_turns(calls)

    monkeypatch.setattr(measuring, "time_in_turns", time_beside_a_short_training)
    with pytest.raises(InputError, match="was trained during the measurement"):
        bitmill.bench(run.path, engine="torch")
    assert "latency" not in run.summary()


def test_models_that_do_not_fit_in_memory_together_are_measured_in_groups(monkeypatch, caplog):
    monkeypatch.setattr(measuring, "_memory_limit", lambda: 0)
    files = [foreign_file(f"{name}.onnx", [1, 4]) for name in "abc"]
    assert [row["file"] for row in bitmill.bench(files)] == files and "in groups" in caplog.text


def test_a_sweep_ranks_by_latency_and_measures_again_only_on_other_hardware():
    write("net.py", UNEXPORTABLE_NET)
    block = {"metric": "latency_ms", "space": {"model": ["net.py:build", "fcn"]}}
    write("e.yaml", to_yaml(QUICK | {"sweep": block}))
    mirror = Path("mirror").absolute()
    result = command("sweep", "e.yaml", "--local", "--mirror", mirror.as_uri())
    measured, failed = sorted(
        json.loads(command("ls", "--json").stdout), key=lambda run: "latency" not in run
    )
    latency = measured["latency"]
    assert (latency["engine"], latency["hardware"]) == ("onnxruntime", hardware_name())
    assert result.exit_code == 0 and f"{failed['id']} is not measured" in result.stderr
    assert "No latency is recorded for 1 of 2 runs" in result.stdout
    assert "fcn" in Path("runs/tiny/best.yaml").read_text()
    assert RunFolder(mirror / "tiny" / measured["id"]).summary()["latency"] == latency
    assert bitmill.results("runs/tiny").get_best_result().metrics["latency_ms"] == latency["latency_ms"]

    ranked = bitmill.sweep("e.yaml", local=True)
    assert [(each["sweep"]["rank"], each.get("latency")) for each in ranked] == [(1, latency), (None, None)]

    with claim(folder_of(measured)) as attempt:
        attempt.update_summary(latency=latency | {"hardware": "another"})
    [again] = bitmill.sweep("e.yaml", ["model=fcn"], local=True)
    assert again["latency"]["hardware"] == hardware_name()


def test_a_sweep_beside_a_training_keeps_its_results(caplog):
    with claim(RunFolder(Path("runs/other/0123456789ab"))):
        [summary] = bitmill.sweep(QUICK | {"sweep": {"latency": True}}, local=True)
    assert summary["sweep"]["rank"] == 1 and "latency" not in summary and "being trained" in caplog.text


def test_a_folder_of_runs_of_an_earlier_release_is_measured():
    shutil.copytree(Path(__file__).parents[1] / "compatibility/format-1/runs/finished", "runs/finished")
    [row] = bitmill.bench("runs", engine="torch")
    assert RunFolder(Path(row["file"])).summary()["latency"]["latency_ms"] == row["latency_ms"]


@pytest.mark.parametrize(
    ("overrides", "problem"),
    [
        (["sweep.metric=latency_ms", "sweep.early_stopping=asha"], "needs a metric that training improves"),
        (["sweep.metric=latency_ms", "sweep.search=optuna"], "measured only after the last trial"),
        (["sweep.latency=true", "checkpoints.enabled=false"], "sweep.latency: needs checkpoints"),
    ],
)
def test_a_sweep_that_cannot_measure_is_refused_before_training(overrides, problem):
    with pytest.raises(InputError, match=problem):
        bitmill.sweep(QUICK | {"sweep": {"space": {"optimizer.lr": [0.1, 0.2]}}}, overrides, local=True)
    assert not Path("runs").exists()
