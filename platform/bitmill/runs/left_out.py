"""Which of the user's images a run leaves out, and why: the summary's `left_out`, and its sentences."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

_REASONS = {
    "unreadable": "cannot be read",
    "unlisted": "without a label",
    "two_classes": "in two classes at once",
    "repeat": "a further version of a picture that is scored already",
    "copy_of_train": "a copy of a training image",
    "copy_of_val": "a copy of a validation image",
    "copy_of_test": "a copy of a labelled test image",
    "copy_of_unlabelled": "a copy of an unlabelled training image",
    "group_in_train": "of a group that also has training images",
    "group_in_val": "of a group that also has validation images",
    "group_in_unlabelled": "of a group that also has unlabelled training images",
    "no_group": "without a group, while others have one",
    "trained_before": "one that the weights were trained on, or shares its picture or group",
    "picked_before": "one that the weights were validated on, or shares its picture or group",
    "group_met_before": "of a group with the name of one that the weights have met. If it is another patient "
    "or object, give it another name",
    "gone": "no longer there",
    "copy_of_labelled": "a copy of a labelled image",
    "scored": "a validation or test image, or shares its picture or group",
}
_SPLITS = {
    "train": "training ",
    "val": "validation ",
    "test": "test ",
    "unlabelled": "unlabelled ",
    "unlabelled_test": "unlabelled test ",
    None: "",
}
LEAKS = {
    "train": ("copy_of_train", "group_in_train", "trained_before", "group_met_before", "scored"),
    "val": ("copy_of_val", "group_in_val", "picked_before"),
}
"""The reasons that make a score too high, by the split that the images are known from."""


@dataclass(frozen=True)
class LeftOut:
    split: str | None
    """None where they never came to be in one."""
    reason: str
    images: int
    example: str | None = None
    """The file of one of them."""
    is_kept: bool = False
    """Whether they stay all the same, as `data.copies: keep` asks."""

    def sentence(self) -> str:
        images = f"{self.images:,} {_SPLITS.get(self.split, '')}image{'s' * (self.images != 1)}"
        example = f" (such as {self.example})" if self.images > 1 else f" ({self.example})"
        images += example if self.example else ""
        verb = "" if self.reason == "unreadable" else "is "
        cause = f"{'each' if self.images > 1 else 'it'} {verb}{_REASONS.get(self.reason, self.reason)}"
        if not self.is_kept:
            return f"Left out {images}: {cause}."
        is_leak = any(self.reason in each for each in LEAKS.values())
        harm = " That inflates the score." if is_leak else ""
        return f"Kept {images}, as data.copies asks, although {cause}.{harm}"


def as_json(parts: Iterable[LeftOut]) -> list[dict[str, Any]]:
    return list(map(asdict, parts))
