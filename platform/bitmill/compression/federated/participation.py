"""Who takes part in a round. It follows from the seed and the round alone."""

from dataclasses import dataclass

import numpy as np

from bitmill.data import keyed


@dataclass(frozen=True)
class Participation:
    users: int
    share: float
    dropout: float
    seed: int

    @property
    def per_round(self) -> int:
        return max(1, round(self.share * self.users))

    def chosen(self, number: int) -> list[int]:
        """In rising order. Floyd's algorithm takes no longer among more users."""
        [draws] = keyed.uniform(keyed.derive("participants", self.seed, number), np.arange(self.per_round), 1)
        chosen: set[int] = set()
        for last, draw in enumerate(draws.tolist(), self.users - self.per_round):
            user = int(draw * (last + 1))
            chosen.add(last if user in chosen else user)
        return sorted(chosen)

    def answering(self, number: int) -> list[int]:
        chosen = np.array(self.chosen(number))
        draws = keyed.uniform(keyed.derive("dropout", self.seed, number), chosen, 1)[0]
        return chosen[draws >= self.dropout].tolist()
