"""The integer graph of small networks, against the networks themselves."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

from bitmill.inference.formats.format import Original
from bitmill.inference.formats.onnx_file import OnnxFile
from bitmill.inference.onnx_export import kernels, storage, tracing
from bitmill.inference.onnx_export.builder import Builder
from bitmill.inference.onnx_export.rounding import Affine
from bitmill.lowbit import binarize, quantize
from bitmill.lowbit.layers import Levels
from bitmill.lowbit.packed import Packed


def images(seed, count=48):
    return torch.randn(count, 3, 8, 8, generator=torch.Generator().manual_seed(seed))


def norm(channels):
    """With channels that are negated, dead, or nearly so."""
    layer = nn.BatchNorm2d(channels)
    nn.init.normal_(layer.bias, std=0.3)
    layer.weight.data[:4] = torch.tensor([-1.0, -0.5, 0.0, 1e-12])
    layer.bias.data[2:4] = 0.7
    return layer


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.branch = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, bias=False), norm(8))

    def forward(self, x):
        return (x + self.branch(x)).relu()


def chain():
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), norm(8), nn.MaxPool2d(2), nn.ReLU6()),
        *(nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=2), norm(8)),
        *(
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(128, 6),
            nn.BatchNorm1d(6),
            nn.Linear(6, 6, bias=False),
            nn.Linear(6, 5),
        ),
    )


def residual():
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), norm(8), nn.ReLU(), Residual(), Residual()),
        *(nn.ConvTranspose2d(8, 4, 2), nn.Flatten(), nn.Linear(324, 5)),
    )


def candidates(build, convert, has_images=True):
    torch.manual_seed(0)
    convert(network := build())

    def network_of(packed):
        packed.load_into(plain := build().eval())
        return plain

    with torch.no_grad():
        outputs, calibration = network.eval()(images(1)), [images(2, 256)] if has_images else None
        original = Original(
            Packed.of(network, {}), network_of, images(1), outputs, calibration, build.__name__
        )
        return list(OnnxFile().drafts(original)), outputs.numpy()


def run(content):
    """Its outputs, and the operators that onnxruntime really runs."""
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = "optimized.onnx", 3
    outputs = onnxruntime.InferenceSession(content, options).run(None, {"images": images(1).numpy()})[0]
    return outputs, Counter(node.op_type for node in onnx.load("optimized.onnx").graph.node)


def error(got, expected):
    return np.median(np.linalg.norm(got - expected, axis=1)) / np.linalg.norm(expected, axis=1).mean()


def unpacked(add, names):
    """What onnxruntime makes of the constants that `add` stores, and the bytes of their streams."""
    add(builder := Builder())
    outputs = [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in names]
    constants = [onnx.numpy_helper.from_array(each, name) for name, each in builder.constants.items()]
    graph = onnx.helper.make_graph(builder.nodes, "g", [], outputs, constants)
    model = onnx.helper.make_model(graph, ir_version=10, opset_imports=[onnx.helper.make_opsetid("", 18)])
    stored = sum(
        each.nbytes for each in builder.constants.values() if each.dtype != np.int64 and each.size > 8
    )
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {}), stored


@pytest.mark.parametrize("bits", range(1, 9))
def test_weights_take_their_bits_and_are_unpacked_exactly(bits):
    weights = {
        name: Levels(torch.randint(2**bits, shape, generator=torch.manual_seed(bits)).byte(), bits, 1, grid)
        for name, shape, grid in (
            ("a", (7, 11, 13), "zero"),
            ("b", (9, 99), "zero"),
            ("c", (99, 3), "symmetric"),
        )
    }
    found, stored = unpacked(lambda builder: storage.add_levels(builder, weights), weights)
    assert all(
        np.array_equal(each, levels.values()) for each, levels in zip(found, weights.values(), strict=True)
    )
    assert 0 <= stored - (1001 + 891 + 297) * bits / 8 < 6


@pytest.mark.parametrize(("spread", "most_bits"), [(0, 0), (0.2, 1.3), (0.6, 2.7), (1.5, 5), (60, 8)])
def test_weights_that_are_mostly_zero_take_fewer(spread, most_bits, monkeypatch):
    monkeypatch.setattr(storage, "_MOST_IN_A_STREAM", 5000)
    levels = (spread * torch.randn(3, 50, 41, generator=torch.manual_seed(0))).round().clamp(-128, 127)
    levels[0, 0, :2] = torch.tensor([-128, 127]) * bool(spread)
    weights = {f"w{place}": Levels((each + 128).byte(), 8, 1, "zero") for place, each in enumerate(levels)}
    found, stored = unpacked(lambda builder: storage.add_levels(builder, weights), weights)
    assert np.array_equal(found, levels) and stored <= most_bits * levels.numel() / 8


def test_only_numbers_that_16_bits_hold_are_halved():
    values = torch.randn(4, 5, generator=torch.manual_seed(0))
    short = {
        "tiny": (1e-9 * values).bfloat16().float().numpy(),
        "fine": values[:2].flatten().half().float().numpy(),
    }
    others = {"float": values.numpy(), "large": np.full(9, 1e6 + 3, np.float32), "whole": np.arange(9)}
    assert storage.add_halved(Builder(), short | others) == short.keys()
    found, stored = unpacked(lambda builder: storage.add_halved(builder, short), short)
    assert all(map(np.array_equal, found, short.values())) and stored == 2 * 30


def test_an_architecture_is_traced_once_and_holds_none_of_its_weights(monkeypatch):
    first = tracing.trace(chain().eval(), images(0), "chain")
    monkeypatch.setattr(torch.onnx, "export", None)
    assert tracing.trace(chain().eval(), images(0), "chain") == first and first.ByteSize() < 5000


def test_a_chain_on_the_grid_with_zero_is_all_integers_and_needs_no_images(capfd):
    def convert(network):
        quantize(network, [images(0)], 5, per_channel=True, grid="zero")

    (fast, in_float), expected = candidates(chain, convert, has_images=False)
    model = onnx.load_from_string(fast.content)
    assert {node.domain for node in model.graph.node} == {""} and fast.report["float_layers"] == {}
    outputs, operators = run(fast.content)
    assert (operators["QLinearConv"], operators["MatMulInteger"]) == (2, 3)
    assert not operators.keys() & {"Conv", "FusedConv", "Gemm", "MatMul", "If", "BitShift", "MaxPool"}
    assert error(outputs, expected) < 1e-5 and error(run(in_float.content)[0], expected) < 1e-5

    onnxruntime.InferenceSession(fast.content)
    assert "onnxruntime" not in capfd.readouterr().err

    # Only products of 8 bits by 8 could overflow on some processors, and those get unsigned weights.
    run(fast.content)
    optimized = onnx.load("optimized.onnx").graph
    constants = {each.name: onnx.numpy_helper.to_array(each) for each in optimized.initializer}
    convolutions = [node.input for node in optimized.node if node.op_type == "QLinearConv"]
    assert [constants[each[3]].dtype for each in convolutions] == [np.uint8, np.int8]
    assert all(constants[each[4]].shape == constants[each[5]].shape == (8,) for each in convolutions)
    assert "If" not in {node.op_type for node in model.graph.node}


def test_the_symmetric_grid_is_exact_up_to_7_bits_and_its_8_stay_float():
    def convert(network):
        quantize(network, [images(0)], 7, layer_bits={"first": 3})

    (fast, _), expected = candidates(chain, convert, has_images=False)
    assert (
        fast.report["integer_layers"] == ["0", "4", "8", "10"]
        and "grid: zero" in fast.report["float_layers"]["11"]
    )
    assert error(run(fast.content)[0], expected) < 1e-5


def test_a_residual_network_is_rounded_before_its_sums_or_else_exact():
    def convert(network):
        quantize(network, [images(0)] * 50, 4, 8, layer_bits={"first": 32, "last": 32}, grid="zero")

    (fast, exact, in_float), expected = candidates(residual, convert)
    assert fast.report["float_layers"] == {
        "0": "its weights are float",
        "5": "onnxruntime has no integer kernel for it",
        "7": "its weights are float",
    }
    outputs, operators = run(fast.content)
    assert (operators["QLinearConv"], operators["QLinearAdd"]) == (2, 2) and 0 < error(
        outputs, expected
    ) < 0.03
    assert (
        exact.report["integer_layers"] == []
        and "rounding its output" in exact.report["float_layers"]["3.branch.0"]
    )
    assert error(run(exact.content)[0], expected) < 1e-3 and in_float.report["integer_layers"] == []


def test_binary_weights_are_packed_and_binary_inputs_are_integers():
    def convert(network):
        binarize(network, ["last"], scale=True, example=images(0), activations="binary")

    (fast, *_, in_float), expected = candidates(chain, convert)
    assert fast.report["float_layers"] == {"0": "its input is float", "11": "its weights are float"}
    assert error(run(fast.content)[0], expected) < 0.05 and error(run(in_float.content)[0], expected) < 1e-5


@pytest.mark.parametrize("step", [0.011, 0.05, 0.3, 2.0])
def test_a_sum_is_rounded_so_that_the_next_layer_rounds_it_as_before(step):
    affine, values = Affine.covering(0, 3, step), np.random.default_rng(0).uniform(0, 2.4, 10_000)
    twice = np.rint(np.rint(values / affine.scale) * affine.scale / step)
    assert affine.zero == 0 and np.array_equal(twice, np.rint(values / step))


@pytest.mark.parametrize(
    ("bits", "grid", "expected"),
    [(1, "zero", (2, 1)), (4, "zero", (1, 8)), (8, "zero", (1, 128)), (7, "symmetric", (2, 127))],
)
def test_levels_as_integers(bits, grid, expected):
    assert kernels.integer_range(Levels(torch.zeros(1), bits, torch.ones(()), grid)) == expected
