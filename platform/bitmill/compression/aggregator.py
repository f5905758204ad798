"""The parameter server's arithmetic."""

from collections.abc import Mapping

import numpy as np

from bitmill.compression.codec import BadMessage, Uncompressed
from bitmill.compression.message import MessageFormat


class Aggregator:
    """Averages one message from each user."""

    def __init__(self, message_format: MessageFormat, users: int) -> None:
        self.message_format, self.users = message_format, users

    def average(self, messages: Mapping[int, bytes]) -> bytes:
        """The mean as float32. It is summed in user order, so it is the same for any number of workers."""
        if sorted(messages) != list(range(self.users)):
            raise BadMessage(f"expected one message from each of {self.users} users")
        mean = np.zeros(self.message_format.size, np.float32)
        for user in range(self.users):
            try:
                self.message_format.add_decoded(messages[user], 1 / self.users, mean)
            except BadMessage as error:
                raise BadMessage(f"the message of user {user} was refused: {error}") from None
        if not np.isfinite(mean).all():
            raise BadMessage("a message holds a value that is not finite")
        return Uncompressed().encode(mean)
