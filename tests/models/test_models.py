import pytest
import torch
from torch import nn

from bitmill import InputError
from bitmill.lowbit.binary import make_binarizable
from bitmill.models.backbone import remove_classifier
from bitmill.models.registry import MODELS


def build(name, shape, classes=10):
    return MODELS.find(name)().build(shape, classes)


@pytest.mark.parametrize(
    ("name", "shape", "parameters", "layers", "binarizable"),
    [
        ("fcn", (1, 28, 28), 203_530, 2, 203_264),
        ("mlp-300-100", (1, 28, 28), 267_430, 3, 266_200),
        ("resnet20", (3, 32, 32), 269_722, 20, 268_336),
        ("cnn", (1, 28, 28), 54_778, 4, 54_544),
    ],
)
def test_parameter_counts(name, shape, parameters, layers, binarizable):
    network = build(name, shape)
    assert sum(each.numel() for each in network.parameters()) == parameters
    sizes = [layer.weight.numel() for layer in make_binarizable(network).values()]
    assert (len(sizes), sum(sizes)) == (layers, binarizable)


@pytest.mark.parametrize("shape", [(1, 4, 4), (1, 28, 28), (3, 33, 17)])
@pytest.mark.parametrize("name", MODELS.components)
def test_every_model_follows_the_data_and_can_lose_its_classifier(name, shape):
    network, images = build(name, shape, classes=7), torch.randn(3, *shape)
    assert network(images).shape == (3, 7)
    width = remove_classifier(network, images)
    assert width > 7
    assert network.training
    network(images).sum().backward()
    assert network(images).shape == (3, width)
    assert all(parameter.grad is not None for parameter in network.parameters())


def test_features_that_would_pass_through_a_softmax_are_refused():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(4, 2)

        def forward(self, x):
            return self.fc(x).log_softmax(1)

    with pytest.raises(InputError, match="last linear layer"):
        remove_classifier(Net(), torch.randn(2, 4))
