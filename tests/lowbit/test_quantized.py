import copy
import functools
import pickle

import pytest
import torch
import torchvision
from torch import nn

from bitmill.lowbit import quantize
from bitmill.lowbit.costs import layer_costs
from bitmill.lowbit.layers import weight_layers
from bitmill.lowbit.quantized import MOST_STEP_CHANGE, convert
from bitmill.lowbit.quantizer import fake_quantize, symmetric_step, unsigned_step
from bitmill.lowbit.tracing import trace_layers
from bitmill.lowbit.widths import Width
from support.experiments import settings_of

SIGNED, UNSIGNED = torch.tensor(True), torch.tensor(False)
WORKED = [-1, -0.3, 0, 0.1, 0.6, 2]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def build(name):
    return settings_of({"data": "digits", "model": name}).model.build((3, 32, 32), 10)


def widths(network, **options):
    layers = quantize(network, [torch.randn(4, 3, 32, 32)], **options)
    return {name: (each.weight_bits, each.input_bits) for name, each in layers.items()}


@pytest.mark.parametrize(
    ("signed", "bits", "x", "q", "dx", "dstep"),
    [
        (SIGNED, 2, WORKED, [-0.75, -0.25, 0.25, 0.25, 0.75, 0.75], [0, 1, 1, 1, 1, 0], 0.4899),
        (SIGNED, 1, [-1, -0.1, 0, 0.1, 1], [-0.25, -0.25, -0.25, 0.25, 0.25], [0, 1, 1, 1, 0], -0.2236),
        (UNSIGNED, 2, [-0.2, 0.2, 0.3, 0.8, 2], [0, 0, 0.5, 1, 1.5], [0, 1, 1, 1, 0], 0.8779),
    ],
)
def test_the_worked_rows(signed, bits, x, q, dx, dstep):
    x, step = torch.tensor(x, requires_grad=True), torch.tensor(0.5, requires_grad=True)
    output = fake_quantize(x, step, bits, signed)
    output.sum().backward()
    assert (output.tolist(), x.grad.tolist(), step.grad.item()) == (q, dx, pytest.approx(dstep, abs=1e-4))


def test_each_channels_step_gets_the_gradient_that_it_would_get_alone():
    x, steps = torch.randn(3, 50), torch.tensor([[0.2], [0.5], [-0.9]], requires_grad=True)
    fake_quantize(x, steps, 3, SIGNED).square().sum().backward()
    for row, step, gradient in zip(x, steps.detach(), steps.grad, strict=True):
        own = step.abs().requires_grad_()
        fake_quantize(row, own, 3, SIGNED).square().sum().backward()
        assert gradient.item() == pytest.approx((own.grad * step.sign()).item(), abs=1e-5)


def test_the_first_steps():
    assert symmetric_step(torch.tensor(WORKED), 2).item() == pytest.approx(1.0089, abs=1e-4)
    assert unsigned_step(torch.tensor([0.0, 0, 1, 2]), 2).item() == pytest.approx(1.0290, abs=1e-4)
    for constant in (torch.zeros(2, 3), torch.full((2, 3), 0.1), torch.ones(2, 1)):
        step = symmetric_step(constant, 4, [1])
        assert (step > 0).all() and torch.allclose(
            fake_quantize(constant, step, 4, SIGNED), constant, 0.2, 1e-7
        )


@pytest.mark.parametrize("bits", range(1, 9))
@pytest.mark.parametrize("signed", [SIGNED, UNSIGNED], ids=["symmetric", "unsigned"])
def test_properties(signed, bits):
    x = torch.randn(400_000) if signed else torch.randn(400_000).relu()
    step = (symmetric_step if signed else unsigned_step)(x, bits)
    q = fake_quantize(x, step, bits, signed)
    with torch.no_grad():
        assert torch.equal(fake_quantize(x, step, bits, signed), q)
    inside = x.abs() <= q.max()
    assert len(q.unique()) <= 2**bits
    assert torch.equal(fake_quantize(q, step, bits, signed), q)
    assert (q - x)[inside].abs().max() <= step / 2 * 1.001
    assert not signed or (fake_quantize(-x, step, bits, signed) != -q).float().mean() < 1e-4
    for factor in (0.85, 1.15):
        assert (fake_quantize(x, step * factor, bits, signed) - x).norm() > (q - x).norm()


@pytest.mark.parametrize(
    ("model", "shortcuts"),
    [
        ("torchvision/resnet50", [f"layer{stage}.0.downsample.0" for stage in (1, 2, 3, 4)]),
        ("timm/resnet10t", [f"layer{stage}.0.downsample.1" for stage in (2, 3, 4)]),
        ("preact-resnet32", 2),
        ("preact-resnet50", 4),
        *((name, 0) for name in ("resnet20", "mobilenetv2", "densenet", "torchvision/efficientnet_b0")),
    ],
)
def test_shortcuts_are_found_from_the_flow_of_data(model, shortcuts):
    found = sorted(trace_layers(build(model), torch.randn(1, 3, 32, 32)).shortcuts)
    assert shortcuts in (found, len(found))


def test_the_width_table():
    names = list(weight_layers(build("preact-resnet32")))
    shortcuts = trace_layers(build("preact-resnet32"), torch.randn(1, 3, 32, 32)).shortcuts
    inner = names[1:-1]
    assert widths(build("preact-resnet32")) == dict.fromkeys(names, (8, 8)) | dict.fromkeys(inner, (4, 4))
    assert widths(build("preact-resnet32"), bits=1) == {
        name: (1, 1) for name in inner if name not in shortcuts
    }
    assert widths(build("preact-resnet32"), bits=32) == {}


def test_widths_by_name_pattern_and_role():
    layer_bits = {"layer1": 2, "layer1.0": 3, "layer1.0.conv2": 32, "last": 5, "*conv1": 6}
    found = widths(build("resnet20"), activation_bits=7, layer_bits=layer_bits)
    assert "layer1.0.conv2" not in found
    assert [
        found[name]
        for name in ("layer1.0.conv1", "layer1.1.conv1", "layer2.0.conv1", "layer2.0.conv2", "linear")
    ] == [(3, 3), (2, 2), (6, 6), (4, 7), (5, 5)]
    assert set(widths(build("cnn"), activation_bits=32).values()) == {(8, 32), (4, 32)}
    for wrong, part in (({"features.?": 2, "feat*": 3}, "different widths"), ({"first": 9}, "from 1 to 8")):
        with pytest.raises(ValueError, match=part):
            widths(build("cnn"), layer_bits=wrong)


def test_first_and_last_are_by_use_not_by_definition():
    class Backwards(nn.Module):
        def __init__(self):
            super().__init__()
            self.head, self.spare, self.middle, self.stem = (nn.Linear(32, 32) for _ in range(4))

        def forward(self, x):
            return self.head(self.middle(self.stem(x)))

    assert widths(Backwards()) == {"head": (8, 8), "spare": (4, 32), "middle": (4, 4), "stem": (8, 8)}


@pytest.mark.parametrize("name", ["mobilenet_v3_small", "vit_b_16"])
def test_conversion_keeps_any_models_weights_and_is_close_at_8_bits(name):
    if name == "vit_b_16":
        original = torchvision.models.VisionTransformer(32, 8, 2, 2, 32, 64, num_classes=10)
        nn.init.normal_(original.heads.head.weight)
    else:
        original = torchvision.models.get_model(name, num_classes=10, dropout=0)
    images, converted = torch.randn(32, 3, 32, 32), copy.deepcopy(original)
    layers = quantize(converted, [images], bits=8, per_channel=True)
    assert list(layers) == list(weight_layers(original))
    assert all(torch.equal(each, converted.state_dict()[key]) for key, each in original.named_parameters())

    # Layer by layer, since an untrained deep network magnifies any difference.
    def compare(name, _, inputs, output):
        errors.append((layers[name](*inputs) - output).norm() / output.norm())

    errors = []
    for name in layers:
        original.get_submodule(name).register_forward_hook(functools.partial(compare, name))
    original(images)
    assert 0 < torch.stack(errors).median() < 0.05 and max(errors) < 0.25


def test_signed_inputs_keep_their_negative_values_and_calibration_follows_the_rules():
    network = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4)).eval()
    large, small = 5 * torch.randn(64, 4), torch.randn(64, 4)
    first, middle, last = quantize(network, [large, small], per_channel=True).values()
    assert [bool(each.input_signed) for each in (first, middle, last)] == [True, True, False]
    assert first.input_step == symmetric_step(small, 8)
    assert last.input_step > 1.5 * unsigned_step(network[:3](small), 8)
    assert (first.weight_step.shape, middle.weight_step.shape, network.training) == ((), (4, 1), False)
    assert middle.weight_step[:, 0].tolist() == pytest.approx(
        (0.33520061 * middle.latent_weight.std(1)).tolist()
    )


def test_state_is_whole_before_any_step_and_fits_only_its_own_width():
    def blank(bits):
        layer = nn.Linear(4, 4)
        return convert(layer, {"": Width(bits, bits)})[""]

    x, source, same = torch.randn(9, 4), nn.Linear(4, 4), blank(8)
    quantize(source, [x])
    with pytest.raises(RuntimeError, match="not calibrated"):
        same(x)
    same.load_state_dict(source.state_dict())
    assert torch.equal(same(x), source(x)) and torch.equal(pickle.loads(pickle.dumps(source))(x), source(x))
    with pytest.raises(RuntimeError, match=r"are for \[8, 8\] bits"):
        blank(2).load_state_dict(source.state_dict())
    same.load_state_dict(blank(8).state_dict())
    with pytest.raises(RuntimeError, match="not calibrated"):
        same(x)


@pytest.mark.parametrize("per_channel", [False, True])
def test_weights_and_inputs_that_start_at_zero_still_learn(per_channel):
    network = nn.Sequential(nn.Linear(4, 16), nn.BatchNorm1d(16), nn.Linear(16, 16), nn.Linear(16, 2))
    for zeroed in (network[1].weight, network[2].weight[0], network[3].weight):
        nn.init.zeros_(zeroed)
    x = torch.randn(256, 4)
    layers = quantize(network, [x], bits=8, per_channel=per_channel)
    assert all((step > 1e-5).all() for layer in layers.values() for step in layer.steps())
    optimizer = torch.optim.SGD(network.parameters(), 0.05, momentum=0.9)
    for _ in range(100):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(network(x), (x[:, 0] > 0).long())
        loss.backward()
        optimizer.step()
    assert loss < 0.2


def test_one_layer_alone_gets_both_widths_and_uncounted_work_is_not_zero(caplog):
    assert widths(build("cnn"), bits=32, layer_bits={"features.4": 2}) == {"features.4": (2, 2)}
    block, tokens = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), torch.randn(2, 5, 8)
    quantize(block, [tokens])
    unknown = [row["name"] for row in layer_costs(block, tokens) if row["bit_operations"] is None]
    assert unknown == ["self_attn.out_proj", "self_attn.in_proj_weight"]
    assert "stay float: self_attn.in_proj_weight" in caplog.text


def test_an_update_moves_a_step_by_at_most_its_limit():
    network = nn.Sequential(nn.Linear(4, 4))
    [layer] = quantize(network, [torch.randn(8, 4)], layer_bits={"*": 8}).values()
    before = [step.item() for step in layer.steps()]
    layer.weight_step.data -= 5
    layer.input_step.data *= 1.001
    layer.limit_steps()
    assert [step.item() for step in layer.steps()] == pytest.approx(
        [before[0] / MOST_STEP_CHANGE, before[1] * 1.001]
    )


@pytest.mark.parametrize(
    ("bits", "levels"), [(1, [-0.5, 0.5]), (2, [-2, -1, 0, 1]), (8, list(range(-128, 128)))]
)
def test_the_grid_with_zero(bits, levels):
    values = torch.linspace(-300, 300, 6001)
    assert fake_quantize(values, torch.tensor(2.0), bits, torch.tensor(True), "zero").unique().tolist() == [
        2 * each for each in levels
    ]


def test_a_state_does_not_load_into_the_other_grid():
    first, second = (nn.Sequential(nn.Linear(4, 4)) for _ in range(2))
    quantize(first, [torch.randn(8, 4)], grid="zero")
    quantize(second, [torch.randn(8, 4)])
    with pytest.raises(RuntimeError, match="on the zero grid"):
        second.load_state_dict(first.state_dict())


def test_a_computed_weight_is_refused_with_the_remedy():
    network = nn.Sequential(nn.Linear(4, 4), nn.utils.parametrizations.weight_norm(nn.Linear(4, 2)))
    with pytest.raises(ValueError, match=r"layer_bits: \{last: 32\}"):
        quantize(network, [torch.randn(8, 4)])
    assert list(quantize(network, [torch.randn(8, 4)], layer_bits={"last": 32})) == ["0"]
