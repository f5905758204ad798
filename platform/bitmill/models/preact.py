"""Pre-activation ResNets (He, Zhang, Ren and Sun, arXiv 1603.05027)."""

from typing import ClassVar

from torch import Tensor, nn

from bitmill.models.model import ImageShape, Model, conv, global_average, named_sequence


class PreActBlock(nn.Module):
    """Batch-norm and ReLU come before each convolution, so that none sees a negative input."""

    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        self.outputs = 4 * width if bottleneck else width
        shapes = [(inputs, width, 3, stride), (width, width, 3, 1)]
        if bottleneck:
            shapes = [(inputs, width, 1, 1), (width, width, 3, stride), (width, self.outputs, 1, 1)]
        self.depth = len(shapes)
        for place, shape in enumerate(shapes, 1):
            self.add_module(f"bn{place}", nn.BatchNorm2d(shape[0]))
            self.add_module(f"conv{place}", conv(*shape))
        self.shortcut = (
            conv(inputs, self.outputs, 1, stride) if stride > 1 or inputs != self.outputs else None
        )

    def forward(self, x: Tensor) -> Tensor:
        residual = x
        for place in range(1, self.depth + 1):
            activated = getattr(self, f"bn{place}")(residual).relu_()
            if place == 1 and self.shortcut is not None:
                x = self.shortcut(activated)
            residual = getattr(self, f"conv{place}")(activated)
        return residual + x


class PreActResnet(Model):
    blocks: ClassVar[tuple[int, ...]]
    """Per stage. Each stage is twice as wide as the one before."""
    bottleneck: ClassVar[bool] = False
    for_small_images: ClassVar[bool] = False

    def build(self, image_shape: ImageShape, classes: int) -> nn.Module:
        first = 16 if self.for_small_images else 64
        network = named_sequence(
            conv1=conv(image_shape[0], first, *((3, 1) if self.for_small_images else (7, 2)))
        )
        if not self.for_small_images:
            network.add_module("bn1", nn.BatchNorm2d(first))
            network.add_module("pool1", nn.Sequential(nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, padding=1)))
        channels = first
        for stage, count in enumerate(self.blocks):
            layer = nn.Sequential()
            for place in range(count):
                block = PreActBlock(
                    channels, first << stage, 2 if stage and not place else 1, self.bottleneck
                )
                layer.append(block)
                channels = block.outputs
            network.add_module(f"layer{stage + 1}", layer)
        network.add_module("bn", nn.BatchNorm2d(channels))
        network.add_module("pool", nn.Sequential(nn.ReLU(inplace=True), global_average()))
        network.add_module("fc", nn.Linear(channels, classes))
        return network


PREACT_RESNETS = [
    PreActResnet.variant(f"preact-resnet{depth}", f"Pre-activation ResNet-{depth}, for {images}.", **shape)
    for depth, images, shape in (
        (18, "photos", {"blocks": (2, 2, 2, 2)}),
        (32, "small images", {"blocks": (5, 5, 5), "for_small_images": True}),
        (34, "photos", {"blocks": (3, 4, 6, 3)}),
        (50, "photos", {"blocks": (3, 4, 6, 3), "bottleneck": True}),
    )
]
