"""Networks of the papers that are torchvision's, or differ from them in a layer or two."""

from typing import ClassVar

from torch import nn

from bitmill.models.libraries import from_torchvision
from bitmill.models.model import ImageShape, Model, conv


class CifarResnet(Model):
    """torchvision's ResNet of that name with a 3x3 stem, no max-pool and PyTorch's default weights."""

    def build(self, image_shape: ImageShape, classes: int) -> nn.Module:
        network = from_torchvision(self.name, image_shape, classes)
        network.conv1, network.maxpool = conv(image_shape[0], 64), nn.Identity()
        for module in network.modules():
            if isinstance(module, nn.Conv2d):
                module.reset_parameters()
        return network


CIFAR_RESNETS = [
    CifarResnet.variant(f"resnet{depth}", f"ResNet-{depth} for small images.")
    for depth in (18, 34, 50, 101, 152)
]


class Resnet21(Model):
    """torchvision's ResNet-18, for photos. The name counts its three shortcut convolutions."""

    name: ClassVar[str] = "resnet21"

    def build(self, image_shape: ImageShape, classes: int) -> nn.Module:
        return from_torchvision("resnet18", image_shape, classes)


class Alexnet(Model):
    """torchvision's AlexNet, for images of at least 63 pixels."""

    name: ClassVar[str] = "alexnet"

    def build(self, image_shape: ImageShape, classes: int) -> nn.Module:
        return from_torchvision("alexnet", image_shape, classes)


class AlexnetBn(Alexnet):
    """AlexNet with batch-norm after every hidden layer, in place of dropout."""

    name: ClassVar[str] = "alexnet-bn"

    def build(self, image_shape: ImageShape, classes: int) -> nn.Module:
        network = super().build(image_shape, classes)
        last = network.get_submodule("classifier.6")
        for part in ("features", "classifier"):
            layers = nn.Sequential()
            for layer in network.get_submodule(part).children():
                if not isinstance(layer, nn.Dropout):
                    layers.append(layer)
                if isinstance(layer, nn.Conv2d):
                    layers.append(nn.BatchNorm2d(layer.out_channels))
                elif isinstance(layer, nn.Linear) and layer is not last:
                    layers.append(nn.BatchNorm1d(layer.out_features))
            network.set_submodule(part, layers)
        return network


class Mobilenetv2(Model):
    """MobileNetV2 as in the UniQ paper: an expansion in the first block, and no last bias."""

    name: ClassVar[str] = "mobilenetv2"

    def build(self, image_shape: ImageShape, classes: int) -> nn.Module:
        network = from_torchvision("mobilenet_v2", image_shape, classes)
        network.features[1].conv.insert(
            0, nn.Sequential(conv(32, 32, 1), nn.BatchNorm2d(32), nn.ReLU6(inplace=True))
        )
        network.classifier[1].bias = None
        return network
