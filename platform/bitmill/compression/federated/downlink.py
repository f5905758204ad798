"""What a user must download before it can train."""

from dataclasses import dataclass, field


@dataclass
class Downlink:
    """Its memory follows the users who have taken part."""

    weight_bytes: int
    """Of the weights that replies change, as float32."""
    averaged_bytes: int
    """Of the values that each reply holds whole, so that only the latest are needed."""
    frozen_bytes: int
    replied: int = 0
    """The lengths of all steps so far."""
    received: dict[int, int] = field(default_factory=dict)
    """By user, what `replied` was when it last caught up."""

    def catch_up(self, user: int) -> int:
        """The bytes of the steps that it has missed, or of the weights if those are fewer."""
        before, self.received[user] = self.received.get(user), self.replied
        if before is None:
            return self.frozen_bytes + self.weight_bytes + self.averaged_bytes
        missed = self.replied - before
        return min(missed, self.weight_bytes) + self.averaged_bytes if missed else 0
