"""Which labels a run may use."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bitmill.config.errors import InputError
from bitmill.data.images import ImageData, Split
from bitmill.data.keyed import Indices
from bitmill.labels.choice import balanced_order, uniform_order

_KEY = "data.label_budget"


@dataclass(frozen=True)
class LabelBudget:
    total: int
    choice: str
    seed: int
    pays_for_validation: bool
    typical: Callable[[int], Indices] | None
    """Gives so many typical images. Only a run finds those, and for planning a uniform draw stands in."""

    def rows(self, data: ImageData, labelled: Split) -> Indices:
        """Those that keep their label. `data` still has all of them."""
        count = self._count(data, labelled)
        if self.choice == "balanced":
            order = balanced_order(labelled.labels.numpy(), self.seed)
        elif self.choice == "typical" and self.typical:
            order = self.typical(count)
        else:
            order = uniform_order(len(labelled), self.seed)
        return np.sort(order[:count])

    def check_users(self, before: Split, after: Split) -> None:
        """For users that the data names, each of whom must train."""
        if before.owners and after.owners and (lost := len(before.owners.names) - len(after.owners.names)):
            raise InputError(f"leaves {lost:,} users without a label at seed {self.seed}. Raise it.", _KEY)

    def _count(self, data: ImageData, labelled: Split) -> int:
        """What is left after any labels that pick the epoch."""
        if not data.classes:
            raise InputError("needs labels, and the data has none.", _KEY)
        picking = len(data.val) if self.pays_for_validation else 0
        if self.total - picking < 2:
            raise InputError(
                f"is {self.total:,}, and the {picking:,} validation labels count, since they decide where "
                "the run ends or which epoch it keeps. Lower data.val_size, or do without patience, "
                "stop_at_target and validation.keep: best.",
                _KEY,
            )
        if self.total > (most := len(labelled) + picking):
            raise InputError(f"is {self.total:,}, and only {most:,} labels are there to use.", _KEY)
        return self.total - picking
