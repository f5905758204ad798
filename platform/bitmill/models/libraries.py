"""Classifiers from torchvision and timm. Both are slow to import, so that waits until one is named."""

from typing import Any, ClassVar

from torch import nn

from bitmill.config.errors import InputError
from bitmill.config.settings import Family
from bitmill.models.model import ImageShape, Model


def from_torchvision(name: str, image_shape: ImageShape, classes: int) -> Any:
    """Untrained, and with a first convolution for the data's channels."""
    from torchvision.models import get_model

    options: dict[str, Any] = {"num_classes": classes}
    if name.startswith("vit_"):
        options["image_size"] = image_shape[1]
    if name.startswith("maxvit_"):
        options["input_size"] = image_shape[1:]
    if name in ("googlenet", "inception_v3"):
        options |= {"aux_logits": False, "init_weights": True}
    network = get_model(name, **options)
    place, first = next(
        (place, each) for place, each in network.named_modules() if isinstance(each, nn.Conv2d)
    )
    if first.in_channels != image_shape[0]:
        shape: dict[str, Any] = {key: getattr(first, key) for key in ("kernel_size", "stride", "padding")}
        fitted = nn.Conv2d(image_shape[0], first.out_channels, bias=first.bias is not None, **shape)
        network.set_submodule(place, fitted)
    return network


class Torchvision(Family, Model):
    """Any of torchvision's classifiers, untrained, as torchvision/resnet50."""

    name: ClassVar[str] = "torchvision"

    @classmethod
    def members(cls) -> list[str]:
        from torchvision import models

        return models.list_models(models)

    def build(self, image_shape: ImageShape, classes: int) -> nn.Module:
        return from_torchvision(self.member, image_shape, classes)


class Timm(Family, Model):
    """Any of timm's classifiers, untrained, as timm/convnext_tiny. Needs the timm extra."""

    name: ClassVar[str] = "timm"

    @classmethod
    def members(cls) -> list[str]:
        try:
            import timm
        except ImportError:
            raise InputError("needs the timm package: pip install timm") from None
        return timm.list_models()

    def build(self, image_shape: ImageShape, classes: int) -> nn.Module:
        import timm

        fixed_size = getattr(timm.get_pretrained_cfg(self.member), "fixed_input_size", False)
        size: dict[str, Any] = {"img_size": image_shape[1:]} if fixed_size else {}
        return timm.create_model(self.member, num_classes=classes, in_chans=image_shape[0], **size)
