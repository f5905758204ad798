"""Turning Ctrl-C, its like and a time limit into one request to stop with a checkpoint."""

import logging
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

log = logging.getLogger(__name__)


@dataclass
class StopRequest:
    on_request: Callable[[], None]
    signal_number: int | None = None
    is_requested: bool = False

    def request(self) -> None:
        self.is_requested = True
        self.on_request()

    @contextmanager
    def after(self, minutes: float | None) -> Iterator[None]:
        def expire() -> None:
            self.request()
            log.info("max_minutes is used up, so the trials stop with a checkpoint.")

        timer = threading.Timer(60 * (minutes or 0), expire)
        if minutes:
            timer.start()
        try:
            yield
        finally:
            timer.cancel()

    @contextmanager
    def on_signals(self) -> Iterator[None]:
        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # Not under nohup.
            numbers.append(signal.SIGHUP)
        if threading.current_thread() is not threading.main_thread():
            numbers = []
        previous = {number: signal.signal(number, self._on_signal) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _on_signal(self, number: int, frame: object) -> None:
        if self.signal_number is None:
            self.signal_number = number
            self.request()
            log.warning("Stopping with a checkpoint. Press Ctrl-C again to stop without one.")
        elif number == signal.SIGINT:  # Not SIGTERM, which `timeout` and schedulers send twice.
            raise KeyboardInterrupt
