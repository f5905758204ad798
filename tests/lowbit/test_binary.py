import copy
import pickle

import pytest
import torch
from torch import nn
from torchvision.models import resnet18

from bitmill.lowbit import binarize
from bitmill.lowbit.binary import has_binary_input, sign_inputs


def test_the_worked_example():
    layer = nn.Linear(4, 1)
    layer.load_state_dict({"weight": torch.tensor([[0.3, -0.2, 0, 1.5]]), "bias": torch.tensor([0.5])})
    binarize(layer)
    x = torch.tensor([1.0, 2, 3, 4], requires_grad=True)
    y = layer(x)
    y.backward()
    assert y.item() == 6.5
    assert layer.latent_weight.grad.tolist() == [[1, 2, 3, 4]]
    assert x.grad.tolist() == [1, -1, 1, 1]
    torch.optim.SGD(layer.parameters(), lr=0.1).step()
    assert layer.latent_weight[0].tolist() == pytest.approx([0.2, -0.4, -0.3, 1.1])


def test_zeros_are_positive_and_tiny_weights_keep_their_sign():
    layer = nn.Linear(4, 1, bias=False)
    layer.load_state_dict({"weight": torch.tensor([[0.0, -0.0, 1e-38, -1e-38]])})
    binarize(layer)
    assert layer.weight.tolist() == [[1, 1, 1, -1]]


def test_conversion_keeps_weights_keys_and_the_layers_own_forward():
    class Doubled(nn.Conv2d):
        def forward(self, x):
            return 2 * super().forward(x)

    original = nn.Sequential(
        Doubled(1, 2, 3, padding=1, padding_mode="reflect"), nn.Flatten(), nn.Linear(32, 3)
    )
    converted, images = copy.deepcopy(original), torch.randn(2, 1, 4, 4)
    layers = binarize(converted)
    assert list(layers) == ["0", "2"]
    for layer in layers.values():
        layer.binary = False
    assert torch.equal(converted(images), original(images))

    signed = copy.deepcopy(original)
    for name, layer in layers.items():
        layer.binary = True
        signed.get_submodule(name).weight.data.sign_()
    assert torch.equal(converted.eval()(images), signed(images))
    torch.testing.assert_close(converted.state_dict(), original.state_dict(), rtol=0, atol=0)


def test_a_computed_weight_is_refused_not_skipped():
    with pytest.raises(ValueError, match="'0' is computed"):
        binarize(nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Linear(2, 2))))


def test_a_scale_is_each_channels_mean_magnitude_and_the_gradient_still_passes_unchanged():
    layer = nn.Linear(2, 2, bias=False)
    layer.load_state_dict({"weight": torch.tensor([[1.0, -3], [0, -0.5]])})
    binarize(layer, scale=True)
    layer(torch.tensor([1.0, 2])).sum().backward()
    assert layer.weight.tolist() == layer.levels().values().tolist() == [[2, -2], [0.25, -0.25]]
    assert layer.latent_weight.grad.tolist() == [[1, 2], [1, 2]]
    assert binarize(nn.ConvTranspose2d(2, 5, 3), scale=True)[""].levels().step.shape == (1, 5, 1, 1)


def test_layers_are_kept_float_by_name_pattern_or_role():
    network = resnet18()

    def binary(keep_float):
        return list(binarize(copy.deepcopy(network), keep_float, example=torch.zeros(1, 3, 32, 32)))

    assert len(binary([])) == 21
    assert binary(["layer[1-3]", "layer4.*.conv?", "first"]) == ["layer4.0.downsample.0", "fc"]
    assert len(binary(["last", "shortcuts"])) == 17
    with pytest.raises(ValueError, match=r"'conv' names no convolution .* Did you mean 'conv1'"):
        binary(["conv"])


def test_a_converted_model_can_be_copied_and_pickled_but_not_converted_again():
    network, x = nn.Sequential(nn.Linear(3, 2)), torch.randn(4, 3)
    binarize(network)
    for twin in (copy.deepcopy(network), pickle.loads(pickle.dumps(network))):
        assert torch.equal(twin(x), network(x))
    with pytest.raises(ValueError, match="converted already"):
        binarize(network)


def test_an_inputs_sign_and_its_gradient():
    layer = nn.Linear(6, 6, bias=False)
    nn.init.eye_(layer.weight)
    sign_inputs(layer)
    sign_inputs(layer)
    x = torch.tensor([-1.5, -0.25, 0, 1e-30, 0.5, 1], requires_grad=True)
    y = pickle.loads(pickle.dumps(copy.deepcopy(layer)))(input=x)
    (3 * y).sum().backward()
    assert y.tolist() == layer(x.detach()).tolist() == [-1, -1, -1, 1, 1, 1]
    assert x.grad.tolist() == [0, 4.5, 6, 6, 3, 0]
    assert has_binary_input(layer) and list(layer.state_dict()) == ["weight"]


def test_padding_stays_zero_and_the_input_is_binary_only_with_the_weights():
    layer, x = nn.Conv2d(1, 1, 3, padding=1, bias=False), torch.full((1, 1, 2, 3), -0.5)
    nn.init.constant_(layer.weight, 0.25)
    binarize(layer)
    sign_inputs(layer)
    assert layer(x)[0, 0, 0].tolist() == [-4, -6, -4] and layer.input_bits == 1
    layer.binary = False
    assert layer(x)[0, 0, 0].tolist() == [-0.5, -0.75, -0.5]
    assert layer.input_bits == 32 and not has_binary_input(layer)


def test_scaled_sums_of_signs_are_exact():
    torch.manual_seed(0)
    layer, x = nn.Linear(4608, 16, bias=False), torch.randn(8, 4608)
    binarize(layer, scale=True)
    sign_inputs(layer)
    assert torch.equal(layer(x).double(), x.sign().double() @ layer.weight.double().T)
    torch.testing.assert_close(
        layer.weight[:, 0].abs(), layer.latent_weight.abs().mean(1), rtol=2**-8, atol=0
    )


def test_layers_that_read_the_image_or_are_never_called_keep_float_inputs():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.head, self.unused, self.left, self.right = (nn.Linear(8, 8) for _ in range(4))

        def forward(self, x):
            return self.head((self.left(x) + self.right(2 * x)).relu())

    torch.manual_seed(0)
    layers = binarize(Net(), example=torch.rand(2, 8), activations="binary")
    assert [layer.input_bits for layer in layers.values()] == [1, 32, 32, 32]


def test_inputs_of_one_sign_are_refused_before_anything_is_converted():
    network = nn.Sequential(nn.Linear(4, 4), nn.Sigmoid(), nn.Linear(4, 4))
    with pytest.raises(ValueError, match=r"'2' are all positive.*keep_float"):
        binarize(network, example=torch.randn(2, 4), activations="binary")
    with pytest.raises(ValueError, match="not 'Binary'"):
        binarize(network, activations="Binary")
    assert type(network[0]) is nn.Linear
