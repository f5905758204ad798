import json
import shutil
from pathlib import Path

import onnx
import onnxruntime
import pytest
import torch
from typer.testing import CliRunner

import bitmill
from bitmill.cli.main import app
from bitmill.inference.onnx_export import tracing
from bitmill.inference.onnx_export.candidates import Tolerance
from support.experiments import DROPOUT_NET, small_recipe, train, untimed, write
from support.gpu import ieee_convolutions
from support.photos import write_photo_set

RESIDUAL_NET = """
    from torch import nn

    class Net(nn.Module):
        def __init__(self, classes, width):
            super().__init__()
            self.stem, self.branch = nn.Conv2d(3, width, 3, 2), nn.Conv2d(width, width, 3, padding=1)
            self.head = nn.Linear(width, classes)

        def forward(self, x):
            x = self.stem(x).relu()
            return self.head((x + self.branch(x)).relu().mean((2, 3)))

    def build(num_classes, width): return Net(num_classes, width)
"""


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_a_low_bit_file_is_small_and_serves_every_command_without_the_models_code():
    model = {"name": f"{write('net.py', RESIDUAL_NET)}:build", "width": 48}
    settings = {"data": write_photo_set(), "batch_size": 8, "model": model}
    summary = train(recipe=small_recipe("quantized") | {"grid": "zero", "activation_bits": 8}, **settings)
    run, expected = summary["run_dir"], summary["metrics"]
    Path("photos").rename("moved")
    without = bitmill.export(run, "m.onnx")
    assert without["integer_layers"] == ["head"] and "data.root" in without["float_layers"]["branch"]
    result = bitmill.export(run, "m.onnx", ["data.root=moved"])
    assert (
        result["integer_layers"] == ["stem", "branch", "head"] and result["check"]["source"] == "validation"
    )
    assert command("export", run, "-o", "float.onnx", "--float").exit_code == 0
    assert result["bytes"] < result["float_bytes"] / 4 < Path("float.onnx").stat().st_size / 4
    for file in ("m.onnx", "float.onnx"):
        assert str(Path.cwd()).encode() not in Path(file).read_bytes()
        onnx.checker.check_model(file, full_check=True)
    by_run = bitmill.load(run).predict("moved/test")

    shutil.rmtree("runs")
    Path("net.py").unlink()
    scores = json.loads(command("eval", "m.onnx", "data.root=moved", "--per-class", "--json").stdout)
    assert scores["test/loss"] == pytest.approx(expected["test/loss"], rel=0.02) and scores["confusion"]
    by_file = json.loads(command("predict", "m.onnx", "moved/test", "--json").stdout)
    assert [each["probability"] for each in by_file] == pytest.approx(
        [each["probability"] for each in by_run], abs=0.02
    )
    assert bitmill.load("m.onnx").engine == "onnxruntime"
    for call, part in (
        (lambda: bitmill.load("m.onnx", engine="xnor"), "cannot be xnor for an ONNX file"),
        (lambda: bitmill.export("m.onnx", "again.onnx"), "is no run or checkpoint"),
        (lambda: train(init_from="m.onnx"), "cannot be trained on"),
    ):
        with pytest.raises(bitmill.InputError, match=part):
            call()


@pytest.mark.parametrize("recipe", ["supervised", small_recipe("simsiam")], ids=str)
def test_a_float_file_takes_batches_of_any_size_and_scores_as_its_run(recipe, monkeypatch):
    monkeypatch.setattr(
        "torch.onnx._internal.exporter._onnx_program._LARGE_MODEL_THRESHOLD", 100, raising=False
    )
    with ieee_convolutions():  # Torch's exporter fails in a program that has turned TF32 off like this.
        summary = train(model="cnn", recipe=recipe, epochs=1)
        result = bitmill.export(summary["run_dir"], "m.onnx")
        assert torch.backends.cudnn.conv.fp32_precision == "ieee"
    assert (result["check"]["agreeing"], result["float_layers"]) == (50, {})
    session, images = (
        onnxruntime.InferenceSession("m.onnx"),
        torch.randn(3, 1, 8, 8, generator=torch.manual_seed(0)),
    )
    expected = bitmill.load(summary["run_dir"]).network(images).detach()
    for count in (1, 3):
        [outputs] = session.run(None, {"images": images[:count].numpy()})
        assert outputs == pytest.approx(expected[:count].numpy(), abs=1e-3 * expected.abs().max().item())
    assert json.loads(session.get_modelmeta().custom_metadata_map["bitmill"])["data"]["classes"][9] == "9"
    scores = untimed(bitmill.evaluate("m.onnx"))
    assert len(scores) >= 2 and scores == pytest.approx(
        {key: summary["metrics"][key] for key in scores}, rel=0.01
    )


def test_what_does_not_fit_one_file_or_is_not_ours_is_refused(monkeypatch):
    run = train(model=f"{write('net.py', DROPOUT_NET)}:build", epochs=1)["run_dir"]
    monkeypatch.setattr(tracing, "MOST_BYTES", 1000)
    with pytest.raises(bitmill.ExportFailed, match=r"an ONNX file holds .* as \.safetensors"):
        bitmill.export(run, "large.onnx")
    assert not Path("large.onnx").exists()
    foreign = "g (float[n, 4] x) => (float[n, 4] y) { y = Relu(x) }"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]> {foreign}'), "foreign.onnx")
    Path("cut.onnx").write_bytes(Path("foreign.onnx").read_bytes()[:30])
    for arguments, part in (
        (("eval", "foreign.onnx"), "is not from bitmill"),
        (("eval", "cut.onnx"), "cannot open"),
        (("eval", run, "--engine", "onnxruntime"), "needs an ONNX file"),
        (("eval", run, "--engine", "xnor"), "binary"),
        (("eval", run, "--engine", "fast"), "Valid: torch"),
        (("export", run, "-o", "m.safetensors", "--float"), "is for .onnx and .onnx.gz files"),
    ):
        result = command(*arguments)
        assert (result.exit_code, part in " ".join(result.stderr.split())) == (2, True), result.stderr


def test_the_check_refuses_other_answers():
    expected = torch.randn(100, 10, generator=torch.manual_seed(0))
    rounding = Tolerance.of_rounding(lambda x: x, expected, expected)
    assert rounding.accepts(expected, 1.04 * expected) and not Tolerance().accepts(expected, 1.01 * expected)
    wrong = torch.cat([expected[:85], expected[85:].roll(1, 1)])
    assert not any(
        rounding.accepts(expected, each) for each in (1.1 * expected, wrong, expected / 0, expected[1:])
    )


def test_a_packed_binary_network_scores_the_same_in_the_xnor_engine():
    summary = train(
        model="bireal8",
        recipe={"name": "binarized", "activations": "binary", "order": "all"},
        epochs=1,
        max_steps_per_epoch=1,
    )
    bitmill.export(summary["run_dir"], "m.safetensors")
    scores = untimed(bitmill.evaluate("m.safetensors", ["threads=1"], engine="xnor"))
    assert scores == {key: summary["metrics"][key] for key in scores}
    assert bitmill.load("m.safetensors", engine="XNOR").engine == "xnor"
