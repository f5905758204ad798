"""Image backbones from Hugging Face's transformers. Only that package's own model code is ever run."""

import hashlib
import importlib.util
import inspect
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from PIL import Image
from torch import Tensor, nn

from bitmill.config.errors import InputError
from bitmill.models.libraries import LibraryModel, fit_first_convolution
from bitmill.models.model import ImageShape, Published
from bitmill.models.trimming import trim_transformers

_COLOURS = ((0, 0, 0), (255, 0, 0), (0, 255, 0), (0, 0, 255), (51, 102, 204))
_BICUBIC = 3
_CARD = "README.md"

_REPOSITORY = re.compile(r"[\w-][\w.-]*/[\w-][\w.-]*", re.ASCII)
# These name code to fetch, or say nothing of the architecture.
_DROPPED = re.compile(
    r"_.*|.*implementation|auto_map|.*dtype|transformers_version|id2label|label2id|architectures"
)
_UNUSUAL_PROCESSORS = ("mobilevit", "mobilevitv2", "efficientnet", "pp_lcnet")


class Logits(nn.Module):
    """A transformers model that takes and gives plain tensors."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        # CLIP's classifier only passes the option on, among its other keywords.
        takers = model.modules() if hasattr(model.config, "vision_config") else [model]
        resamples = any(
            "interpolate_pos_encoding" in inspect.signature(each.forward).parameters for each in takers
        )
        self._options = {"interpolate_pos_encoding": True} if resamples else {}

    def forward(self, images: Tensor) -> Tensor:
        return self.model(pixel_values=images, **self._options).logits


def _cleaned(config: Any) -> Any:
    if not isinstance(config, dict):
        return config
    return {key: _cleaned(each) for key, each in config.items() if not _DROPPED.fullmatch(key)}


def _measured(processor: Any) -> tuple[dict[str, Any], list[int]]:
    """What an image processor does to a pixel's values, and which channels get red, green and blue.

    It is measured, since each processor reads its settings in its own way, and ignores some of them.
    """
    images = [Image.new("RGB", (64, 64), colour) for colour in _COLOURS]
    inputs = processor(images, return_tensors="np").get("pixel_values", np.zeros(0))
    unfit = InputError("has an image processor that does more than bitmill can repeat.", "model")
    if inputs.ndim != 4 or inputs.shape[1] != 3:
        raise unfit
    black, *primaries, mixed = inputs[:, :, inputs.shape[2] // 2, inputs.shape[3] // 2].astype(float)
    gains = np.array(primaries) - black
    channels = gains.argmax(1)
    if not np.allclose(black + np.array(_COLOURS[-1]) / 255 @ gains, mixed, atol=1e-3):
        raise unfit
    measured = np.stack([-black[channels], np.ones(3)]) / gains.max(1)
    # Where the written values are the true ones, they are taken to their last digit.
    written: list[Any] = [getattr(processor, key, None) for key in ("image_mean", "image_std")]
    known = ([written] if all(np.shape(each) == (3,) for each in written) else []) + [[[0.0], [1.0]]]
    mean, std = next(
        (each for each in known if np.allclose(each, measured, atol=1e-5)), measured.round(5).tolist()
    )
    is_bicubic = getattr(processor, "resample", None) == _BICUBIC
    about = {"mean": list(mean), "std": list(std), "interpolation": "bicubic" if is_bicubic else "bilinear"}
    return about, channels.tolist()


def was_misread(published: Published) -> bool:
    """Of a copy from a release that took a processor's settings at their word."""
    config = json.loads(published.about.get("settings", {}).get("config", "{}"))
    return config.get("model_type") in _UNUSUAL_PROCESSORS or not published.about["mean"]


class Transformers(LibraryModel):
    """An image backbone, as transformers/facebook/dinov2-small. Needs the transformers extra."""

    name: ClassVar[str] = "transformers"
    has_tags: ClassVar[bool] = False
    channels_last: ClassVar[bool] = False
    may_skip_parameters: ClassVar[bool] = True

    config: str | None = None
    """Its architecture as JSON. bitmill fills it in, so that a checkpoint needs no hub."""

    @classmethod
    def members(cls) -> list[str]:
        return []

    @classmethod
    def find(cls, member: str) -> str:
        if importlib.util.find_spec("transformers") is None:
            raise InputError("needs another package: pip install transformers")
        if not _REPOSITORY.fullmatch(member):
            raise InputError("must be transformers/OWNER/NAME, such as transformers/facebook/dinov2-small.")
        return member

    @property
    def published_name(self) -> str | None:
        return super().published_name or (None if self.config else f"{self.name}/{self.member}.config")

    def counted(self, prefix: str = "") -> dict[str, Any]:
        short = self.config and hashlib.sha256(self.config.encode()).hexdigest()[:8]
        return super().counted(prefix) | {f"{prefix}config": short}

    def facts(self) -> dict[str, Any]:
        from huggingface_hub import hf_hub_download, metadata_load

        licence = None
        with suppress(Exception):  # A repository need not have a card, nor one that parses.
            card = metadata_load(hf_hub_download(self.member, _CARD, local_files_only=True)) or {}
            given = card.get("license_name") or card["license"]
            licence = ", ".join(given) if isinstance(given, list) else str(given)
        url = f"https://huggingface.co/{self.member}"
        return {"origin": {"name": f"{self.name}/{self.member}", "licence": licence, "url": url}}

    def fetch(self) -> Published:
        import transformers
        from huggingface_hub import hf_hub_download

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        written = json.loads(Path(hf_hub_download(self.member, "config.json")).read_bytes())
        settings = {"config": json.dumps(_cleaned(written), sort_keys=True)}
        config = self.model_copy(update=settings)._configuration()
        if not self.pretrained:
            return Published({}, {"settings": settings})
        loader: Any = transformers.AutoModelForImageClassification
        model, loading = loader.from_pretrained(
            self.member,
            config=config,
            trust_remote_code=False,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
        )
        with suppress(Exception):  # Into the cache, for `facts`.
            hf_hub_download(self.member, _CARD)
        new = {*loading["missing_keys"], *(each[0] for each in loading["mismatched_keys"])}
        tensors = {f"model.{key}": each for key, each in model.state_dict().items() if key not in new}
        processor = transformers.AutoImageProcessor.from_pretrained(self.member, trust_remote_code=False)
        about, channels = _measured(processor)
        if channels != [0, 1, 2]:  # The first convolution then takes RGB, as every other model does.
            first = next(key for key, each in tensors.items() if each.ndim == 4 and each.shape[1] == 3)
            tensors[first] = tensors[first][:, channels]
        return Published(tensors, about | {"settings": settings})

    def for_weights(self, settings: Mapping[str, Any] | None, channels: int) -> Self:
        return self.model_copy(update={"config": self.config or (settings or {}).get("config")})

    def _configuration(self, **changes: Any) -> Any:
        import transformers

        written = _cleaned(json.loads(self.config or "{}"))
        if (kind := written.get("model_type")) not in transformers.CONFIG_MAPPING:
            raise InputError(
                f"is of the kind '{kind}', which needs code from its repository. None is run.", "model"
            )
        # Where a kind has several classifiers, as DeiT has, this picks the plain one.
        config = transformers.AutoConfig.for_model(**written | changes, architectures=[])
        if type(config) not in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
            raise InputError(
                f"is of the kind '{kind}', which transformers cannot classify images with.", "model"
            )
        return config

    def build(self, image_shape: ImageShape, classes: int) -> nn.Module:
        import transformers

        config = self._configuration(num_labels=classes, num_channels=image_shape[0])
        model = transformers.AutoModelForImageClassification.from_config(config, trust_remote_code=False)
        fit_first_convolution(model, image_shape[0])  # Some, such as CLIP, do not read `num_channels`.
        network = Logits(model)
        if self.head or self.stages:
            trim_transformers(network, self.stages)
        return network
