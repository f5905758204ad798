import pickle
import sys

import pytest
import timm
import torch
from torch import nn

from bitmill import InputError
from bitmill.lowbit import binarize
from bitmill.lowbit.layers import weight_layers
from bitmill.lowbit.packed import pack
from bitmill.models import libraries
from bitmill.models.backbone import remove_classifier
from bitmill.models.group_norm import use_group_norm
from bitmill.models.libraries import Timm
from bitmill.models.registry import MODELS
from support.experiments import checkpoint, settings_of, train

MNIST, CIFAR, PHOTO = (1, 28, 28), (3, 32, 32), (3, 224, 224)


def build(name, shape, classes=10):
    return settings_of({"data": "digits", "model": name}).model.build(shape, classes)


def quickly_built(*arguments):
    """Each layer's output channels share their random weights, since drawing them all takes seconds."""
    with torch.device("meta"):
        network = build(*arguments)
    for module in network.to_empty(device="cpu").modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            module.reset_parameters()
            continue
        for each in module.parameters(recurse=False):
            each.data.copy_(torch.randn(each.shape[1:]) / each[0].numel())
    return network


# The data's shape and classes, then the parameters, and the convolution and linear layers.
COUNTS = {
    "fcn": (MNIST, 10, 203_530, 2),
    "mlp-200-200": (MNIST, 10, 199_210, 3),
    "mlp-300-100": (MNIST, 10, 267_430, 3),
    "mlp-784-784": (MNIST, 10, 1_241_886, 3),
    "cnn": (MNIST, 10, 54_778, 4),
    "cnn-32-64": (MNIST, 10, 1_663_370, 4),
    "vgg5": (CIFAR, 10, 4_302_942, 5),
    "vgg9": (CIFAR, 10, 2_265_438, 9),
    "vgg11": (CIFAR, 10, 9_231_114, 9),
    "vgg13": (CIFAR, 10, 9_416_010, 11),
    "vgg16": (CIFAR, 10, 14_728_266, 14),
    "vgg19": (CIFAR, 10, 20_040_522, 17),
    "resnet20": (CIFAR, 10, 269_722, 20),
    "resnet21": (PHOTO, 1000, 11_689_512, 21),
    "resnet18": (CIFAR, 10, 11_173_962, 21),
    "resnet34": (CIFAR, 10, 21_282_122, 37),
    "resnet50": (CIFAR, 10, 23_520_842, 54),
    "resnet101": (CIFAR, 10, 42_512_970, 105),
    "resnet152": (CIFAR, 10, 58_156_618, 156),
    "preact-resnet18": (PHOTO, 1000, 11_687_848, 21),
    "preact-resnet32": (CIFAR, 100, 472_564, 34),
    "preact-resnet34": (PHOTO, 1000, 21_796_008, 37),
    "preact-resnet50": (PHOTO, 1000, 25_549_480, 54),
    "densenet": (CIFAR, 10, 1_000_618, 121),
    "alexnet": (PHOTO, 1000, 61_100_840, 8),
    "alexnet-bn": (PHOTO, 1000, 61_100_840 + 2 * (64 + 192 + 384 + 256 + 256 + 4096 + 4096), 8),
    "mobilenetv2": (PHOTO, 1000, 3_504_960, 54),
    "bireal8": (MNIST, 10, 308_074, 10),
    "bireal18": (PHOTO, 1000, 11_689_512, 21),
}


@pytest.mark.parametrize("name", MODELS.components)
def test_parameter_counts(name):
    shape, classes, parameters, layers = COUNTS[name]
    with torch.device("meta"):
        network = build(name, shape, classes)
    assert sum(each.numel() for each in network.parameters()) == parameters
    assert len(weight_layers(network)) == layers
    assert pickle.loads(pickle.dumps(model := MODELS.components[name]())) == model  # As workers get it.


@pytest.mark.parametrize(
    ("name", "layers"),
    [
        ("vgg5", "features.0 features.3 classifier.0 classifier.3 classifier.6"),
        ("vgg9", "features.0 features.3 features.7 features.10 features.14 features.17 classifier.0"),
        ("resnet20", "conv1 layer1.0.conv1 layer1.0.conv2 layer1.1.conv1"),
    ],
)
def test_layers_have_the_names_of_existing_checkpoints(name, layers):
    assert " ".join(weight_layers(build(name, CIFAR))).startswith(layers)


@pytest.mark.parametrize(
    "name", [*MODELS.components, "torchvision/Mobilenet-V3-small", "torchvision/googlenet", "timm/test_vit"]
)
def test_every_model_follows_the_data_and_can_lose_its_classifier(name):
    shape = (1, 64, 80) if name.startswith(("alexnet", "torchvision", "timm")) else (1, 9, 13)
    is_large = name in COUNTS and COUNTS[name][2] > 9_000_000
    network, images = (quickly_built if is_large else build)(name, shape, 7), torch.randn(3, *shape)
    assert network(images).shape == (3, 7)
    width = remove_classifier(network.eval(), images)
    features = network.train()(images)
    features.sum().backward()
    assert features.shape == (3, width) and width > 7
    assert all(parameter.grad is not None for parameter in network.parameters())


def test_a_librarys_name_is_looked_up_once(monkeypatch):
    assert Timm.find("ResNet18") == "resnet18"
    monkeypatch.setitem(sys.modules, "timm", None)
    assert Timm.find("ResNet18") == "resnet18"
    monkeypatch.setattr(libraries, "version", lambda _: "newer")
    with pytest.raises(ImportError):
        Timm.find("ResNet18")


def test_a_librarys_model_trains_under_its_name():
    summary = train(model="torchvision/shufflenet_v2_x0_5", epochs=1, max_steps_per_epoch=1)
    assert settings_of(summary["run_dir"]).model.member == "shufflenet_v2_x0_5"
    with pytest.raises(InputError, match="Did you mean 'resnet50'"):
        train(model="torchvision/resnet-50x")


def test_images_too_small_for_a_model_are_refused():
    with pytest.raises(InputError, match="model: cannot train on 1x8x8 images"):
        train(model="torchvision/squeezenet1_0")


def test_features_that_would_pass_through_a_softmax_are_refused():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(4, 2)

        def forward(self, x):
            return self.fc(x).log_softmax(1)

    with pytest.raises(InputError, match="last linear layer"):
        remove_classifier(Net(), torch.randn(2, 4))


def test_a_binary_bireal18_packs_into_two_and_a_half_megabytes():
    network = build("bireal18", PHOTO)
    layers = binarize(network, ["first", "last", "shortcuts"], True, torch.randn(1, 3, 33, 45), "binary")
    assert [layer.input_bits for layer in layers.values()] == [1] * 16
    assert len(pack(network)) <= 2_500_000


def test_group_norm_keeps_the_activations_that_timm_fuses_with_batch_norm():
    network = timm.create_model("test_efficientnet").eval()
    fused = {name: each for name, each in network.named_modules() if isinstance(each, nn.BatchNorm2d)}
    use_group_norm(network, 8)
    for name, before in fused.items():
        values = torch.randn(2, before.num_features, 4, 4)
        expected = before.act(nn.functional.group_norm(values, 8, before.weight, before.bias, before.eps))
        assert torch.equal(network.get_submodule(name)(values), expected)
    assert len({type(each.act) for each in fused.values()}) == 2


def test_those_fused_layers_are_synchronised_too(pool):
    data = {"name": "synthetic", "size": 40, "image_size": 32}
    settings = {"model": "timm/test_efficientnet", "data": data, "batch_size": 16, "stop_after_steps": 1}
    alone, shared = train(**settings), pool.train(2, sync_batch_norm=True, **settings)
    torch.testing.assert_close(
        checkpoint(shared)["weights"], checkpoint(alone)["weights"], atol=1e-3, rtol=1e-3
    )
