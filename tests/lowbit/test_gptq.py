"""GPTQ, its statistics, and the choice of inputs, on small networks."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

from bitmill.lowbit import statistics
from bitmill.lowbit.compensation import Compensation
from bitmill.lowbit.gptq import Rounder
from bitmill.lowbit.input_choice import faster_on_integers, input_harms, safe_inputs
from bitmill.lowbit.layers import weight_layers
from bitmill.lowbit.post_training import fit_steps, input_histograms
from bitmill.lowbit.quantized import convert
from bitmill.lowbit.tracing import trace_layers
from bitmill.lowbit.widths import Width
from bitmill.lowbit.wiring import Products, wiring_of


def smooth(count=256, side=8, seed=0):
    """Neighbouring pixels are alike, and their mean is not 0."""
    noise = torch.randn(count, 4, side + 2, side + 2, generator=torch.Generator().manual_seed(seed))
    return 3 * functional.avg_pool2d(noise, 3, 1) + 1


def frozen(*layers):
    network = nn.Sequential(*layers)
    for norm in (each for each in network.modules() if isinstance(each, nn.BatchNorm2d)):
        norm.weight.data.normal_(), norm.bias.data.normal_(), norm.running_var.uniform_(0.5, 2)
    return network.eval().requires_grad_(False)


def gathered(network, images):
    return statistics.gather(network, wiring_of(network, images[:2]), images.split(64), 0)


class PadsItself(nn.Conv2d):
    def forward(self, x):
        return super().forward(functional.pad(x, (0, 1, 0, 1)))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Conv2d(4, 6, 3, stride=2, padding=(1, 2), groups=2), (4, 7, 8)),
        (nn.Conv2d(4, 4, (2, 3), padding="same", dilation=(1, 2), groups=4), (4, 5, 6)),
        (nn.Conv2d(4, 2, 3, padding=1, padding_mode="reflect"), (4, 5, 5)),
        (PadsItself(4, 2, 3, stride=2), (4, 6, 6)),
        (nn.Conv1d(4, 3, 3, dilation=2), (4, 9)),
        (nn.Conv3d(2, 3, 2, padding="valid"), (2, 3, 3, 3)),
        (nn.Linear(5, 3), (4, 5)),
    ],
    ids=lambda each: type(each).__name__,
)
def test_the_rows_times_the_patches_are_the_layers_outputs(layer, shape):
    found = []
    with torch.no_grad(), Products(layer, lambda name, call, output: found.append(call) or output):
        outputs = layer(torch.randn(2, *shape))
    patches = statistics.patches(found[0], 10**6, torch.Generator())
    products = patches @ layer.weight.view(len(patches), -1, patches.shape[2]).mT
    expected = outputs if isinstance(layer, nn.Linear) else outputs.movedim(1, -1)
    torch.testing.assert_close(products.transpose(0, 1).flatten(1) + layer.bias, expected.flatten(0, -2))


def test_the_levels_are_those_of_the_papers_algorithm():
    torch.manual_seed(0)
    inputs = torch.randn(20_000, 150) @ (torch.eye(150) + 0.1 * torch.randn(150, 150))
    network = frozen(nn.Linear(150, 5))
    weight, step = network[0].weight, torch.tensor(0.02)
    levels = Rounder(weight, gathered(network, inputs)["0"]).levels(step, -4, 3)

    covariance = inputs.double().T.cov(correction=0)
    order = covariance.diagonal().argsort(descending=True)
    covariance = covariance[order][:, order] + 0.05 * covariance.diagonal().mean() * torch.eye(150)
    upper, rest = torch.linalg.cholesky(covariance.inverse(), upper=True), weight.double()[:, order]
    for column in range(150):
        rounded = (rest[:, column] / step).round().clamp(-4, 3) * step
        rest[:, column:] -= ((rest[:, column] - rounded) / upper[column, column])[:, None] * upper[
            column, column:
        ]
    # A weight on the edge between two levels may tip, and the rest of its row then follows another path.
    assert ((rest / step).round() == levels[:, order]).all(1).sum() >= 4


def rounded_copy(original, bits, grid="zero"):
    network = copy.deepcopy(original)
    layers = convert(network, dict.fromkeys(weight_layers(network), Width(bits, 32, True, grid=grid)))
    fit_steps(layers, {})
    return network, layers


def small_network():
    torch.manual_seed(0)
    return frozen(
        *(nn.Conv2d(4, 16, 3, bias=False), nn.BatchNorm2d(16), nn.ReLU(inplace=True)),
        *(nn.Conv2d(16, 16, 3, groups=16), nn.BatchNorm2d(16), nn.Conv2d(16, 16, 1, groups=2, bias=False)),
        *(nn.ReLU(), nn.Flatten(), nn.Linear(256, 5)),
    )


@pytest.mark.parametrize(("bits", "grid"), [(3, "zero"), (2, "symmetric")])
def test_it_beats_the_nearest_levels_on_new_images(bits, grid):
    original = small_network()
    network, layers = rounded_copy(original, bits, grid)

    @torch.no_grad()
    def error():
        return float((network(smooth(seed=1)) - original(smooth(seed=1))).square().mean())

    nearest = error()
    Compensation(
        network, original, layers, gathered(original, smooth()), wiring_of(original, smooth(2))
    ).round()
    assert error() < 0.3 * nearest
    for layer in layers.values():
        torch.testing.assert_close(layer.levels().values(), layer.latent_weight)


def test_steps_follow_how_much_a_channel_matters():
    original = small_network()
    original[4].weight[:8] *= 1e-2
    original[4].weight[0] = 0
    network, layers = rounded_copy(original, 8)
    compensation = Compensation(
        network, original, layers, gathered(original, smooth()), wiring_of(original, smooth(2))
    )
    compensation.round(1e-10, layers)
    steps = layers["3"].weight_step.flatten()
    assert steps[:8].min() > 3 * steps[8:].median() and not layers["3"].latent_weight[0].any()
    assert compensation.expected_bytes(1e-8, layers) < compensation.expected_bytes(1e-10, layers)


def test_rows_too_long_for_a_covariance_are_rounded_to_the_nearest_levels(monkeypatch):
    monkeypatch.setattr(statistics, "_LONGEST_ROW", 100)
    network = frozen(nn.Flatten(), nn.Linear(256, 5))
    found, weight = gathered(network, smooth())["1"], network[1].weight
    assert torch.equal(Rounder(weight, found).levels(torch.tensor(0.01), -8, 7), (weight / 0.01).round())
    torch.testing.assert_close(found.mean[0], smooth().flatten(1).mean(0))


def test_a_linear_layer_on_tokens_has_statistics_though_its_output_is_changed_in_place():
    network = frozen(nn.Flatten(2), nn.Linear(64, 8), nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(32, 5))
    assert gathered(network, smooth())["1"].gains.min() > 0


class Tangled(nn.Module):
    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(4, 4, 1, bias=place == 0) for place in range(6))
        self.norms = nn.ModuleList(nn.BatchNorm2d(4) for _ in range(4))
        self.convs[5].weight = self.convs[4].weight

    def forward(self, x):
        (plain, shared, changed, gated, *tied), norms = self.convs, self.norms
        x = shared(norms[0](plain(x)).relu())
        x = norms[2](changed(x + norms[1](x)).relu_())
        return tied[1](tied[0](norms[3](gated(x * x.sigmoid()))))


def test_a_batch_norm_is_a_layers_own_only_if_nothing_else_meets_its_outputs():
    found = wiring_of(Tangled().eval(), smooth(2))
    assert found.norms == {"convs.0": "norms.0", "convs.3": "norms.3"} and found.biased == {"convs.0"}
    assert found.chained == {"convs.0", "convs.1", "convs.2"}


def block(*middle):
    return frozen(
        nn.Conv2d(4, 32, 3),
        nn.BatchNorm2d(32),
        *middle,
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(32, 5),
    )


@pytest.mark.parametrize(
    ("network", "expected"),
    [
        (block(nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(32, 32, 3)), {"0", "4"}),
        (block(nn.Hardswish(), nn.Conv2d(32, 32, 3)), set()),
        (block(nn.ReLU(), nn.Conv2d(32, 32, 3, groups=32), nn.Conv2d(32, 32, 1)), set()),
        (frozen(nn.Flatten(), nn.Linear(4096, 256), nn.GELU(), nn.Linear(256, 5)), {"1"}),
        (frozen(nn.Conv2d(4, 5, 32), nn.Flatten()), set()),
    ],
    ids=["plain", "hard swish", "depthwise", "wide linear", "tiny"],
)
def test_inputs_are_rounded_only_where_integers_are_faster(network, expected):
    example = smooth(2, 32)
    work = trace_layers(network, example).multiplications
    assert faster_on_integers(network, work, wiring_of(network, example)) == expected


def test_an_input_whose_channels_differ_in_range_stays_float():
    torch.manual_seed(0)
    original = frozen(nn.Flatten(), nn.Linear(256, 64), nn.ReLU(), nn.Linear(64, 2))
    original[1].weight[0] *= 1000
    original[3].weight[:, 0] /= 1000
    original[3].bias[0] += 0.3
    layers = convert(copy.deepcopy(original), dict.fromkeys(["1", "3"], Width(32, 7, grid="zero")))
    fit_steps(layers, input_histograms(original, list(layers), lambda: [smooth()]))
    harms = input_harms(layers, original, [smooth()])
    assert safe_inputs(original, trace_layers(original, smooth(2)).multiplications, harms) == {"1"}
