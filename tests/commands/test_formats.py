"""A format is one class and one entry in the registry. These three are known to no other file."""

import io
import json
import lzma
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import bitmill
from bitmill.inference import timing
from bitmill.inference.formats.format import Draft, Format, Standalone
from bitmill.inference.formats.onnx_file import OnnxFile, OnnxNetwork
from bitmill.inference.formats.registry import FORMATS
from bitmill.lowbit.packed import Packed
from support.experiments import checkpoint, train, untimed
from support.photos import write_photo_set


class Tensors(Format):
    """Weights for the model's own code."""

    ending, called = ".tensors", "a tensor file"

    def open(self, file):
        return Packed(**torch.load(file), input_bits={}, levels={}, input_grids={})

    def drafts(self, original):
        torch.save({"about": original.packed.about, "state": original.packed.state}, stream := io.BytesIO())
        yield Draft(stream.getvalue())


class Arithmetic(Standalone):
    def __init__(self, about, layers):
        super().__init__()
        self.about, self.layers = about, list(map(torch.tensor, layers))

    def forward(self, images):
        first, first_bias, last, last_bias = self.layers
        return (images.flatten(1) @ first.T + first_bias).relu() @ last.T + last_bias


class Text(Format):
    """The model `fcn` as JSON, with an engine of its own. Its first draft is too coarse."""

    ending, called, engines = ".fcn.json", "a text file", ("arithmetic",)

    def open(self, file):
        return Arithmetic(**json.loads(file.read_bytes()))

    def drafts(self, original):
        for digits in (1, 8):
            layers = [each.round(decimals=digits).tolist() for each in original.packed.state.values()]
            content = json.dumps({"about": original.packed.about, "layers": layers})
            yield Draft(content.encode(), report={"digits": digits})


class CompressedOnnx(OnnxFile):
    ending = ".onnx.xz"

    def open(self, file):
        return OnnxNetwork(file, lzma.decompress(file.read_bytes()))

    def drafts(self, original):
        for draft in super().drafts(original):
            yield replace(draft, content=lzma.compress(draft.content, preset=0))


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    monkeypatch.setattr(timing, "_MOST_ROUNDS", 1)
    FORMATS.extend([Tensors(), Text(), CompressedOnnx()])
    yield
    del FORMATS[-3:]


@pytest.mark.parametrize(
    ("file", "engine"), [("m.tensors", "torch"), ("m.fcn.json", "arithmetic"), ("m.onnx.xz", "onnxruntime")]
)
def test_every_command_takes_a_new_format(file, engine):
    settings = {"data": write_photo_set() | {"image_size": 4}, "batch_size": 8, "epochs": 1}
    summary = train(**settings)
    run, result = summary["run_dir"], bitmill.export(summary["run_dir"], file)
    assert result["bytes"] == Path(file).stat().st_size and result["check"]["agreeing"] == 9

    scores = untimed(bitmill.evaluate(file, ["data.root=photos"]))
    assert len(scores) >= 3 and scores == pytest.approx(
        {key: summary["metrics"][key] for key in scores}, abs=1e-4
    )

    model = bitmill.load(file)
    ours, theirs = (each.predict("photos/test") for each in (model, bitmill.load(run)))
    assert model.engine == engine and [each["class"] for each in ours] == [each["class"] for each in theirs]

    [row] = bitmill.bench(file, batch=2)
    assert (row["engine"], row["bytes"]) == (engine, result["bytes"]) and row["latency_ms"] > 0

    by_file, by_run, alone = (
        checkpoint(train(teacher=teacher, seed=1, **settings))["weights"] for teacher in (file, run, None)
    )
    torch.testing.assert_close(by_file, by_run, atol=1e-4, rtol=0)
    assert not any(torch.allclose(by_file[key], alone[key], atol=1e-4, rtol=0) for key in alone)

    Path(file).write_bytes(Path(file).read_bytes()[:-40])
    with pytest.raises(bitmill.InputError, match=f"{file} is damaged"):
        bitmill.load(file)


def test_weights_can_be_trained_on_and_exported_again_and_an_engine_is_offered():
    summary = train(epochs=1)
    run = summary["run_dir"]
    bitmill.export(run, "m.tensors"), bitmill.export(run, "m.safetensors")
    assert train(init_from="m.tensors", epochs=1)["id"] == train(init_from="m.safetensors", epochs=1)["id"]
    assert bitmill.export("m.tensors", "m.fcn.json")["digits"] == 8
    assert bitmill.bench(run, engine="arithmetic")[0]["engine"] == "arithmetic"
    for call, problem in (
        (lambda: bitmill.load(run, engine="arithmetic"), r"needs a text file: .* -o model\.fcn\.json"),
        (lambda: bitmill.load("m.fcn.json", engine="torch"), "cannot be torch for a text file"),
        (lambda: bitmill.load("m.fcn.json", ["model=cnn"]), "has no effect on a text file"),
        (lambda: bitmill.export(run, "m.pt"), r"must end in .* or \.tensors"),
        (lambda: bitmill.export(run, "m.tensors", as_float=True), r"is for \.onnx .* \.onnx\.xz files"),
    ):
        with pytest.raises(bitmill.InputError, match=problem):
            call()
