"""The parameter server's arithmetic."""

from collections.abc import Mapping, Sequence

import numpy as np

from bitmill.compression.codec import BadMessage, Uncompressed
from bitmill.compression.message import MessageFormat


class Aggregator:
    """Averages one message per user, weighted by `shares`, which are their shares of the batch."""

    def __init__(self, message_format: MessageFormat, shares: Sequence[float]) -> None:
        self.message_format, self.shares = message_format, shares

    def average(self, messages: Mapping[int, bytes]) -> bytes:
        """The mean as float32. It is summed in user order, so it is the same for any number of workers."""
        if sorted(messages) != list(range(len(self.shares))):
            raise BadMessage(f"expected one message from each of {len(self.shares)} users")
        mean = np.zeros(self.message_format.size, np.float32)
        for user, share in enumerate(self.shares):
            try:
                self.message_format.add_decoded(messages[user], share, mean)
            except BadMessage as error:
                raise BadMessage(f"the message of user {user} was refused: {error}") from None
        if not np.isfinite(mean).all():
            raise BadMessage("a message holds a value that is not finite")
        return Uncompressed().encode(mean)
