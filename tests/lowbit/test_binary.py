import copy

import pytest
import torch
from torch import nn

from bitmill.lowbit.binary import make_binarizable


def test_the_worked_example():
    layer = nn.Linear(4, 1)
    layer.load_state_dict({"weight": torch.tensor([[0.3, -0.2, 0, 1.5]]), "bias": torch.tensor([0.5])})
    make_binarizable(layer)[""].binary = True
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
    make_binarizable(layer)[""].binary = True
    assert layer.weight.tolist() == [[1, 1, 1, -1]]


def test_conversion_keeps_weights_keys_and_the_layers_own_forward():
    class Doubled(nn.Conv2d):
        def forward(self, x):
            return 2 * super().forward(x)

    original = nn.Sequential(
        Doubled(1, 2, 3, padding=1, padding_mode="reflect"), nn.Flatten(), nn.Linear(32, 3)
    )
    converted, images = copy.deepcopy(original), torch.randn(2, 1, 4, 4)
    layers = make_binarizable(converted)
    assert list(layers) == ["0", "2"]
    assert torch.equal(converted(images), original(images))

    signed = copy.deepcopy(original)
    for name, layer in layers.items():
        layer.binary = True
        signed.get_submodule(name).weight.data.sign_()
    assert torch.equal(converted.eval()(images), signed(images))
    torch.testing.assert_close(converted.state_dict(), original.state_dict(), rtol=0, atol=0)


def test_a_computed_weight_is_refused_not_skipped():
    with pytest.raises(ValueError, match="'0' is computed"):
        make_binarizable(nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Linear(2, 2))))
