"""Classifiers from torchvision and timm. Both are slow to import, so that waits until one is built."""

import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import PositiveInt, model_validator
from torch import Tensor, nn

from bitmill.config.errors import InputError
from bitmill.config.settings import Family, Incidental
from bitmill.data.cache import cache_entry
from bitmill.models.model import ImageShape, Model, Published
from bitmill.models.trimming import trim_timm, trim_torchvision
from bitmill.runs.files import replacing

_TRANSFORM_INPUT = ("googlenet", "inception_v3")
_LICENCE_NAMES = {"https://github.com/facebookresearch/SWAG/blob/main/LICENSE": "cc-by-nc-4.0"}
"""torchvision gives only their addresses."""
_OLD_DENSE_LAYER = re.compile(r"(denselayer\d+\.(?:norm|conv))\.([12]\.)")


def from_torchvision(name: str, image_shape: ImageShape, classes: int, **options: Any) -> Any:
    """Untrained, and with a first convolution for the data's channels."""
    from torchvision.models import get_model

    if name.startswith("vit_"):
        options["image_size"] = image_shape[1]
    if name.startswith("maxvit_"):
        options["input_size"] = image_shape[1:]
    if name in _TRANSFORM_INPUT:
        options |= {"aux_logits": False, "init_weights": True}
    network: Any = get_model(name, num_classes=classes, **options)
    if name.startswith("mnasnet"):  # Its own wants a version that a plain dictionary of tensors has not.
        network._load_from_state_dict = partial(nn.Module._load_from_state_dict, network)
    fit_first_convolution(network, image_shape[0])
    return network


def fit_first_convolution(network: nn.Module, channels: int) -> None:
    """If it was built for colour images, and the data has other channels."""
    convolutions = (each for each in network.named_modules() if isinstance(each[1], nn.Conv2d))
    place, first = next(convolutions, ("", None))
    if first and first.in_channels == 3 != channels:
        shape: dict[str, Any] = {key: getattr(first, key) for key in ("kernel_size", "stride", "padding")}
        fitted = nn.Conv2d(channels, first.out_channels, bias=first.bias is not None, **shape)
        network.set_submodule(place, fitted)


class LibraryModel(Family, Model):
    shared_keys: ClassVar[tuple[str, ...]] = ("pretrained", "head", "stages")
    has_tags: ClassVar[bool] = True
    """Whether what follows a dot in a name is that of some weights."""

    pretrained: Annotated[bool, Incidental] = False
    """Start from the library's published weights. A tag implies it. Their content counts in the id."""
    head: Literal["linear"] | None = None
    """`linear` puts pooling and one linear layer in the place of a head that has hidden layers."""
    stages: PositiveInt | None = None
    """Keep only the first so many stages, or a ViT's blocks, with pooling and one linear layer after them."""

    @model_validator(mode="before")
    @classmethod
    def _tag_names_weights(cls, given: Any) -> Any:
        is_tagged = cls.has_tags and isinstance(given, dict) and "." in str(given.get("member"))
        return {"pretrained": True} | given if is_tagged else given

    @classmethod
    def find(cls, member: str) -> str:
        """Remembered on disk, so that a command which builds no model need not import the library."""
        with suppress(OSError), cache_entry((cls.name, member), version(cls.name), ".name") as entry:
            if not entry.is_file():
                with replacing(entry) as file:
                    file.write(super().find(member).encode())
            return entry.read_text()
        return super().find(member)

    def idle_keys(self) -> dict[str, Any]:
        return {"head": self.stages}

    @property
    def published_name(self) -> str | None:
        return f"{self.name}/{self.member}" if self.pretrained else None

    @property
    def idle_tag(self) -> str | None:
        return None if self.pretrained or not self.has_tags else self.member.partition(".")[2] or None


class Torchvision(LibraryModel):
    """Any of torchvision's classifiers, as torchvision/resnet50 or torchvision/resnet50.IMAGENET1K_V1."""

    name: ClassVar[str] = "torchvision"

    transform_input: bool | None = None
    """Of GoogLeNet and Inception. By default it follows bitmill's weights, and is on for any others."""

    @model_validator(mode="after")
    def _ignores_nothing(self) -> Self:
        if self.transform_input is not None and self._architecture not in _TRANSFORM_INPUT:
            raise InputError(f"is only for {' and '.join(_TRANSFORM_INPUT)}.", "transform_input")
        return self

    @property
    def _architecture(self) -> str:
        return self.member.partition(".")[0]

    @classmethod
    def members(cls) -> list[str]:
        from torchvision import models

        names = models.list_models(models)
        return names + [f"{name}.{each.name}" for name in names for each in models.get_model_weights(name)]

    def build(self, image_shape: ImageShape, classes: int) -> nn.Module:
        options = {"transform_input": True} if self.transform_input else {}
        network = from_torchvision(self._architecture, image_shape, classes, **options)
        if self.head or self.stages:
            trim_torchvision(network, self.stages, classes)
        return network

    def _weights(self) -> Any:
        from torchvision import models

        return models.get_model_weights(self._architecture)[self.member.partition(".")[2] or "DEFAULT"]

    def facts(self) -> dict[str, Any]:
        weights = self._weights()
        steps, licence = weights.transforms(), weights.meta.get("license")
        origin = {
            "name": f"{self.name}/{self._architecture}.{weights.name}",
            "licence": _LICENCE_NAMES.get(licence, licence),
            "url": weights.url,
        }
        return {"origin": origin, "crop_pct": steps.crop_size[0] / steps.resize_size[0]}

    def fetch(self) -> Published:
        weights = self._weights()
        steps = weights.transforms()
        about = {"mean": steps.mean, "std": steps.std, "interpolation": steps.interpolation.value}
        return Published(
            dict(weights.get_state_dict(progress=False, check_hash=True, weights_only=True)), about
        )

    def for_weights(self, settings: Mapping[str, Any] | None, channels: int) -> Self:
        """Their published weights were trained on other inputs, to which the model then converts its own."""
        is_open = self._architecture in _TRANSFORM_INPUT and self.transform_input is None and channels == 3
        if is_open and (settings is None or settings.get("transform_input")):
            return self.model_copy(update={"transform_input": True})
        return self

    def fit_weights(self, tensors: dict[str, Tensor], network: Any) -> dict[str, Tensor]:
        tensors = {_OLD_DENSE_LAYER.sub(r"\1\2", key): each for key, each in tensors.items()}
        if self.member.startswith("vit_") and "encoder.pos_embedding" in tensors:
            from torchvision.models.vision_transformer import interpolate_embeddings

            return interpolate_embeddings(network.image_size, network.patch_size, tensors)
        return tensors


class Timm(LibraryModel):
    """Any of timm's classifiers, as timm/convnext_tiny or timm/resnet18.a1_in1k."""

    name: ClassVar[str] = "timm"

    @classmethod
    def members(cls) -> list[str]:
        import timm

        return timm.list_models() + timm.list_pretrained()

    def build(self, image_shape: ImageShape, classes: int) -> nn.Module:
        import timm

        fixed_size = getattr(timm.get_pretrained_cfg(self.member), "fixed_input_size", False)
        size: dict[str, Any] = {"img_size": image_shape[1:]} if fixed_size else {}
        network = timm.create_model(self.member, num_classes=classes, in_chans=image_shape[0], **size)
        if self.head or self.stages:
            trim_timm(network, self.stages, image_shape, classes)
        return network

    def facts(self) -> dict[str, Any]:
        import timm

        card: Any = timm.get_pretrained_cfg(self.member)
        origin = {
            "name": ".".join(filter(None, (f"{self.name}/{self.member.partition('.')[0]}", card.tag))),
            "licence": card.license,
            "url": f"https://huggingface.co/{card.hf_hub_id}" if card.hf_hub_id else card.url,
        }
        return {"origin": origin, "crop_pct": card.crop_pct}

    def fetch(self) -> Published:
        import timm

        network: Any = timm.create_model(self.member, pretrained=True)
        about = {key: network.pretrained_cfg[key] for key in ("mean", "std", "interpolation")}
        return Published(dict(network.state_dict()), about)

    def fit_weights(self, tensors: dict[str, Tensor], network: Any) -> dict[str, Tensor]:
        """Each architecture's own filter resamples what depends on the image's size."""
        wanted = network.state_dict()
        misfits = [key for key, each in tensors.items() if key in wanted and each.shape != wanted[key].shape]
        resample = getattr(sys.modules[type(network).__module__], "checkpoint_filter_fn", None)
        if resample and any(re.search("pos|attention_bias", key) for key in misfits):
            resampled = resample(dict(tensors), network)
            return tensors | {key: resampled[key] for key in misfits if key in resampled}
        return tensors
