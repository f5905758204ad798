import copy
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.nn import functional

from bitmill.inference.xnor import suits_xnor, to_xnor
from bitmill.lowbit.binary import binarize, sign_inputs
from bitmill.models.registry import MODELS

LAYOUTS = [torch.contiguous_format, torch.channels_last]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with torch.no_grad():
        yield
    torch.set_num_threads(threads)


def signs(x):
    return torch.where(x > 0, 1.0, -1.0)


def binary(layer):
    """As after loading a packed file."""
    layer.weight.copy_(signs(layer.weight))
    sign_inputs(layer)
    return layer.eval()


def model(name, images, layout=torch.channels_last, scale=False):
    network = MODELS.components[name]().build(images.shape[1:], 10).to(memory_format=layout)
    binarize(network, ["first", "last", "shortcuts"], scale, images, "binary")
    for norm in (each for each in network.modules() if isinstance(each, nn.BatchNorm2d)):
        norm.weight.normal_()
        norm.bias.normal_(std=0.3)
        norm.momentum = 1
    network.train()(images)
    return network.eval()


@pytest.mark.parametrize(
    ("inputs", "outputs", "shape", "options"),
    [
        (1, 1, (1, 1, 1), {"kernel_size": 3, "padding": 1}),
        (3, 33, (2, 9, 13), {"kernel_size": 7, "stride": 2, "padding": 3}),
        (31, 64, (3, 5, 4), {"kernel_size": 1}),
        (32, 31, (1, 8, 8), {"kernel_size": (1, 3), "stride": (2, 1), "padding": (2, 0)}),
        (33, 5, (2, 7, 10), {"kernel_size": (4, 2), "padding": "same", "dilation": (1, 3)}),
        (64, 32, (1, 15, 14), {"kernel_size": 3, "padding": 2, "dilation": 2, "stride": 3}),
        (65, 70, (5, 2, 3), {"kernel_size": 5, "padding": (2, 4)}),
        (200, 17, (1, 6, 3), {"kernel_size": 3, "padding": "valid"}),
        (8, 8, (0, 4, 4), {"kernel_size": 3}),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_sums_are_those_of_a_convolution_of_signs(inputs, outputs, shape, options):
    layer = binary(nn.Conv2d(inputs, outputs, bias=False, **options))
    engine, geometry = to_xnor(layer), (layer.stride, layer.padding, layer.dilation)
    x = torch.randn(shape[0], inputs, *shape[1:]).round()  # With zeros of both signs.
    wider = torch.randn(2, inputs, 9, 22)[..., ::2]
    for each in (x, x.contiguous(memory_format=torch.channels_last), wider, wider[0]):
        assert torch.equal(engine(each), functional.conv2d(signs(each), layer.weight, None, *geometry))


@pytest.mark.parametrize(("inputs", "outputs", "shape"), [(1, 3, ()), (100, 37, (9,)), (1025, 64, (2, 3))])
def test_linear_layers_with_a_bias(inputs, outputs, shape):
    layer, x = binary(nn.Linear(inputs, outputs)), torch.randn(*shape, inputs)
    assert torch.equal(to_xnor(layer)(x), signs(x) @ layer.weight.T + layer.bias)


def test_infinite_missing_and_tiny_inputs_have_torchs_signs():
    layer, x = (
        binary(nn.Linear(1, 1, bias=False)),
        torch.tensor([[torch.inf, -torch.inf, torch.nan, 1e-44]]).T,
    )
    assert torch.equal(to_xnor(layer)(x), layer(x))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("name", "shape", "scale"),
    [
        ("bireal8", (5, 1, 28, 28), False),
        ("bireal18", (2, 3, 75, 66), True),
        ("cnn", (3, 3, 12, 12), True),
        ("resnet20", (2, 3, 16, 16), False),
        ("mlp-300-100", (4, 1, 8, 8), False),
    ],
)
def test_whole_models_give_torchs_bits_and_are_left_unchanged(name, shape, scale, layout):
    images = torch.randn(shape)
    network = model(name, images, layout, scale)
    before, expected = copy.deepcopy(network.state_dict()), network(images)
    engine = to_xnor(network)
    assert torch.equal(network(images), expected)
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)
    for each in (images, images[:1], images.contiguous(memory_format=torch.channels_last)):
        if name.startswith("mlp"):  # torch may add a bias before the last of the products.
            torch.testing.assert_close(engine(each), network(each))
        else:
            assert torch.equal(engine(each), network(each))


def test_the_kernels_and_not_torch_compute_the_binary_layers():
    images = torch.randn(2, 1, 28, 28)
    network = model("bireal8", images)
    engine = to_xnor(network)
    for block in engine.blocks:
        block.conv.weight.fill_(torch.nan)
    assert torch.equal(engine(images), network(images))
    assert torch.equal(pickle.loads(pickle.dumps(engine))(images), network(images))


def test_a_model_may_branch_on_values_share_layers_and_look_inside_its_parts():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            conv = binary(nn.Conv2d(4, 4, 3, padding=1, bias=False))
            self.body = nn.Sequential(nn.Hardtanh(inplace=True), conv, nn.BatchNorm2d(4), nn.MaxPool2d(1))
            self.again = conv

        def forward(self, x):
            x = x.clone()
            y = self.body(x) + x + self.body[:2](x) + self.body[1](input=x)
            y = self.again(y) if y.sum() > 0 else self.again(-y)
            return y.view(len(y), -1) * self.again.weight[0, 0, 0, 0]

    network, x = Net().eval(), 3 * torch.randn(2, 4, 5, 5)
    network.body[2].running_mean.normal_()
    for each in (x, -x):
        assert torch.equal(to_xnor(network)(each), network(each))


def test_layers_that_the_kernels_cannot_take_stay_in_torch(caplog):
    class Doubled(nn.Conv2d):
        def forward(self, x):
            return 2 * super().forward(x)

    layers = [
        nn.Conv2d(4, 4, 3, padding=1, groups=2, bias=False),
        nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect", bias=False),
        Doubled(4, 4, 1, bias=False),
        nn.ConvTranspose2d(4, 4, 2, bias=False),
        nn.Conv2d(4, 4, 1, bias=False),
        nn.Conv2d(4, 4, 3, bias=False),
    ]
    network, x = nn.Sequential(*map(binary, layers), nn.BatchNorm2d(4)).eval(), torch.randn(2, 4, 6, 6)
    for index in (4, 6):
        network[index].register_forward_hook(lambda layer, inputs, output: -output)
    assert torch.equal(to_xnor(network)(x), network(x))
    assert caplog.messages[-1].endswith(
        "0 (groups), 1 (reflect padding), 2 (its own forward), 3 (neither Conv2d nor Linear), 4 (hooks)"
    )


def test_a_model_needs_a_layer_with_binary_weights_and_inputs():
    weights_only, inputs_only = nn.Linear(4, 4).eval(), nn.Linear(4, 4).eval()
    not_yet = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)).eval()
    binarize(weights_only)
    sign_inputs(inputs_only)
    layer = binarize(not_yet, activations="binary")["1"]
    assert suits_xnor(not_yet)
    layer.binary = False
    for network in (weights_only, inputs_only, not_yet):
        assert not suits_xnor(network)
        with pytest.raises(ValueError, match="both binary weights and binary inputs"):
            to_xnor(network)


def test_training_mode_and_inputs_that_do_not_fit_are_refused():
    layer = binary(nn.Conv2d(4, 4, 3))
    for x in (torch.randn(1, 5, 3, 3), torch.randn(1, 4, 3, 3).double()):
        with pytest.raises(ValueError, match="float32 with 4 channels"):
            to_xnor(layer)(x)
    with pytest.raises(ValueError, match="2 pixels is too small"):
        to_xnor(layer)(torch.randn(1, 4, 2, 3))
    with pytest.raises(ValueError, match="eval mode"):
        to_xnor(layer.train())


def test_threads_change_no_result_even_with_several_callers():
    images = torch.randn(9, 1, 28, 28)
    network = model("bireal8", images)
    torch.set_num_threads(3)
    engine, expected = to_xnor(network), network(images)
    assert torch.equal(engine(images), expected)
    assert torch.get_num_threads() == 3
    with ThreadPoolExecutor(2) as pool:
        assert all(torch.equal(each, expected) for each in pool.map(engine, [images] * 4))


OTHER_CPUS = """
import multiprocessing, os
import torch
from bitmill.lowbit import binarize
from bitmill.models.bireal import BirealBlock

def check(name, features):
    os.environ.update(NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features)  # numba reads them as it is imported.
    from bitmill.inference.xnor import kernels, to_xnor

    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 45, 3), BirealBlock(45, 45), BirealBlock(45, 70))
    x = torch.randn(3, 3, 11, 12)
    binarize(network, ["first", "shortcuts"], True, x, "binary")
    network(x)  # Moves the batch-norms' statistics.
    assert not kernels.has_avx512()
    assert torch.equal(to_xnor(network.eval())(x), network(x))

for cpu in [("generic", ""), ("haswell", "+avx2,+fma,+popcnt")]:
    process = multiprocessing.get_context("fork").Process(target=check, args=cpu)
    process.start(), process.join()
    assert process.exitcode == 0
"""


@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="needs AVX2")
def test_cpus_without_avx512():
    subprocess.run([sys.executable, "-c", OTHER_CPUS], env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True)
