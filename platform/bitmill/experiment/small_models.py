"""The small pretrained networks that `init` and `minimize` offer for photos, and how they are fine-tuned."""

import math
from dataclasses import dataclass
from typing import Any

_STEPS, _FEWEST_EPOCHS, _MOST_EPOCHS = 240, 5, 30
_FEWEST_TO_PICK_AN_EPOCH = 500


@dataclass(frozen=True)
class SmallModel:
    title: str
    name: str
    """As `model` has it."""
    frozen_stages: int
    """The first stages hold few weights and most of the work, and learn little from a few photos."""
    rate: float
    weights: int
    multiplications: int
    """For each pixel of an image."""
    stages: int | None = None

    def settings(self) -> dict[str, Any]:
        ending = {"stages": self.stages} if self.stages else {"head": "linear"}
        frozen = ["conv_stem", "bn1", *(f"blocks.{each}" for each in range(self.frozen_stages))]
        return {"model": {"name": self.name} | ending, "freeze": frozen}


LARGE = SmallModel("MobileNetV3-Large", "timm/mobilenetv3_large_100.ra_in1k", 3, 2e-3, 2_950_000, 4300)
SMALL = SmallModel("MobileNetV3-Small", "timm/mobilenetv3_small_100.lamb_in1k", 1, 1e-3, 915_000, 1100)
TINY = SmallModel("MobileNetV3-Small, 4 stages", SMALL.name, 1, 1e-3, 186_000, 750, stages=4)
PROBED = "timm/resnet18.a1_in1k"
"""Where there are too few labels to fine-tune, its features are used as they are."""


def batch_size_for(images: int) -> int:
    return 64 if images > 5000 else min(16 if images < 1000 else 32, max(images // 2, 1))


def fine_tuning(images: int, validation_images: int, rate: float = LARGE.rate) -> dict[str, Any]:
    """For so many labelled training images."""
    batch_size = batch_size_for(images)
    epochs = math.ceil(_STEPS / (images // batch_size))
    return {
        "recipe": {"name": "supervised", "label_smoothing": 0.1},
        "optimizer": {"name": "adamw", "lr": rate},
        "schedule": {"name": "cosine", "per_step": True, "warmup_share": 0.2},
        "epochs": min(_MOST_EPOCHS, max(_FEWEST_EPOCHS, epochs)),
        "batch_size": batch_size,
    } | ({"validation": {"keep": "last"}} if validation_images < _FEWEST_TO_PICK_AN_EPOCH else {})
