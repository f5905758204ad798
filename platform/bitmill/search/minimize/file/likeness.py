"""How a file's answers on the validation images compare with the baseline's."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from bitmill.stats.weights import Classes, image_weights

Logits = NDArray[np.float32]

_SHARPNESS = 4
"""Logits are multiplied by it, so that only a near tie counts as part of a changed answer."""


def _log_shares(logits: Logits, sharpness: float = 1) -> NDArray[np.float64]:
    from scipy.special import log_softmax  # Slow to import.

    return log_softmax(sharpness * np.nan_to_num(logits).astype(np.float64), axis=1)


def divergence(logits: Logits, reference: Logits) -> float:
    """Kullback and Leibler's, in nats for each image."""
    theirs = _log_shares(reference)
    return max(float((np.exp(theirs) * (theirs - _log_shares(logits))).sum(1).mean()), 0.0)


@dataclass(frozen=True)
class Likeness:
    accuracy: float
    """In points, as is its `difference` from the baseline's."""
    difference: float
    divergence: float
    harm: float
    """The share of new images that only the baseline is expected to get right."""
    help: float
    """And only this file."""

    @classmethod
    def of(cls, logits: Logits, baseline: Logits, labels: Classes, is_balanced: bool, is_copy: bool) -> Self:
        """A rounded copy knows nothing that the baseline does not, so the baseline's probabilities stand in
        for the labels. That is far less noisy than the few images on which the two differ.
        """
        weights = image_weights(len(labels), labels if is_balanced else None) / len(labels)
        ours, theirs = (100 * float(weights @ (each.argmax(1) == labels)) for each in (logits, baseline))
        gains = np.exp(_log_shares(logits, _SHARPNESS)) - np.exp(_log_shares(baseline, _SHARPNESS))
        truth = np.exp(_log_shares(baseline)) if is_copy else labels[:, None] == np.arange(logits.shape[1])
        harm, help = (float(weights @ (truth * np.maximum(each, 0)).sum(1)) for each in (-gains, gains))
        return cls(ours, ours - theirs, divergence(logits, baseline), harm, help)

    @property
    def expected_loss(self) -> float:
        """In points."""
        return 100 * (self.harm - self.help)
