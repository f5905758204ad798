"""The name under which a result for each image of a split is kept on disk."""

import hashlib

from bitmill.data.cache import short_hash
from bitmill.data.images import ImageData, Split
from bitmill.experiment.schema import Experiment

_NO_EFFECT_ON_IMAGES = ("label_budget", "label_choice", "augment", "loader_workers", "unlabelled_test")


def image_key(experiment: Experiment, data: ImageData, split: Split) -> tuple[tuple[object, ...], str]:
    """For a cache entry: a part of its subject, and its state, which changes when the data does."""
    identity = experiment.data.identity()
    source = {
        key: each for key, each in experiment.data.resolved().items() if key not in _NO_EFFECT_ON_IMAGES
    }
    images = len(split), hashlib.sha256(split.content_hashes.tobytes()).hexdigest(), split.framing
    state = short_hash((data.fingerprint, identity.get("plugin"), images))
    return (source, identity["revision"], data.normalization), state
