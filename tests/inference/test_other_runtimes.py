"""Every kind of export in the oldest onnxruntime and in a browser, and the plain int8 form in OpenVINO."""

import gzip
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn
from torchvision.models.mobilenetv3 import InvertedResidual, InvertedResidualConfig
from torchvision.models.resnet import BasicBlock

from bitmill.data.images import Framing, Normalization
from bitmill.inference.formats.format import Original, Preparation
from bitmill.inference.formats.onnx_file import GzippedOnnxFile, OnnxFile, gzipped
from bitmill.inference.onnx_export.pixels import with_pixels
from bitmill.lowbit import binarize, quantize
from bitmill.lowbit.packed import Packed
from support.browser import browser, page  # noqa: F401
from support.runtimes import linear_model, run_in, scene, web  # noqa: F401

IMAGES = torch.randn(24, 3, 16, 16, generator=torch.Generator().manual_seed(0))
PICTURES = [
    np.asarray(scene(*size)) for size in ((5, 40), (16, 21), (21, 16), (31, 27), (45, 61), (170, 163))
]
COLOUR, GREY = Normalization((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)), Normalization((0.4,), (0.3,))
CENTRE = Preparation(Framing((3, 16, 16), 18), COLOUR, True)


def _network(*blocks):
    stem = nn.Conv2d(3, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 5))


def resnet():
    return _network(BasicBlock(16, 16))


def mobilenet():
    block = InvertedResidual(InvertedResidualConfig(16, 3, 32, 16, True, "HS", 1, 1, 1), nn.BatchNorm2d)
    return _network(block)


def rounded(bits, activation_bits, **options):
    settings = {"per_channel": True, "grid": "zero"} | options
    return partial(quantize, batches=[IMAGES] * 20, bits=bits, activation_bits=activation_bits, **settings)


def mostly_zeros(network):
    for layer in (each for each in network.modules() if isinstance(each, nn.Conv2d)):
        layer.weight.data *= torch.rand(layer.weight.shape) < 0.2
    rounded(8, 32)(network)


def binary(network):
    binarize(network, ["last"], scale=True, example=IMAGES, activations="binary")


KINDS = {
    "float.onnx": (mobilenet, lambda network: None, {}),
    "dense.onnx": (mobilenet, rounded(7, 32), {}),
    "sparse.onnx.gz": (mobilenet, mostly_zeros, {}),
    "8-bit-inputs.onnx": (resnet, rounded(8, 8), {}),
    "7-bit-inputs.onnx": (resnet, rounded(8, 7, layer_bits={"first": 7, "last": 7}), {}),
    "symmetric.onnx": (resnet, rounded(3, 4, grid="symmetric"), {}),
    "as-float.onnx": (resnet, rounded(4, 8), {"form": "float"}),
    "binary.onnx": (resnet, binary, {}),
    "pixels.onnx.gz": (mobilenet, rounded(4, 32), {"preparation": CENTRE}),
    "integer-pixels.onnx": (resnet, rounded(4, 8), {"preparation": replace(CENTRE, is_for_jpegs=False)}),
    "qdq-resnet.onnx": (resnet, rounded(8, 7, layer_bits={"first": 7, "last": 7}), {"form": "qdq"}),
    "qdq-8-bit-inputs.onnx": (resnet, rounded(8, 8), {"form": "qdq"}),
    "qdq-mobilenet.onnx": (mobilenet, rounded(4, 32), {"form": "qdq"}),
}
PREPARATIONS = {
    "grey.onnx": Preparation(Framing((1, 16, 16), 18, "bicubic"), GREY, True),
    "whole.onnx": Preparation(Framing((3, 16, 16), 16, "bicubic", view="whole"), COLOUR, False),
}


def exported(name, build, convert, options):
    """The fastest draft, and the network's own outputs."""

    def network_of(packed):
        packed.load_into(plain := build().eval())
        return plain

    torch.manual_seed(0)
    network = build()
    for _ in range(20):
        network(IMAGES)  # For its batch-norms' statistics.
    convert(network)
    with torch.no_grad():
        outputs = network.eval()(IMAGES)
        original = Original(Packed.of(network, {}), network_of, IMAGES, outputs, [IMAGES], build.__name__)
        kind = GzippedOnnxFile() if name.endswith(".gz") else OnnxFile()
        return next(kind.drafts(replace(original, **options))).content, outputs.numpy()


class File:
    def __init__(self, name, content, own_outputs=None):
        self.content, self.own_outputs = content, own_outputs
        self.graph = gzip.decompress(content) if name.endswith(".gz") else content
        session = onnxruntime.InferenceSession(self.graph)
        self.input = session.get_inputs()[0].name
        self.inputs = PICTURES if self.input == "pixels" else [IMAGES.numpy()]
        self.outputs = np.vstack([session.run(None, {self.input: each})[0] for each in self.inputs])
        self.operators = {node.op_type for node in onnx.load_from_string(self.graph).graph.node}
        self.job = self.graph, self.input, self.inputs


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BITMILL_DATA", str(tmp_path_factory.mktemp("graphs")))
        made = {name: File(name, *exported(name, *kind)) for name, kind in KINDS.items()}
    for name, each in PREPARATIONS.items():
        made[name] = File(name, with_pixels(linear_model(each.framing), each))
    return made


def errors(got, expected):
    got = np.reshape(got, expected.shape)
    return np.linalg.norm(got - expected, axis=1) / np.linalg.norm(expected, axis=1).mean()


def differing(files, outputs):
    """Where inputs are rounded, a float sum in another order can tip one onto the next level."""
    found = {name: errors(outputs[name], file.outputs) for name, file in files.items()}
    rounds = {name: bool(file.operators & {"QuantizeLinear", "Round"}) for name, file in files.items()}
    return {
        name: each
        for name, each in found.items()
        if np.median(each) > 1e-4 or each.max() > (0.02 if rounds[name] else 1e-4)
    }


def test_the_files_are_of_every_kind(files):
    for name, operator in (
        ("dense.onnx", "BitShift"),
        ("sparse.onnx.gz", "CumSum"),
        ("8-bit-inputs.onnx", "QLinearConv"),
        ("7-bit-inputs.onnx", "MatMulInteger"),
        ("symmetric.onnx", "QLinearConv"),
        ("binary.onnx", "Greater"),
        ("integer-pixels.onnx", "QLinearConv"),
        ("qdq-mobilenet.onnx", "DequantizeLinear"),
    ):
        assert operator in files[name].operators, name
    for file in files.values():
        onnx.checker.check_model(file.graph, full_check=True)
    unusual = {"QLinearConv", "MatMulInteger", "BitShift", "Split", "Cast", "Round"}
    assert not any(file.operators & unusual for name, file in files.items() if "qdq" in name)


def test_the_oldest_onnxruntime_gives_the_same_answers(files):
    outputs = run_in("onnxruntime-1.20", {name: file.job for name, file in files.items()})
    assert differing(files, outputs) == {}


def test_a_browser_gives_the_same_answers(files, web):  # noqa: F811
    script = """async ([file, name, shapes]) => {
        const ort = await import("onnxruntime-web");
        let body = (await fetch(file)).body;
        if (file.endsWith(".gz")) body = body.pipeThrough(new DecompressionStream("gzip"));
        const session = await ort.InferenceSession.create(await new Response(body).arrayBuffer());
        const outputs = [];
        for (const [place, shape] of shapes.entries()) {
            const bytes = await (await fetch(`${name}-${place}`)).arrayBuffer();
            const values = name === "pixels" ? new Uint8Array(bytes) : new Float32Array(bytes);
            const result = await session.run({ [name]: new ort.Tensor(values, shape) });
            outputs.push(...result[session.outputNames[0]].data);
        }
        return outputs;
    }"""
    outputs = {}
    for name, file in files.items():
        Path(name).write_bytes(file.content)
        for place, each in enumerate(file.inputs):
            each.tofile(f"{file.input}-{place}")
        outputs[name] = web.evaluate(script, [name, file.input, [list(each.shape) for each in file.inputs]])
    assert differing(files, outputs) == {}


def test_openvino_runs_the_plain_form_and_on_integers_where_inputs_are_rounded(files):
    results = run_in("openvino", {name: file.job for name, file in files.items() if "qdq" in name})
    for name, (outputs, kernels) in results.items():
        is_rounded, file = "mobilenet" not in name, files[name]
        for each in (outputs, file.outputs):
            assert errors(each, file.own_outputs).max() < (0.03 if is_rounded else 1e-4), name
        kinds = {precision for layer, precision in kernels if layer == "Convolution"}
        assert name != "qdq-resnet.onnx" or kinds == {"u8"}


@pytest.mark.parametrize("name", ["dense.onnx", "sparse.onnx.gz", "7-bit-inputs.onnx"])
@pytest.mark.parametrize(
    "preparation",
    [
        Preparation(Framing((3, 224, 224), 256, "bicubic"), COLOUR, True),
        Preparation(Framing((1, 200, 300), 200), GREY, True),
    ],
    ids=["colour", "grey"],
)
def test_taking_pixels_adds_no_more_than_a_budget_keeps_spare(files, name, preparation):
    plain = files[name].graph
    longer = with_pixels(plain, preparation)
    added, added_in_gzip = len(longer) - len(plain), len(gzipped(longer)) - len(gzipped(plain))
    assert added <= 1300 and added_in_gzip <= 800
