"""Turning Ctrl-C and its like into a request that workers on any node can see."""

import logging
import signal
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bitmill.config.errors import InputError
from bitmill.runs.folder import RunFolder

SCRATCH_PREFIX = ".launch-"

log = logging.getLogger(__name__)


@dataclass
class StopRequest:
    file: Path
    signal_number: int | None = None
    is_out_of_time: bool = False

    @property
    def is_requested(self) -> bool:
        return self.signal_number is not None or self.is_out_of_time

    def leaves_nothing_to_save(self, folders: Iterable[RunFolder]) -> bool:
        """Whether a stop was asked for while none of these runs is training."""
        return self.is_requested and not any(each.progress_file.exists() for each in list(folders))

    @contextmanager
    def after(self, minutes: float | None) -> Iterator[None]:
        """Makes the request by itself once the time is up."""

        def expire() -> None:
            self.is_out_of_time = True
            self.file.touch()
            log.info("sweep.max_minutes is used up, so the trials stop with a checkpoint.")

        timer = threading.Timer(60 * (minutes or 0), expire)
        if minutes:
            timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def _on_signal(self, number: int, frame: object) -> None:
        if self.signal_number is None:
            self.signal_number = number
            self.file.touch()
            log.warning("Stopping with a checkpoint. Press Ctrl-C again to stop without one.")
        elif number == signal.SIGINT:  # Not SIGTERM, which `timeout` and schedulers send twice.
            raise KeyboardInterrupt


@contextmanager
def stop_on_signals(parent: Path) -> Iterator[StopRequest]:
    """The request's file is in a scratch folder under `parent`, which is gone afterwards."""
    try:
        parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=parent, ignore_cleanup_errors=True)
    except OSError as error:
        raise InputError(f"cannot write to {parent}: {error.strerror}. Choose another --out.") from None
    with scratch:
        Path(scratch.name).chmod(parent.stat().st_mode)  # A cluster's workers may run as another user.
        request = StopRequest(Path(scratch.name, "stop"))
        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # Not under nohup.
            numbers.append(signal.SIGHUP)
        if threading.current_thread() is not threading.main_thread():
            numbers = []
        previous = {number: signal.signal(number, request._on_signal) for number in numbers}
        try:
            yield request
        finally:
            for number, handler in previous.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)
