"""The ResNet for small images of He, Zhang, Ren and Sun (arXiv 1512.03385)."""

from typing import ClassVar

from torch import Tensor, nn
from torch.nn import functional

from bitmill.models.model import ImageShape, Model, conv


class BasicBlock(nn.Module):
    """Its shortcut has no weights: it takes every second pixel and pads the channels with zeros."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.channel_padding = (outputs - inputs) // 2
        self.conv1 = conv(inputs, outputs, stride=2 if self.channel_padding else 1)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = conv(outputs, outputs)
        self.bn2 = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        residual = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        if self.channel_padding:
            x = functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.channel_padding, self.channel_padding))
        return (residual + x).relu_()


class SmallResNet(nn.Module):
    def __init__(self, channels: int, classes: int, blocks_per_stage: int) -> None:
        super().__init__()

        def stage(inputs: int, outputs: int) -> nn.Sequential:
            rest = (BasicBlock(outputs, outputs) for _ in range(blocks_per_stage - 1))
            return nn.Sequential(BasicBlock(inputs, outputs), *rest)

        self.conv1 = conv(channels, 16)
        self.bn1 = nn.BatchNorm2d(16)
        self.layer1, self.layer2, self.layer3 = stage(16, 16), stage(16, 32), stage(32, 64)
        self.linear = nn.Linear(64, classes)

    def forward(self, images: Tensor) -> Tensor:
        x = self.bn1(self.conv1(images)).relu_()
        return self.linear(self.layer3(self.layer2(self.layer1(x))).mean((2, 3)))


class Resnet20(Model):
    """ResNet-20: three stages of three basic blocks, 16, 32 and 64 wide."""

    name: ClassVar[str] = "resnet20"
    layer_positions: ClassVar[tuple[int, ...] | None] = (
        *(1, 5, 7, 11, 13, 17, 19, 24, 26, 30),
        *(32, 36, 38, 43, 45, 49, 51, 55, 57, 60),
    )

    def build(self, image_shape: ImageShape, classes: int) -> nn.Module:
        return SmallResNet(image_shape[0], classes, blocks_per_stage=3)
