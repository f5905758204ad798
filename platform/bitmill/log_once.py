"""Logging each message once, although every run of a sweep or a search may have the same to say."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


class FirstTimeOnly(logging.Filter):
    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        is_new = (message := record.getMessage()) not in self._said
        self._said.add(message)
        return is_new


@contextmanager
def each_message_once() -> Iterator[None]:
    """For one call of a public function, whatever handlers its caller has. It also serves as a decorator."""
    # A logger's filter does not see its children's records, so each module's logger needs it.
    names = [name for name in list(logging.root.manager.loggerDict) if name.startswith("bitmill.")]
    loggers, once = list(map(logging.getLogger, names)), FirstTimeOnly()
    for logger in loggers:
        logger.addFilter(once)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(once)
