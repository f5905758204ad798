"""What a user must download before it can train."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

SEED_BYTES = 8
_LONGEST_ABSENCE_IN_EPOCHS = 15
"""A longer one is too rare to change a mean."""


@dataclass
class Downlink:
    """Its memory follows the users who have taken part."""

    weight_bytes: int
    """Of the weights that replies change, as float32."""
    averaged_bytes: int
    """Of the values that each reply holds whole, so that only the latest are needed."""
    frozen_bytes: int
    setup_bytes: int = 0
    """Of what a user needs once, and no seed gives, such as a codebook."""
    starts_from_seed: bool = False
    """Whether a user can draw the starting weights itself, frozen ones too."""
    replied: int = 0
    """The lengths of all steps so far."""
    received: dict[int, int] = field(default_factory=dict)
    """By user, what `replied` was when it last caught up."""

    def catch_up(self, user: int) -> int:
        """The bytes of the steps that it has missed, or of the weights if those are fewer."""
        before, self.received[user] = self.received.get(user), self.replied
        if before is None:
            return int(self._to_join(self.replied))
        return int(self._to_return(self.replied - before)) if before < self.replied else 0

    def expected(self, step_bytes: int, share: float, rounds: int) -> float:
        """The mean of `catch_up` over a run whose rounds each choose that share of the users."""
        absences = np.arange(min(rounds, round(_LONGEST_ABSENCE_IN_EPOCHS / share)), dtype=float)
        unchosen = (1 - share) ** absences
        joining = unchosen @ self._to_join(step_bytes * absences)
        returns = share * unchosen * (rounds - 1 - absences)
        return float(joining + returns @ self._to_return(step_bytes * (absences + 1))) / rounds

    def _to_return(self, missed: Any) -> Any:
        return np.minimum(missed, self.weight_bytes) + self.averaged_bytes

    def _to_join(self, missed: Any) -> Any:
        whole = self.frozen_bytes + self.weight_bytes + self.averaged_bytes
        from_seed = SEED_BYTES + self._to_return(missed)
        return self.setup_bytes + np.where(self.starts_from_seed & (from_seed < whole), from_seed, whole)
