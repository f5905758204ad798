"""What a plan keeps of its images, so that it is small enough to send to other nodes."""

import hashlib
from dataclasses import dataclass

import numpy as np

from bitmill.data.images import ImageData, source_fingerprints
from bitmill.experiment.schema import Experiment
from bitmill.runs.left_out import LEAKS, LeftOut


@dataclass(frozen=True, kw_only=True)
class DataFacts:
    fingerprint: str
    classes: int
    learned_labels: int
    """How many labels the loss reads."""
    validates_on_test: bool
    skipped_images: int
    scored_on: str
    """A hash of the validation and test images."""
    tested_on: str
    """A hash of the test images alone."""
    test_images: int
    test_groups: int
    """How many of them are independent: the patients or objects that they show, or else all."""
    test_hashes: tuple[int, ...]
    """Of each one's content, or none if the source does not hash its images."""
    test_copies: dict[str, int]
    """How many test images were trained on, and validated on. Only `data.copies: keep` leaves any."""
    left_out: tuple[LeftOut, ...]
    may_be_seen: tuple[str, ...]
    """The splits that weights of unknown origin may have been trained on."""


def data_facts(experiment: Experiment, data: ImageData) -> DataFacts:
    generated = experiment.recipe.scored_source(experiment.data).scored_settings()
    source = source_fingerprints(data.fingerprint)[-1], generated
    # Scores are comparable where this is equal. Resizing or normalising the images leaves it so.
    scored = hashlib.sha256(repr(source).encode())
    for split in (data.val, data.test):
        scored.update(split.labels.numpy().astype("<i8").tobytes() + b"|")
    # Photos are known by their content, so that more training photos leave this as it is.
    tested = np.sort(data.test.content_hashes).tolist() or (*source, data.test.labels.tolist())
    kept = [each for each in data.left_out if each.is_kept and each.split != "val"]
    return DataFacts(
        fingerprint=data.fingerprint,
        classes=len(data.classes),
        learned_labels=int(experiment.recipe.label_counts(data, []).get("labels/training", 0)),
        validates_on_test=data.validates_on_test,
        skipped_images=data.skipped,
        scored_on=scored.hexdigest()[:12],
        tested_on=hashlib.sha256(repr(tested).encode()).hexdigest()[:12],
        test_images=len(data.test),
        test_groups=data.test.group_count,
        test_hashes=tuple(data.test.content_hashes.tolist()),
        test_copies={
            name: sum(each.images for each in kept if each.reason in reasons)
            for name, reasons in LEAKS.items()
        },
        left_out=data.left_out,
        may_be_seen=data.may_be_seen,
    )
